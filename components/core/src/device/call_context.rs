//! What the parts of a negotiation share during one turn.

use allhands_cuda::Gate;
use allhands_schedule::{CallId, Rank};

use super::call::DeviceCall;
use super::message::Message;
use super::placement::BufferPlacement;
use super::state::DeviceState;
use crate::plan::Prepared;
use crate::team::TeamState;

pub(super) struct CallContext<'a> {
    pub state: &'a mut DeviceState,
    pub team: &'a TeamState,
    pub prepared: &'a Prepared,
    pub id: CallId,
    pub call: &'a DeviceCall,
    pub placement: &'a BufferPlacement,
    pub gate: Option<&'a Gate>,
}

impl<'a> CallContext<'a> {
    pub fn members(&self) -> &'a [Rank] {
        self.prepared.layout.members()
    }

    pub fn coordinator(&self) -> Rank {
        self.members()[0]
    }

    pub fn send(&mut self, to: Rank, message: Message) {
        self.state.channel.post(to, self.id, message);
    }
}
