//! How the ranks of one plain post bring their buffers together on their route, and see the work through.
//!
//! Every rank is a participant, and the team's first is the coordinator too. The run calls `open`, and then `advance`
//! until the outcome is neither `Blocked` nor `Moved`.
//!
//! ```text
//! coordinator:  Hello         Prepare         Go            Done     or FallBack, at any time before Go
//! participant:         Offer           Ready      Finished           the middle four only with launchers
//! ```
//!
//! A launcher that is alone gets Run in place of Prepare and Go. A hierarchy, and a call through windows, have several
//! rounds of Go and Finished. For NCCL, Ready and Go also give the call its place in the [launch order](super::launch_order).
//!
//! The group's first call on a route agrees on it. If the route fails before Go, OfferAgain asks for offers without it.
//! Otherwise Done confirms it, and later calls [may skip Hello](CallContext::is_on_agreed_route). If the coordinator then
//! launches, only EarlyOffer and Done are left.
//!
//! Two other ends lead to the team's route for streams. If all ranks are in a first post on a stream, they set it up
//! after Go. Once there is one, a rank that posts on a stream does not negotiate, and the others join it when they
//! find that out.
//!
//! No buffer is touched before Go. A participant may leave until it has made its offer, and the coordinator until it
//! has said Go. So a wrong guess about a silent peer can only make a call slow. After its offer, a participant leaves
//! only on the coordinator's own word that it takes no part.

use allhands_cuda::Ticket;
use allhands_schedule::{Executor, Fault, PointToPoint, Rank, Transport};

use super::call_context::CallContext;
use super::channel::Envelope;
use super::coordinator::{Coordinator, Ranks};
use super::error::PostError;
use super::message::Message;
use super::participant::Participant;
use super::status_query::{PeerStatus, StatusQuery};
use crate::plan::Steps;

pub(super) enum Outcome {
    Blocked,
    Moved,
    Done,
    FallBack(String),
    SetUpRoute,
    Join(Ticket),
}

pub(super) struct Negotiation {
    coordinator: Option<Coordinator>,
    participant: Participant,
    has_offered_early: bool,
    status_query: StatusQuery,
    /// The id of the record of the post.
    record: u64,
}

impl Negotiation {
    pub fn open(cx: &mut CallContext, record: u64) -> Self {
        cx.state.channel.open(cx.id.name);
        let coordinator = (cx.prepared.layout.me == 0).then(|| Coordinator::open(cx));
        let participant = Participant::open(cx);
        let has_offered_early = participant.has_offered();
        Self { coordinator, participant, has_offered_early, status_query: StatusQuery::default(), record }
    }

    pub fn advance(
        &mut self,
        cx: &mut CallContext,
        steps: &mut Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Outcome, PostError> {
        let has_moved = match &mut self.participant {
            Participant::Working(work) => work.exchange().map_or(Ok(false), |it| it.advance(cx, steps, host))?,
            _ => false,
        };
        self.exchange_messages(cx, host.transport(), has_moved)
    }

    /// Whether it is in a hierarchy's middle round, which copies to and from the host and uses the request's schedule.
    pub fn is_exchanging(&self) -> bool {
        matches!(&self.participant, Participant::Working(work) if work.is_exchanging())
    }

    fn exchange_messages(
        &mut self,
        cx: &mut CallContext,
        transport: &mut dyn Transport,
        mut has_moved: bool,
    ) -> Result<Outcome, PostError> {
        let peers = Self::peers(cx);
        // The answers come first: all that a peer said before it left is then in the channel.
        let answers = self.status_query.answers();
        if !answers.is_empty() {
            transport.poll();
        }
        let awaited = self.awaited(cx);
        cx.state.channel.flush(transport, peers)?;
        for peer in &awaited {
            cx.state.channel.collect(transport, *peer)?;
        }
        while self.receive_message(cx)?
            || self.participant.advance(cx)?
            || self.coordinator.as_mut().is_some_and(|coordinator| coordinator.advance(cx))
        {
            has_moved = true;
        }
        if has_moved {
            self.status_query = StatusQuery::default();
        } else {
            for (peer, status) in answers.into_iter().filter(|(peer, _)| awaited.contains(peer)) {
                self.on_peer_status(cx, transport, peer, status)?;
            }
            let expects_absence = awaited.iter().any(|peer| cx.state.absent_peers.contains(peer));
            self.status_query.ask_if_due(&cx.state.control, (cx.team.key, self.record), &awaited, expects_absence);
        }
        if matches!(self.participant, Participant::Left(_) | Participant::Joining(_)) && self.has_offered_early {
            cx.send(cx.coordinator(), Message::Withdraw);
        }
        cx.state.channel.flush(transport, peers)?;
        let has_sent_all = || !peers.iter().any(|peer| cx.state.channel.has_unsent(*peer));
        Ok(match &mut self.participant {
            Participant::Done if has_sent_all() => Outcome::Done,
            Participant::Agreed if has_sent_all() => Outcome::SetUpRoute,
            Participant::Joining(ticket) => Outcome::Join(*ticket),
            // A rank with host buffers never asks for its messages, so those that are unsent may stay so.
            Participant::Left(reason) => Outcome::FallBack(std::mem::take(reason)),
            _ if has_moved => Outcome::Moved,
            _ => Outcome::Blocked,
        })
    }

    pub fn has_offered(&self) -> bool {
        self.participant.has_offered()
    }

    pub fn has_said_ready(&self) -> bool {
        self.participant.has_said_ready()
    }

    /// The ranks that it waits for, for reports.
    pub fn pending(&self, members: &[Rank]) -> Vec<Rank> {
        self.coordinator.as_ref().map_or(members[..1].to_vec(), |coordinator| coordinator.pending(members))
    }

    /// On return, no kernel that this rank has launched is still running, and a coordinator that has yet to post the
    /// call will find no offer.
    pub fn abandon(self, cx: &mut CallContext, transport: &mut dyn Transport) {
        if self.has_offered_early {
            cx.send(cx.coordinator(), Message::Withdraw);
            let _ = cx.state.channel.flush(transport, Self::peers(cx));
        }
        if let Some(coordinator) = self.coordinator {
            coordinator.abandon(cx.state);
        }
        self.participant.abandon(cx.state);
    }

    /// The other ranks that this one exchanges messages with.
    fn peers<'a>(cx: &CallContext<'a>) -> &'a [Rank] {
        if cx.prepared.layout.me == 0 { &cx.members()[1..] } else { &cx.members()[..1] }
    }

    fn awaited(&self, cx: &CallContext) -> Ranks {
        match &self.coordinator {
            Some(coordinator) => coordinator.awaited(cx),
            None => Ranks::from_slice(&[cx.coordinator()]),
        }
    }

    fn on_peer_status(
        &mut self,
        cx: &mut CallContext,
        transport: &mut dyn Transport,
        peer: Rank,
        status: PeerStatus,
    ) -> Result<(), Fault> {
        if matches!(
            self.participant,
            Participant::Left(_) | Participant::Done | Participant::Agreed | Participant::Joining(_)
        ) {
            if status == PeerStatus::Gone {
                cx.state.channel.give_up_on(transport, peer);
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
