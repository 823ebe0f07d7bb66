//! A rank's share of a plain post, as rounds that the coordinator starts one after another.
//!
//! The participant calls `prepare` and polls `is_ready` while the negotiation can still fall back, so those do all that
//! may fail for want of memory, and touch no buffer. After each Go it calls `advance` until the round is done, or
//! `abandon`.

use std::collections::VecDeque;
use std::ops::Range;

use allhands_cuda::nccl::{Communicator, Completion, Id, Work};
use allhands_cuda::{Error, Kernel};
use allhands_schedule::Collective::{Allgatherv, ReduceScatterv};
use allhands_schedule::Fault;

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::error::PostError;
use super::fused::{Launch, Node, is_first_on_its_gpu};
use super::launch_order::Place;
use super::message::{Offer, WorkItem};
use super::rail::{GRAIN, Rail};
use super::shard_exchange::ShardExchange;
use super::state::DeviceState;

/// A reduce-scatter, an exchange and an allgather.
pub(super) const HIERARCHY_ROUNDS: usize = 3;

enum Round {
    /// Another rank of the node launches.
    Idle,
    Launch(Launch),
    Exchange(Box<ShardExchange>),
    Nccl {
        id: Box<Id>,
        work: Work,
        /// Set once the rank is ready.
        place: Option<Place>,
        completion: Option<Completion>,
    },
}

/// The rounds that are left.
#[derive(Default)]
pub(super) struct PreparedWork(VecDeque<Round>);

impl PreparedWork {
    pub fn prepare(cx: &mut CallContext, item: WorkItem) -> Result<Self, PostError> {
        let CallContext { prepared, call, .. } = *cx;
        let members = cx.members();
        let shape = prepared.call.shape;
        let me = prepared.layout.me;
        let round = match (item, call.routes.kernel, call.routes.nccl) {
            (WorkItem::Fused(offers), Some(kernel), _) if offers.len() == members.len() => {
                let node = Node { ranks: members, offers: &offers, me };
                let (blocks, mappings) = node.map(cx)?;
                Round::Launch(node.launch(kernel, shape.collective, shape.root as usize, &blocks, mappings)?)
            }
            (WorkItem::Hierarchy(offers), Some(kernel), _) => return Self::hierarchy(cx, kernel, &offers),
            (WorkItem::Nccl(id), _, Some(function)) => {
                let id = Id(id);
                let src = call.blocks(Some(prepared)).inputs[0].start;
                let dst = call.blocks(Some(prepared)).outputs[0].start;
                let work = Work { function, src, dst, bytes: shape.bytes, root: shape.root as usize };
                if !cx.state.communicators.contains_key(&id) {
                    let context = cx.state.workers[cx.offered()?.caller_worker].context();
                    let joining = Communicator::join(context, id, me, members.len())?;
                    cx.state.communicators.insert(id, joining);
                }
                Round::Nccl { id: Box::new(id), work, place: None, completion: None }
            }
            _ => return Err(Fault::Garbled(cx.coordinator()).into()),
        };
        Ok(Self([round].into()))
    }

    /// Each rank's shard lies in its own output, from the first round until the last.
    fn hierarchy(cx: &mut CallContext, kernel: Kernel, offers: &[Offer]) -> Result<Self, PostError> {
        let job = cx.state.job.clone();
        let ranks: Vec<_> = cx.members().iter().copied().filter(|rank| !job.is_remote(*rank)).collect();
        let me = ranks.iter().position(|rank| *rank == job.rank).expect("a rank is on its own node");
        let bytes = cx.prepared.call.shape.bytes;
        let is_vector = |side: &[Range<usize>]| matches!(side, [vector] if vector.len() == bytes);
        let has_vectors = |offer: &Offer| is_vector(&offer.blocks.inputs) && is_vector(&offer.blocks.outputs);
        let rail = Rail::of(&job, &cx.prepared.layout)
            .filter(|_| offers.len() == ranks.len() && offers.iter().all(has_vectors))
            .ok_or(Fault::Garbled(cx.coordinator()))?;

        let shard_len = bytes.div_ceil(ranks.len()).next_multiple_of(GRAIN);
        let shard = |side: &[Range<usize>], member: usize| {
            let start_of = |member| side[0].end.min(side[0].start + member * shard_len);
            start_of(member)..start_of(member + 1)
        };
        let shards = |side: &[Range<usize>]| (0..ranks.len()).map(|member| shard(side, member)).collect();
        let mut launches = [Round::Idle, Round::Idle];
        if is_first_on_its_gpu(offers, me) {
            let node = Node { ranks: &ranks, offers, me };
            let (vectors, mappings) = node.map(cx)?;
            let (mut scattered, mut gathered) = (Vec::new(), Vec::new());
            for (member, Blocks { inputs, outputs }) in vectors.iter().enumerate() {
                scattered.push(Blocks { inputs: shards(inputs), outputs: vec![shard(outputs, member)] });
                gathered.push(Blocks { inputs: vec![shard(outputs, member)], outputs: shards(outputs) });
            }
            launches = [
                // The host divides an average, once all nodes are in the sum.
                node.launch(kernel.without_division(), ReduceScatterv, 0, &scattered, mappings.clone())?,
                node.launch(Kernel::COPY, Allgatherv, 0, &gathered, mappings)?,
            ]
            .map(Round::Launch);
        }
        let own_shard = shard(&cx.call.blocks(Some(cx.prepared)).outputs, me);
        let exchange = Round::Exchange(Box::new(ShardExchange::new(cx, rail, own_shard, ranks.len())?));
        let [reduce_scatter, allgather] = launches;
        let rounds: [Round; HIERARCHY_ROUNDS] = [reduce_scatter, exchange, allgather];
        Ok(Self(rounds.into()))
    }

    pub fn is_ready(&self, state: &DeviceState) -> Result<bool, Error> {
        if let Some(Round::Nccl { id, .. }) = self.0.front() { state.communicators[&**id].is_ready() } else { Ok(true) }
    }

    /// For work that is ready. Only NCCL's has a place in the launch order.
    pub fn propose_time(&mut self, cx: &CallContext) -> u64 {
        let Some(Round::Nccl { place, .. }) = self.0.front_mut() else { return 0 };
        place.insert(cx.state.launch_order.propose(cx.id.name)).time()
    }

    pub fn agree_on_time(&mut self, time: u64) {
        if let Some(Round::Nccl { place: Some(place), .. }) = self.0.front_mut() {
            place.agree(time);
        }
    }

    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    /// The current round, if it needs the request's schedule. The run then moves it.
    pub fn exchange(&mut self) -> Option<&mut ShardExchange> {
        if let Round::Exchange(exchange) = self.0.front_mut()? { Some(exchange) } else { None }
    }

    pub fn is_exchanging(&self) -> bool {
        matches!(self.0.front(), Some(Round::Exchange(_)))
    }

    /// Says whether the current round has ended. NCCL's starts once the calls before it have ended.
    pub fn advance(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        let has_ended = match self.0.front_mut() {
            // Once the team has failed, the other ranks have their buffers back.
            _ if cx.team.error().is_some() => false,
            None | Some(Round::Idle) => true,
            Some(Round::Launch(launch)) => launch.advance(cx)?,
            Some(Round::Exchange(exchange)) => exchange.is_done(cx.state)?,
            Some(Round::Nccl { completion: Some(completion), .. }) => completion.is_done()?,
            Some(Round::Nccl { id, work, place, completion }) => {
                let communicator = cx.state.communicators.get_mut(&**id).expect("it was joined in preparing");
                if place.as_ref().is_some_and(Place::is_first) {
                    // SAFETY: the buffers are the request's until it completes, and abandoning it aborts the work.
                    *completion = Some(unsafe { communicator.submit(*work) }?);
                }
                false
            }
        };
        if has_ended {
            self.0.pop_front();
        }
        Ok(has_ended)
    }

    pub fn abandon(self, state: &mut DeviceState) {
        match self.0.front() {
            None | Some(Round::Idle | Round::Exchange(_)) => {}
            Some(Round::Launch(launch)) => launch.abandon(state),
            Some(Round::Nccl { id, .. }) => {
                if let Some(communicator) = state.communicators.get_mut(&**id) {
                    communicator.abort();
                }
            }
        }
    }
}
