//! The first rank's part in a negotiation: it passes the offers on to the launchers, and keeps those in step.
//!
//! The negotiation passes it each message that is for it, and the status of each peer that stays silent. It takes a
//! step when all who are pending have answered. Every member that has got Hello or made an offer also gets one last message.

use std::sync::Arc;
use std::time::Duration;

use allhands_schedule::{Fault, Rank};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::call_context::CallContext;
use super::communicators::{CommunicatorKey, Reservation};
use super::message::{Message, WorkItem};
use super::node_work::NodeWork;
use super::offer::{Access, Offer};
use super::plain_routes::PlainRoute;
use super::rail::node_of;
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};

pub(super) type Ranks = SmallVec<[Rank; 16]>;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Gathering,
    /// All have offered NCCL, whose communicator another call may have.
    Reserving(CommunicatorKey),
    Preparing,
    /// The only launcher prepares and works without a pause.
    Running,
    Working,
    Closed,
}

/// What the ranks have been asked to do.
#[derive(Clone, Copy)]
enum Assignment {
    SetUpRoute,
    Kernels,
    Nccl(CommunicatorKey),
}

pub(super) struct Coordinator {
    step: Step,
    /// The members whose answer this step still needs.
    pending: Ranks,
    /// The members that are to offer early, or missed their latest negotiation. They get Hello only if they are seen in
    /// this one and stay silent.
    without_hello: Ranks,
    offers: Vec<Offer>,
    launchers: Ranks,
    assignment: Option<Assignment>,
    /// The latest that a launcher has proposed.
    time: u64,
    /// How long the kernel should take, if its launcher was chosen among ranks that share a GPU.
    expected: Option<Duration>,
}

impl Coordinator {
    pub fn open(cx: &mut CallContext) -> Self {
        let is_agreed = cx.is_on_agreed_route();
        let gets_no_hello = |member: &Rank| is_agreed || cx.state.absent_peers.contains(member);
        let without_hello = cx.members().iter().copied().filter(gets_no_hello).collect();
        Self::gather(cx, without_hello, Message::Hello)
    }

    fn gather(cx: &mut CallContext, without_hello: Ranks, request: Message) -> Self {
        let members = cx.members();
        for member in members.iter().filter(|member| !without_hello.contains(member)) {
            cx.send(*member, request.clone());
        }
        Self {
            step: Step::Gathering,
            pending: members.into(),
            without_hello,
            offers: vec![Offer::default(); members.len()],
            launchers: Ranks::new(),
            assignment: None,
            time: 0,
            expected: None,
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
        let mut has_rounds_left = true;
        match (self.step, message) {
            // An answer to Prepare may cross OfferAgain.
            (Step::Closed, _) | (Step::Gathering, Message::Ready { .. } | Message::Unable { .. }) => return Ok(()),
            (Step::Gathering, Message::Offer(offer) | Message::EarlyOffer(offer)) => {
                self.offers[member] = offer;
                self.without_hello.retain(|rank| *rank != from);
            }
            (Step::Preparing, Message::Ready { time }) => self.time = self.time.max(time),
            (Step::Running | Step::Working, Message::Finished { took, is_last }) => {
                self.record_launch(cx, took);
                has_rounds_left = !is_last;
            }
            (Step::Preparing | Step::Running, Message::Unable { reason, is_lasting }) => {
                self.on_refusal(cx, reason, is_lasting);
                return Ok(());
            }
            _ => return Err(Fault::Garbled(from)),
        }
        self.pending.retain(|rank| *rank != from);
        match self.step {
            _ if !self.pending.is_empty() => {}
            Step::Gathering => self.assign_work(cx),
            _ if has_rounds_left => self.start_round(cx),
            _ => self.finish(cx),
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

    fn on_refusal(&mut self, cx: &mut CallContext, reason: String, is_lasting: bool) {
        self.invalidate_communicator(cx.state);
        cx.state.launcher_choices.remove(&cx.prepared.layout.id);
        let route = self.plain_route();
        // Once our kernels have reached all buffers, a later failure concerns only its call.
        let is_final = |route: &PlainRoute| {
            *route == PlainRoute::Nccl || is_lasting && !cx.state.verdicts.is_confirmed(&cx.prepared.layout, *route)
        };
        if let Some(route) = route.filter(is_final) {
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
        *self = Self::gather(cx, Ranks::new(), Message::OfferAgain);
    }

    fn assign_work(&mut self, cx: &mut CallContext) {
        let offers: Arc<[Offer]> = std::mem::take(&mut self.offers).into();
        let is_ruled_out = |route| cx.state.verdicts.reason_against(&cx.prepared.layout, route).is_some();
        // An offer that was made before a verdict says nothing about NCCL.
        if offers.iter().any(|offer| offer.route.is_some_and(is_ruled_out)) {
            self.ask_again(cx);
        } else if let Some(reason) = reason_against_nccl(&offers) {
            cx.rule_out(PlainRoute::Nccl, reason);
            self.ask_again(cx);
        } else if offers.iter().all(|offer| offer.wants_route) {
            self.assignment = Some(Assignment::SetUpRoute);
            self.ask_to_prepare(cx, cx.members().into(), |_| WorkItem::Route);
        } else if offers.iter().any(|offer| offer.route.is_none()) {
            self.close(cx, Message::FallBack("no fast route suits the buffers of all ranks".into()));
        } else if offers[0].route == Some(PlainRoute::Nccl) {
            let gpus = Vec::from_iter(offers.iter().map(|offer| offer.gpu));
            self.step = Step::Reserving(CommunicatorKey::new(cx.members(), &gpus));
        } else if cx.prepared.uses_network {
            self.assign_hierarchy(cx, &offers);
        } else {
            self.assign_fused(cx, offers);
        }
    }

    fn assign_hierarchy(&mut self, cx: &mut CallContext, offers: &[Offer]) {
        let job = cx.state.job.clone();
        let mut by_node = HashMap::<u32, Vec<Offer>>::default();
        for (rank, offer) in cx.members().iter().zip(offers) {
            by_node.entry(node_of(&job, *rank)).or_default().push(offer.clone());
        }
        let nodes = HashMap::from_iter(by_node.into_iter().map(|(node, offers)| (node, NodeWork::new(offers.into()))));
        // One side is a shard, and the other has one for each rank of the node. All nodes must have the same rounds.
        let slice_len = nodes.values().filter_map(|work| work.longest_slice(|_| 1 + work.offers.len())).min();
        self.assignment = Some(Assignment::Kernels);
        self.ask_to_prepare(cx, cx.members().into(), |rank| {
            WorkItem::Hierarchy(NodeWork { slice_len, ..nodes[&node_of(&job, rank)].clone() })
        });
    }

    fn assign_fused(&mut self, cx: &mut CallContext, offers: Arc<[Offer]>) {
        let members = cx.members();
        let mut work = NodeWork::new(offers);
        if let [launcher] = &mut work.launchers[..]
            && !matches!(work.offers[*launcher].access, Access::Window(_))
        {
            *launcher = self.choose_launcher(cx, &work.offers);
        }
        work.slice_len = work.longest_slice(|offer| offer.blocks.count());
        let has_work = |member: &usize| work.launchers.contains(member) || work.window_of(*member).is_some();
        let launchers: Ranks = (0..members.len()).filter(has_work).map(|member| members[member]).collect();
        self.assignment = Some(Assignment::Kernels);
        if let [only] = launchers[..] {
            self.launchers = launchers;
            cx.send(only, Message::Run(work));
            self.await_launchers(Step::Running);
        } else {
            self.ask_to_prepare(cx, launchers, |_| WorkItem::Fused(work.clone()));
        }
    }

    /// For members that all share one GPU.
    fn choose_launcher(&mut self, cx: &mut CallContext, offers: &[Offer]) -> usize {
        let context = cx.placement.map(|placement| cx.state.workers[placement.worker].context());
        // A private context is never the one that used the GPU last.
        let Some(context) = context.filter(|context| !context.is_private()) else { return 0 };
        let bytes = offers.iter().flat_map(|offer| offer.blocks.iter()).map(|block| block.len()).sum();
        self.expected = Some(context.time_to_move(bytes));
        cx.state.launcher_choices.entry(cx.prepared.layout.id).or_default().next(offers.len())
    }

    fn record_launch(&self, cx: &mut CallContext, took: Duration) {
        let members = cx.members().len();
        if let Some(expected) = self.expected
            && let Some(choice) = cx.state.launcher_choices.get_mut(&cx.prepared.layout.id)
        {
            choice.record(took, expected, members);
        }
    }

    fn ask_to_prepare(&mut self, cx: &mut CallContext, launchers: Ranks, item_for: impl Fn(Rank) -> WorkItem) {
        self.launchers = launchers;
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Prepare(item_for(*launcher)));
        }
        self.await_launchers(Step::Preparing);
    }

    fn start_round(&mut self, cx: &mut CallContext) {
        for launcher in &self.launchers {
            cx.send(*launcher, Message::Go { time: self.time });
        }
        match self.assignment {
            // The posting threads take over from here.
            Some(Assignment::SetUpRoute) => self.step = Step::Closed,
            _ => self.await_launchers(Step::Working),
        }
    }

    fn finish(&mut self, cx: &mut CallContext) {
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
            Assignment::Kernels => Some(PlainRoute::Kernels),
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

/// Why NCCL cannot be the group's route, if the offers show that.
fn reason_against_nccl(offers: &[Offer]) -> Option<&'static str> {
    let count = |route| offers.iter().filter(|offer| offer.route == Some(route)).count();
    let for_nccl = count(PlainRoute::Nccl);
    if for_nccl > 0 && count(PlainRoute::Kernels) > 0 {
        return Some("some ranks lack NCCL, or prefer our kernels");
    }
    let shares_a_gpu = || HashSet::from_iter(offers.iter().map(|offer| offer.gpu)).len() < offers.len();
    (for_nccl == offers.len() && shares_a_gpu()).then_some("NCCL refuses ranks that share a GPU")
}
