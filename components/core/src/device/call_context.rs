//! What the parts of a negotiation share during one turn.

use allhands_schedule::Collective::{Allgather, Allreduce, Alltoall, ReduceScatter};
use allhands_schedule::{CallId, Fault, Rank};

use super::ability::has_route_dependent_bits;
use super::call::DeviceCall;
use super::handoff::Handoff;
use super::message::Message;
use super::placement::BufferPlacement;
use super::plain_routes::PlainRoute;
use super::state::DeviceState;
use super::status_query::Patience;
use crate::plan::Prepared;
use crate::team::TeamState;
use crate::trace::coll_trace;

pub(super) struct CallContext<'a> {
    pub state: &'a mut DeviceState,
    pub team: &'a TeamState,
    pub prepared: &'a Prepared,
    pub id: CallId,
    pub is_tagged: bool,
    pub call: &'a DeviceCall,
    /// Set for a plain post with buffers on a GPU.
    pub placement: Option<&'a BufferPlacement>,
    /// Set for a post on a stream.
    pub handoff: Option<&'a Handoff>,
    pub patience: Patience,
}

impl<'a> CallContext<'a> {
    pub fn members(&self) -> &'a [Rank] {
        self.prepared.layout.members()
    }

    /// For a rank that has offered its buffers.
    pub fn offered(&self) -> Result<&'a BufferPlacement, Fault> {
        self.placement.ok_or(Fault::Garbled(self.coordinator()))
    }

    pub fn coordinator(&self) -> Rank {
        self.members()[0]
    }

    /// The route of a plain post with buffers on a GPU.
    pub fn route(&self) -> Option<PlainRoute> {
        self.placement.and_then(|_| self.state.verdicts.route_for(&self.prepared.layout, self.call.routes))
    }

    /// Whether the members offer their buffers without waiting for Hello.
    ///
    /// Such an offer binds its rank until the coordinator has come, however late. That costs nothing if no rank can
    /// finish without all others, and if the coordinator can always say that it has made the call. It may
    /// have forgotten a tagged one.
    pub fn is_on_agreed_route(&self) -> bool {
        let needs_all = matches!(self.prepared.call.shape.collective, Allgather | Allreduce | Alltoall | ReduceScatter);
        let is_agreed = |route| self.state.verdicts.is_confirmed(&self.prepared.layout, route);
        needs_all && !self.is_tagged && !self.patience.has_route && self.route().is_some_and(is_agreed)
    }

    /// Whether staging is better than work in the caller's context, which a call on a stream may be blocking.
    pub fn avoids_callers_context(&self) -> bool {
        self.placement.is_some_and(BufferPlacement::is_beside_streams) && !has_route_dependent_bits(self.prepared)
    }

    pub fn rule_out(&mut self, route: PlainRoute, reason: &str) {
        if self.state.verdicts.rule_out(&self.prepared.layout, route, reason) {
            coll_trace::ruled_out(&self.state.job, self.team, route.transport(), reason);
        }
    }

    pub fn send(&mut self, to: Rank, message: Message) {
        self.state.channel.post(to, self.id, message);
    }
}
