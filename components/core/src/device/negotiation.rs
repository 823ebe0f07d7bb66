//! How ranks agree on a fast route for one post, and see it through. The first rank is the coordinator as well as a member.
//!
//! ```text
//! coordinator:   Hello         Prepare         Go            Done       or FallBack, at any time before Go
//! member:         Offer           Ready      Finished             the middle four only with those that launch
//! ```
//!
//! A member may leave until it has made its offer, and the coordinator until it has said Go. So a wrong guess about a silent
//! peer can only make a call slow.

use allhands_cuda::Gate;
use allhands_schedule::{CallId, Fault, Rank, Transport};
use smallvec::SmallVec;

use super::PostError;
use super::call::DeviceCall;
use super::channel::Envelope;
use super::coordinator::Coordinator;
use super::message::Message;
use super::participant::Participant;
use super::placement::BufferPlacement;
use super::state::DeviceState;
use super::status_query::{PeerStatus, Registration, StatusQuery};
use crate::diagnosis::Case;
use crate::engine::Prepared;

pub(super) type Ranks = SmallVec<[Rank; 16]>;

/// All that a negotiation works with.
pub(super) struct CallContext<'a> {
    pub state: &'a mut DeviceState,
    pub case: &'a Case,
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

    pub fn send(&mut self, to: Rank, message: Message) {
        self.state.channel.post(to, self.id, message);
    }
}

pub(super) enum Outcome {
    Blocked,
    Moved,
    Done,
    FallBack(String),
}

pub(super) struct Negotiation {
    coordinator: Option<Coordinator>,
    participant: Participant,
    status_query: StatusQuery,
    registration: Registration,
}

impl Negotiation {
    pub fn open(cx: &mut CallContext, registration: Registration) -> Self {
        cx.state.channel.open(cx.id.name);
        let coordinator = (cx.prepared.layout.me == 0).then(|| Coordinator::open(cx));
        Self { coordinator, participant: Participant::default(), status_query: StatusQuery::default(), registration }
    }

    pub fn advance(&mut self, cx: &mut CallContext, transport: &mut dyn Transport) -> Result<Outcome, PostError> {
        let correspondents = if self.coordinator.is_some() { &cx.members()[1..] } else { &cx.members()[..1] };
        // The answers come first: all that a peer said before it left is then in the mail.
        let (answers, awaited) = (self.status_query.answers(), self.awaited(cx));
        cx.state.channel.flush(transport, correspondents);
        awaited.iter().try_for_each(|peer| cx.state.channel.collect(transport, *peer))?;
        let mut has_moved = false;
        while self.receive_message(cx)? || self.participant.work(cx)? {
            has_moved = true;
        }
        if has_moved {
            self.status_query = StatusQuery::default();
        } else {
            for (peer, status) in answers.into_iter().filter(|(peer, _)| awaited.contains(peer)) {
                self.on_peer_status(cx, peer, status)?;
            }
            let expects_absence = awaited.iter().any(|peer| cx.state.absent_peers.contains(peer));
            self.status_query.ask_if_due(cx.case, self.registration.id, &awaited, expects_absence);
        }
        cx.state.channel.flush(transport, correspondents);
        let has_told_all = || !correspondents.iter().any(|peer| cx.state.channel.has_unsent(*peer));
        let needs_calls = || correspondents.iter().any(|peer| cx.state.channel.is_in_transit(*peer));
        Ok(match &mut self.participant {
            Participant::Done if has_told_all() && !needs_calls() => Outcome::Done,
            // A rank with host buffers never asks for its messages, so those that are unsent may stay so.
            Participant::Left(reason) if !needs_calls() => Outcome::FallBack(std::mem::take(reason)),
            _ if has_moved => Outcome::Moved,
            _ => Outcome::Blocked,
        })
    }

    /// On return, nothing that this rank has launched is still running.
    pub fn abandon(self, state: &mut DeviceState) {
        self.coordinator.into_iter().for_each(|coordinator| coordinator.abandon(state));
        self.participant.abandon(state);
    }

    fn awaited(&self, cx: &CallContext) -> Ranks {
        self.coordinator
            .as_ref()
            .map_or_else(|| Ranks::from_slice(&cx.members()[..1]), |coordinator| coordinator.awaited(cx))
    }

    fn on_peer_status(&mut self, cx: &mut CallContext, peer: Rank, status: PeerStatus) -> Result<(), Fault> {
        let is_free_to_go = match self.participant {
            Participant::Left(_) => true,
            Participant::Done => !cx.state.channel.has_unsent(peer),
            _ => false,
        };
        if is_free_to_go {
            if status == PeerStatus::Gone {
                cx.state.channel.write_off(peer);
            }
            return Ok(());
        }
        match &mut self.coordinator {
            Some(coordinator) => coordinator.on_peer_status(cx, peer, status, &self.status_query),
            None => self.participant.on_peer_status(cx, status, &self.status_query),
        }
    }

    fn receive_message(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        let Some(Envelope { from, signature, message }) = cx.state.channel.take(cx.id.name) else { return Ok(false) };
        if signature != cx.id.signature {
            return Err(Fault::Mismatch(from).into());
        }
        cx.state.absent_peers.remove(&from);
        match &mut self.coordinator {
            Some(coordinator) if message.is_for_coordinator() => coordinator.on_message(cx, from, message)?,
            _ => self.participant.on_message(cx, message)?,
        }
        Ok(true)
    }
}
