//! The first rank's part in a negotiation: it gathers the offers, picks the route, and keeps the launchers in step.
//!
//! The negotiation passes it each message that is for it, and the status of each peer that stays silent. It takes a
//! step when all who are pending have answered. Every member that got Hello also gets one last message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_schedule::{Fault, Rank};
use foldhash::HashSet;
use smallvec::SmallVec;

use super::call_context::CallContext;
use super::communicators::CommunicatorKey;
use super::message::{Message, Offer, WorkItem};
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};

pub(super) type Ranks = SmallVec<[Rank; 16]>;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Gathering,
    Preparing,
    Working,
    Closed,
}

/// The timing of a launch, for the choice of the next launcher.
struct LaunchTiming {
    expected: Duration,
    started: Instant,
}

pub(super) struct Coordinator {
    step: Step,
    /// The members whose answer this step still needs.
    pending: Ranks,
    /// The members that missed their latest negotiation, and get Hello only once they are seen in this one.
    without_hello: Ranks,
    offers: Vec<Offer>,
    launchers: Ranks,
    /// Set if NCCL serves the call.
    communicator: Option<CommunicatorKey>,
    /// Set if one launcher was chosen among ranks that share a GPU.
    timing: Option<LaunchTiming>,
    sets_up_route: bool,
}

impl Coordinator {
    pub fn open(cx: &mut CallContext) -> Self {
        let members = cx.members();
        let mut without_hello = Ranks::new();
        for member in members {
            if cx.state.absent_peers.contains(member) {
                without_hello.push(*member);
            } else {
                cx.send(*member, Message::Hello);
            }
        }
        Self {
            step: Step::Gathering,
            pending: members.into(),
            without_hello,
            offers: vec![Offer::default(); members.len()],
            launchers: Ranks::new(),
            communicator: None,
            timing: None,
            sets_up_route: false,
        }
    }

    pub fn awaited(&self, cx: &CallContext) -> Ranks {
        let is_awaited = |peer: &Rank| match self.step {
            Step::Closed => cx.state.channel.has_unsent(*peer),
            _ => self.pending.contains(peer),
        };
        cx.members()[1..].iter().copied().filter(is_awaited).collect()
    }

    pub fn pending(&self, members: &[Rank]) -> Vec<Rank> {
        self.pending.iter().copied().filter(|rank| *rank != members[0] && self.step != Step::Closed).collect()
    }

    pub fn on_message(&mut self, cx: &mut CallContext, from: Rank, message: Message) -> Result<(), Fault> {
        let member = cx.members().iter().position(|rank| *rank == from).ok_or(Fault::Garbled(from))?;
        match (self.step, message) {
            (Step::Closed, _) => return Ok(()),
            (Step::Gathering, Message::Offer(offer)) => self.offers[member] = offer,
            (Step::Preparing, Message::Ready) | (Step::Working, Message::Finished) => {}
            (Step::Preparing, Message::Unable(reason)) => {
                self.invalidate_communicator(cx.state);
                cx.state.launcher_choices.remove(&cx.prepared.layout.id);
                self.close(cx, Message::FallBack(reason));
                return Ok(());
            }
            _ => return Err(Fault::Garbled(from)),
        }
        self.pending.retain(|rank| *rank != from);
        if self.pending.is_empty() {
            self.take_next_step(cx);
        }
        Ok(())
    }

    pub fn on_peer_status(
        &mut self,
        cx: &mut CallContext,
        peer: Rank,
        status: PeerStatus,
        query: &StatusQuery,
    ) -> Result<(), Fault> {
        match (self.step, status) {
            (Step::Gathering, PeerStatus::Negotiating) if self.without_hello.contains(&peer) => {
                self.without_hello.retain(|rank| *rank != peer);
                cx.send(peer, Message::Hello);
            }
            (Step::Gathering, PeerStatus::OnRoute(ticket)) => {
                cx.state.absent_peers.insert(peer);
                self.close(cx, Message::Join(ticket.0));
            }
            (Step::Gathering, _) if query.gives_up_on(status, cx.patience) => {
                cx.state.absent_peers.insert(peer);
                self.close(cx, Message::FallBack(format!("context rank {peer} offered no device buffers")));
            }
            (_, PeerStatus::Gone) => return Err(Fault::Lost(peer)),
            _ => {}
        }
        Ok(())
    }

    pub fn abandon(self, state: &mut DeviceState) {
        self.invalidate_communicator(state);
    }

    fn take_next_step(&mut self, cx: &mut CallContext) {
        match self.step {
            Step::Gathering => self.assign_work(cx),
            Step::Preparing => self.start_work(cx),
            Step::Working => self.finish(cx),
            Step::Closed => {}
        }
    }

    fn assign_work(&mut self, cx: &mut CallContext) {
        let offers: Arc<[Offer]> = std::mem::take(&mut self.offers).into();
        if self.assign_route(cx, &offers) || self.assign_nccl(cx, &offers) || self.assign_fused(cx, &offers) {
            self.await_launchers(Step::Preparing);
        } else {
            self.close(cx, Message::FallBack("no fast route suits the buffers of all ranks".into()));
        }
    }

    fn start_work(&mut self, cx: &mut CallContext) {
        let sequence = match self.communicator {
            Some(key) => cx.state.communicator_table.next_sequence(key),
            None => Some(0),
        };
        let Some(sequence) = sequence else {
            return self.close(cx, Message::FallBack("the NCCL communicator has failed".into()));
        };
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Go { sequence });
        }
        if self.sets_up_route {
            self.step = Step::Closed;
            return;
        }
        if let Some(timing) = &mut self.timing {
            timing.started = Instant::now();
        }
        self.await_launchers(Step::Working);
    }

    fn finish(&mut self, cx: &mut CallContext) {
        let members = cx.members().len();
        if let Some(timing) = &self.timing
            && let Some(choice) = cx.state.launcher_choices.get_mut(&cx.prepared.layout.id)
        {
            choice.record(timing.started.elapsed(), timing.expected, members);
        }
        self.close(cx, Message::Done);
    }

    fn await_launchers(&mut self, step: Step) {
        self.step = step;
        self.pending.clone_from(&self.launchers);
    }

    /// Says whether all ranks are waiting to set up their team's route for streams.
    fn assign_route(&mut self, cx: &mut CallContext, offers: &[Offer]) -> bool {
        self.sets_up_route = offers.iter().all(|offer| offer.wants_route);
        if self.sets_up_route {
            self.ask_all(cx, WorkItem::Route);
        }
        self.sets_up_route
    }

    fn ask_all(&mut self, cx: &mut CallContext, item: WorkItem) {
        self.launchers = cx.members().into();
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Prepare(item.clone()));
        }
    }

    /// Says whether the route suits all offers. Processes that share a GPU take turns on it, so only one of them
    /// launches.
    fn assign_fused(&mut self, cx: &mut CallContext, offers: &Arc<[Offer]>) -> bool {
        let Some(placement) = cx.placement.filter(|_| offers.iter().all(|offer| offer.may_fuse)) else { return false };
        let members = cx.members();
        let is_first_on_gpu = |member: &usize| offers[..*member].iter().all(|other| other.gpu != offers[*member].gpu);
        self.launchers = (0..offers.len()).filter(is_first_on_gpu).map(|member| members[member]).collect();
        let context = cx.state.workers[placement.worker].context();
        // A private context is never the one that used the GPU last.
        if self.launchers.len() == 1 && !context.is_private() {
            let bytes = offers.iter().flat_map(|offer| offer.blocks.iter()).map(|block| block.len()).sum();
            self.timing = Some(LaunchTiming { expected: context.time_to_move(bytes), started: Instant::now() });
            let choice = cx.state.launcher_choices.entry(cx.prepared.layout.id).or_default();
            self.launchers[0] = members[choice.next(members.len())];
        }
        let shares = self.launchers.len();
        for (share, launcher) in self.launchers.iter().enumerate() {
            cx.send(*launcher, Message::Prepare(WorkItem::Fused { offers: offers.clone(), share, shares }));
        }
        true
    }

    /// Says whether the route suits all offers. NCCL needs a GPU for each rank.
    fn assign_nccl(&mut self, cx: &mut CallContext, offers: &[Offer]) -> bool {
        let Some(gpus) = offers.iter().map(|offer| offer.nccl_gpu).collect::<Option<Vec<_>>>() else { return false };
        let is_any_gpu_shared = HashSet::from_iter(&gpus).len() < gpus.len();
        if is_any_gpu_shared {
            return false;
        }
        let key = CommunicatorKey::new(cx.members(), &gpus);
        let Some(id) = cx.state.communicator_table.open(key) else { return false };
        self.communicator = Some(key);
        self.ask_all(cx, WorkItem::Nccl(id.0));
        true
    }

    fn invalidate_communicator(&self, state: &mut DeviceState) {
        if let Some(key) = self.communicator {
            state.communicator_table.mark_failed(key);
        }
    }

    fn close(&mut self, cx: &mut CallContext, outcome: Message) {
        self.step = Step::Closed;
        for member in cx.members().iter().filter(|member| !self.without_hello.contains(member)) {
            cx.send(*member, outcome.clone());
        }
    }
}
