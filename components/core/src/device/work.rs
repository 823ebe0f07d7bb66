//! A rank's share of a plain post, as rounds that the coordinator starts one after another.
//!
//! The participant calls `prepare` and polls `is_ready` while the negotiation can still fall back, so those do all that
//! may fail for want of memory, and touch no buffer. For each round it calls `begin_round`, and then `advance` until the
//! round is done, or `abandon`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_cuda::nccl::{Communicator, Completion, Function, Id, Work};
use allhands_cuda::{Error, Kernel, Mapping};
use allhands_schedule::Collective::{Allgatherv, ReduceScatterv};
use allhands_schedule::Fault;

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::error::PostError;
use super::fused::{Launch, Node};
use super::launch_order::Place;
use super::message::WorkItem;
use super::node_work::NodeWork;
use super::offer::Offer;
use super::rail::{GRAIN, Rail};
use super::shard_exchange::ShardExchange;
use super::state::DeviceState;

enum Round {
    Launch(Launch),
    Exchange(Box<ShardExchange>),
    Nccl { id: Box<Id>, work: Work, completion: Option<Completion> },
}

#[derive(Default)]
pub(super) struct PreparedWork {
    /// Those that are left.
    rounds: VecDeque<Round>,
    round_began: Option<Instant>,
    /// In NCCL's launch order, from when the rank is ready until the round has ended.
    place: Option<Place>,
    _mappings: Vec<Arc<Mapping>>,
}

impl PreparedWork {
    pub fn prepare(cx: &mut CallContext, item: WorkItem) -> Result<Self, PostError> {
        match (item, cx.call.routes.kernel, cx.call.routes.nccl) {
            (WorkItem::Fused(work), Some(kernel), _) if work.offers.len() == cx.members().len() => {
                let shape = cx.prepared.call.shape;
                let node = Node::new(cx, cx.members(), cx.prepared.layout.me, &work)?;
                let launches = node.launches(kernel, shape.collective, shape.root as usize, &node.blocks)?;
                Ok(Self::on_node(node, launches.into_iter().map(Round::Launch).collect()))
            }
            (WorkItem::Hierarchy(work), Some(kernel), _) => Self::hierarchy(cx, kernel, &work),
            (WorkItem::Nccl(id), _, Some(function)) => Self::nccl(cx, function, Id(id)),
            _ => Err(Fault::Garbled(cx.coordinator()).into()),
        }
    }

    fn on_node(node: Node, rounds: VecDeque<Round>) -> Self {
        Self { rounds, _mappings: node.mappings, ..Self::default() }
    }

    fn nccl(cx: &mut CallContext, function: Function, id: Id) -> Result<Self, PostError> {
        let CallContext { prepared, call, .. } = *cx;
        let shape = prepared.call.shape;
        let src = call.blocks(Some(prepared)).inputs[0].start;
        let dst = call.blocks(Some(prepared)).outputs[0].start;
        let work = Work { function, src, dst, bytes: shape.bytes, root: shape.root as usize };
        if !cx.state.communicators.contains_key(&id) {
            let context = cx.state.workers[cx.offered()?.caller_worker].context();
            let joining = Communicator::join(context, id, prepared.layout.me, cx.members().len())?;
            cx.state.communicators.insert(id, joining);
        }
        let rounds = [Round::Nccl { id: Box::new(id), work, completion: None }].into();
        Ok(Self { rounds, ..Self::default() })
    }

    /// A reduce-scatter, an exchange and an allgather. In between, each rank's shard lies in its own output.
    fn hierarchy(cx: &mut CallContext, kernel: Kernel, work: &NodeWork) -> Result<Self, PostError> {
        let job = cx.state.job.clone();
        let ranks: Vec<_> = cx.members().iter().copied().filter(|rank| !job.is_remote(*rank)).collect();
        let me = ranks.iter().position(|rank| *rank == job.rank).expect("a rank is on its own node");
        let bytes = cx.prepared.call.shape.bytes;
        let is_vector = |side: &[Range<usize>]| matches!(side, [vector] if vector.len() == bytes);
        let has_vectors = |offer: &Offer| is_vector(&offer.blocks.inputs) && is_vector(&offer.blocks.outputs);
        let rail = Rail::of(&job, &cx.prepared.layout)
            .filter(|_| work.offers.len() == ranks.len() && work.offers.iter().all(has_vectors))
            .ok_or(Fault::Garbled(cx.coordinator()))?;

        let shard_len = bytes.div_ceil(ranks.len()).next_multiple_of(GRAIN);
        let shard = |side: &[Range<usize>], member: usize| {
            let start_of = |member| side[0].end.min(side[0].start + member * shard_len);
            start_of(member)..start_of(member + 1)
        };
        let shards = |side: &[Range<usize>]| (0..ranks.len()).map(|member| shard(side, member)).collect();
        let node = Node::new(cx, &ranks, me, work)?;
        let (mut scattered, mut gathered) = (Vec::new(), Vec::new());
        for (member, Blocks { inputs, outputs }) in node.blocks.iter().enumerate() {
            scattered.push(Blocks { inputs: shards(inputs), outputs: vec![shard(outputs, member)] });
            gathered.push(Blocks { inputs: vec![shard(outputs, member)], outputs: shards(outputs) });
        }
        // The host divides an average, once all nodes are in the sum.
        let reduce_scatter = node.launches(kernel.without_division(), ReduceScatterv, 0, &scattered)?;
        let own_shard = shard(&cx.call.blocks(Some(cx.prepared)).outputs, me);
        let exchange = ShardExchange::new(cx, rail, own_shard, ranks.len())?;
        let allgather = node.launches(Kernel::COPY, Allgatherv, 0, &gathered)?;

        let mut rounds = VecDeque::from_iter(reduce_scatter.into_iter().map(Round::Launch));
        rounds.push_back(Round::Exchange(Box::new(exchange)));
        rounds.extend(allgather.into_iter().map(Round::Launch));
        Ok(Self::on_node(node, rounds))
    }

    pub fn is_ready(&self, state: &DeviceState) -> Result<bool, Error> {
        match self.rounds.front() {
            Some(Round::Nccl { id, .. }) => state.communicators[&**id].is_ready(),
            _ => Ok(true),
        }
    }

    /// For work that is ready. Only NCCL's has a place in the launch order.
    pub fn propose_time(&mut self, cx: &CallContext) -> u64 {
        let is_ordered = matches!(self.rounds.front(), Some(Round::Nccl { .. }));
        self.place = is_ordered.then(|| cx.state.launch_order.propose(cx.id.name));
        self.place.as_ref().map_or(0, Place::time)
    }

    /// `time` is the latest that any member has proposed.
    pub fn begin_round(&mut self, time: u64) {
        self.round_began = Some(Instant::now());
        if let Some(place) = &mut self.place {
            place.agree(time);
        }
    }

    pub fn time_in_round(&self) -> Duration {
        self.round_began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    pub fn is_done(&self) -> bool {
        self.rounds.is_empty()
    }

    /// The current round, if it needs the request's schedule. The run then moves it.
    pub fn exchange(&mut self) -> Option<&mut ShardExchange> {
        if let Round::Exchange(exchange) = self.rounds.front_mut()? { Some(exchange) } else { None }
    }

    pub fn is_exchanging(&self) -> bool {
        matches!(self.rounds.front(), Some(Round::Exchange(_)))
    }

    /// Says whether the current round has ended. NCCL's starts once the calls before it have ended.
    pub fn advance(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        // Once the team has failed, the other ranks have their buffers back.
        if cx.team.error().is_some() || self.place.as_ref().is_some_and(|place| !place.is_first()) {
            return Ok(false);
        }
        let has_ended = match self.rounds.front_mut() {
            None => true,
            Some(Round::Launch(launch)) => launch.advance(cx)?,
            Some(Round::Exchange(exchange)) => exchange.is_done(cx.state)?,
            Some(Round::Nccl { completion: Some(completion), .. }) => completion.is_done()?,
            Some(Round::Nccl { id, work, completion }) => {
                let communicator = cx.state.communicators.get_mut(&**id).expect("it was joined in preparing");
                // SAFETY: the buffers are the request's until it completes, and abandoning it aborts the work.
                *completion = Some(unsafe { communicator.submit(*work) }?);
                false
            }
        };
        if has_ended {
            self.rounds.pop_front();
            self.place = None;
        }
        Ok(has_ended)
    }

    pub fn abandon(self, state: &mut DeviceState) {
        match self.rounds.front() {
            None | Some(Round::Exchange(_)) => {}
            Some(Round::Launch(launch)) => launch.abandon(state),
            Some(Round::Nccl { id, .. }) => {
                if let Some(communicator) = state.communicators.get_mut(&**id) {
                    communicator.abort();
                }
            }
        }
    }
}
