//! The first rank's part in a negotiation: it gathers the offers, picks the route, and keeps the launchers in step.
//!
//! The negotiation passes it each message that is for it, and the status of each peer that stays silent. It takes a
//! step when all who are pending have answered. Every member that got Hello also gets one last message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_schedule::{Fault, Rank};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::call_context::CallContext;
use super::communicators::{CommunicatorKey, Reservation};
use super::fused::is_first_on_its_gpu;
use super::message::{Message, Offer, WorkItem};
use super::plain_routes::PlainRoute;
use super::rail::node_of;
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};
use super::work::HIERARCHY_ROUNDS;

pub(super) type Ranks = SmallVec<[Rank; 16]>;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Gathering,
    /// All have offered NCCL, whose communicator another call may have.
    Reserving(CommunicatorKey),
    Preparing,
    Working,
    Closed,
}

/// What the ranks have been asked to do.
#[derive(Clone, Copy)]
enum Assignment {
    SetUpRoute,
    Kernels { rounds_left: usize },
    Nccl(CommunicatorKey),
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
    assignment: Option<Assignment>,
    /// The latest that a launcher has proposed.
    time: u64,
    /// Set if one launcher was chosen among ranks that share a GPU.
    timing: Option<LaunchTiming>,
}

impl Coordinator {
    pub fn open(cx: &mut CallContext) -> Self {
        let without_hello =
            cx.members().iter().copied().filter(|member| cx.state.absent_peers.contains(member)).collect();
        Self::gather(cx, without_hello, true)
    }

    fn gather(cx: &mut CallContext, without_hello: Ranks, allows_kernels: bool) -> Self {
        let members = cx.members();
        for member in members.iter().filter(|member| !without_hello.contains(member)) {
            cx.send(*member, Message::Hello { allows_kernels });
        }
        Self {
            step: Step::Gathering,
            pending: members.into(),
            without_hello,
            offers: vec![Offer::default(); members.len()],
            launchers: Ranks::new(),
            assignment: None,
            time: 0,
            timing: None,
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
            // An answer to Prepare may cross a second Hello.
            (Step::Closed, _) | (Step::Gathering, Message::Ready { .. } | Message::Unable { .. }) => return Ok(()),
            (Step::Gathering, Message::Offer(offer)) => self.offers[member] = offer,
            (Step::Preparing, Message::Ready { time }) => self.time = self.time.max(time),
            (Step::Working, Message::Finished) => {}
            (Step::Preparing, Message::Unable { reason, is_lasting }) => {
                self.on_refusal(cx, reason, is_lasting);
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

    /// Does what needs no message, and says whether that was anything.
    pub fn advance(&mut self, cx: &mut CallContext) -> bool {
        let Step::Reserving(key) = self.step else { return false };
        match cx.state.communicator_table.reserve(key) {
            Reservation::NotYet => return false,
            Reservation::Granted(id) => {
                self.assignment = Some(Assignment::Nccl(key));
                self.ask_to_prepare(cx, cx.members().into(), |_| WorkItem::Nccl(id.0));
            }
            Reservation::Never => {
                cx.rule_out(PlainRoute::Nccl, "the NCCL communicator has failed, or there are too many");
                self.ask_again(cx);
            }
        }
        true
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
                cx.send(peer, Message::Hello { allows_kernels: true });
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

    fn on_refusal(&mut self, cx: &mut CallContext, reason: String, is_lasting: bool) {
        self.invalidate_communicator(cx.state);
        cx.state.launcher_choices.remove(&cx.prepared.layout.id);
        let route = self.plain_route();
        if let Some(route) = route.filter(|route| is_lasting || *route == PlainRoute::Nccl) {
            cx.rule_out(route, &reason);
        }
        if route.is_some_and(|route| cx.state.verdicts.reason_against(&cx.prepared.layout, route).is_some()) {
            self.ask_again(cx);
        } else {
            self.close(cx, Message::FallBack(reason));
        }
    }

    /// Tells the verdicts, and asks for offers that heed them. So a call's route does not depend on whether it was
    /// posted before or after a verdict.
    fn ask_again(&mut self, cx: &mut CallContext) {
        for route in PlainRoute::ALL {
            if let Some(reason) = cx.state.verdicts.reason_against(&cx.prepared.layout, route) {
                self.tell_all(cx, Message::RuledOut(route, reason.to_owned()));
            }
        }
        *self = Self::gather(cx, Ranks::new(), true);
    }

    fn take_next_step(&mut self, cx: &mut CallContext) {
        match (self.step, self.assignment) {
            (Step::Gathering, _) => self.assign_work(cx),
            (Step::Preparing, _) | (Step::Working, Some(Assignment::Kernels { rounds_left: 1.. })) => {
                self.start_round(cx)
            }
            (Step::Working, _) => self.finish(cx),
            (Step::Reserving(_) | Step::Closed, _) => {}
        }
    }

    fn assign_work(&mut self, cx: &mut CallContext) {
        let offers: Arc<[Offer]> = std::mem::take(&mut self.offers).into();
        let communicator = communicator_for(cx, &offers);
        let is_ruled_out = |route| cx.state.verdicts.reason_against(&cx.prepared.layout, route).is_some();
        if PlainRoute::ALL.into_iter().any(|route| offers.iter().any(|offer| offer.has(route)) && is_ruled_out(route)) {
            self.ask_again(cx);
        } else if offers.iter().all(|offer| offer.wants_route) {
            self.assignment = Some(Assignment::SetUpRoute);
            self.ask_to_prepare(cx, cx.members().into(), |_| WorkItem::Route);
        } else if let Some(key) = communicator {
            self.step = Step::Reserving(key);
        } else if !offers.iter().all(|offer| offer.may_fuse) {
            self.close(cx, Message::FallBack("no fast route suits the buffers of all ranks".into()));
        } else if is_only_for_nccl(&offers) && !is_ruled_out(PlainRoute::Nccl) {
            *self = Self::gather(cx, Ranks::new(), false);
        } else if cx.prepared.uses_network {
            self.assign_hierarchy(cx, &offers);
        } else {
            self.assign_fused(cx, &offers);
        }
    }

    fn assign_hierarchy(&mut self, cx: &mut CallContext, offers: &[Offer]) {
        let job = cx.state.job.clone();
        let mut by_node = HashMap::<u32, Vec<Offer>>::default();
        for (rank, offer) in cx.members().iter().zip(offers) {
            by_node.entry(node_of(&job, *rank)).or_default().push(offer.clone());
        }
        self.assignment = Some(Assignment::Kernels { rounds_left: HIERARCHY_ROUNDS });
        self.ask_to_prepare(cx, cx.members().into(), |rank| {
            WorkItem::Hierarchy(by_node[&node_of(&job, rank)][..].into())
        });
    }

    fn assign_fused(&mut self, cx: &mut CallContext, offers: &Arc<[Offer]>) {
        let members = cx.members();
        let firsts = (0..offers.len()).filter(|member| is_first_on_its_gpu(offers, *member));
        let mut launchers: Ranks = firsts.map(|member| members[member]).collect();
        let context = cx.placement.map(|placement| cx.state.workers[placement.worker].context());
        // A private context is never the one that used the GPU last.
        if let Some(context) = context.filter(|context| launchers.len() == 1 && !context.is_private()) {
            let bytes = offers.iter().flat_map(|offer| offer.blocks.iter()).map(|block| block.len()).sum();
            self.timing = Some(LaunchTiming { expected: context.time_to_move(bytes), started: Instant::now() });
            let choice = cx.state.launcher_choices.entry(cx.prepared.layout.id).or_default();
            launchers[0] = members[choice.next(members.len())];
        }
        self.assignment = Some(Assignment::Kernels { rounds_left: 1 });
        self.ask_to_prepare(cx, launchers, |_| WorkItem::Fused(offers.clone()));
    }

    fn ask_to_prepare(&mut self, cx: &mut CallContext, launchers: Ranks, item_for: impl Fn(Rank) -> WorkItem) {
        self.launchers = launchers;
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Prepare(item_for(*launcher)));
        }
        self.await_launchers(Step::Preparing);
    }

    fn start_round(&mut self, cx: &mut CallContext) {
        if let Some(Assignment::Kernels { rounds_left }) = &mut self.assignment {
            *rounds_left -= 1;
            cx.state.verdicts.confirm_kernels(&cx.prepared.layout);
        }
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Go { time: self.time });
        }
        if let Some(timing) = &mut self.timing {
            timing.started = Instant::now();
        }
        match self.assignment {
            // The posting threads take over from here.
            Some(Assignment::SetUpRoute) => self.step = Step::Closed,
            _ => self.await_launchers(Step::Working),
        }
    }

    fn finish(&mut self, cx: &mut CallContext) {
        let members = cx.members().len();
        if let Some(timing) = &self.timing
            && let Some(choice) = cx.state.launcher_choices.get_mut(&cx.prepared.layout.id)
        {
            choice.record(timing.started.elapsed(), timing.expected, members);
        }
        if let Some(Assignment::Nccl(key)) = self.assignment {
            cx.state.communicator_table.release(key);
        }
        self.close(cx, Message::Done(self.plain_route().expect("only such work has an end")));
    }

    fn await_launchers(&mut self, step: Step) {
        self.step = step;
        self.pending.clone_from(&self.launchers);
    }

    fn plain_route(&self) -> Option<PlainRoute> {
        match self.assignment? {
            Assignment::SetUpRoute => None,
            Assignment::Kernels { .. } => Some(PlainRoute::Kernels),
            Assignment::Nccl(_) => Some(PlainRoute::Nccl),
        }
    }

    fn invalidate_communicator(&self, state: &mut DeviceState) {
        if let Some(Assignment::Nccl(key)) = self.assignment {
            state.communicator_table.mark_failed(key);
        }
    }

    fn close(&mut self, cx: &mut CallContext, outcome: Message) {
        self.step = Step::Closed;
        self.tell_all(cx, outcome);
    }

    fn tell_all(&self, cx: &mut CallContext, message: Message) {
        for member in cx.members().iter().filter(|member| !self.without_hello.contains(member)) {
            cx.send(*member, message.clone());
        }
    }
}

/// The communicator for the call, if NCCL suits all offers. It needs a GPU for each rank.
fn communicator_for(cx: &mut CallContext, offers: &[Offer]) -> Option<CommunicatorKey> {
    let gpus = offers.iter().map(|offer| offer.nccl_gpu).collect::<Option<Vec<_>>>()?;
    if HashSet::from_iter(&gpus).len() < gpus.len() {
        cx.rule_out(PlainRoute::Nccl, "NCCL refuses ranks that share a GPU");
        return None;
    }
    Some(CommunicatorKey::new(cx.members(), &gpus))
}

/// Whether each rank has a GPU of its own, and some have memory that our kernels cannot reach from another.
fn is_only_for_nccl(offers: &[Offer]) -> bool {
    offers.len() > 1
        && !offers.iter().all(Offer::is_exported)
        && (0..offers.len()).all(|member| is_first_on_its_gpu(offers, member))
}
