//! An allreduce across nodes without NCCL. A node's GPUs reduce-scatter, each rank's host sums its shard with the same
//! rank of the other nodes, and the GPUs allgather. Fragments let the network work while the GPUs do.

use allhands_cl::{Aliasing, Call, Policy, Precision, Shape, Topology};
use allhands_cuda::{Enqueuer, Error, Kernel, Post, Status};
use allhands_schedule::Collective::{Allgatherv, Allreduce, ReduceScatterv};
use allhands_schedule::{CallId, Region, Slot, Span};

use super::windowed::Windowed;
use crate::device::host_steps::{HostSteps, HostWork, OtherPlan};
use crate::device::pools::Pools;
use crate::digest::mix;

/// Below this, the two meetings cost more than the bytes that they save.
const SMALLEST_CALL: usize = 256 << 10;
const SMALLEST_SHARD: usize = 2 << 20;
const MAX_FRAGMENTS: usize = 8;
/// A shard is a multiple of this, so that it splits no element and keeps the alignment.
const GRAIN: usize = 512;

/// This rank and its counterparts on the other nodes.
pub(super) struct Rail {
    pub topology: Topology,
    pub me: usize,
}

/// One call's parts.
pub(super) struct Hierarchy<'a> {
    pub node: &'a Windowed,
    pub rail: &'a Rail,
    pub status: &'a Status,
    pub policy: Policy<'a>,
    pub shape: Shape,
    pub id: CallId,
}

/// A node's sum of float16 could overflow where the average would not.
pub(super) fn serves(shape: Shape) -> bool {
    let may_overflow = shape.average && shape.precision == Precision::Float16;
    shape.collective == Allreduce && shape.bytes >= SMALLEST_CALL && !may_overflow
}

/// The pinned memory that a rank needs for its shards.
pub(super) fn shard_bytes(bytes: usize, ranks_on_node: usize) -> usize {
    let shard = shard_len(bytes, ranks_on_node);
    bytes.div_ceil(shard * ranks_on_node) * shard
}

fn shard_len(bytes: usize, ranks_on_node: usize) -> usize {
    let share = bytes.div_ceil(ranks_on_node);
    share.div_ceil((share / SMALLEST_SHARD).clamp(1, MAX_FRAGMENTS)).next_multiple_of(GRAIN)
}

impl Hierarchy<'_> {
    /// # Safety
    /// As for [`Windowed::enqueue`]. `shards` is pinned memory of [`shard_bytes`] that is this call's alone.
    pub unsafe fn enqueue(
        &self,
        stream: &Enqueuer,
        post: Post,
        shards: usize,
        pools: &Pools,
        host: &mut HostSteps,
    ) -> Result<(), Error> {
        let [src, dst] = post.buffers;
        let src = if self.shape.aliasing == Aliasing::Separate { src } else { dst };
        let shard = shard_len(self.shape.bytes, self.node.members().len());
        let fragments = 0..self.shape.bytes.div_ceil(shard * self.node.members().len());
        for fragment in fragments.clone() {
            let own = shards + fragment * shard;
            let call = self.call_on_node(fragment, Slot::Src);
            // The host divides an average, once all nodes are in the sum.
            let post = Post { kernel: post.kernel.without_division(), buffers: [src, own], ..post };
            // SAFETY: the caller's promise.
            unsafe { self.node.enqueue(stream, self.status, self.policy, &call, post) }?;
            // SAFETY: as above, and the stream is held while the host has the shard.
            let data = unsafe { Region::new(std::ptr::with_exposed_provenance(own), call.shape.bytes) };
            host.add_after(pools, stream, self.work_on_rail(fragment, data)?)?;
        }
        for fragment in fragments {
            host.gate(pools, stream)?.hold(stream)?;
            let post = Post { kernel: Kernel::COPY, buffers: [shards + fragment * shard, dst], ..post };
            // SAFETY: the caller's promise.
            unsafe {
                self.node.enqueue(stream, self.status, self.policy, &self.call_on_node(fragment, Slot::Dst), post)
            }?;
        }
        Ok(())
    }

    /// The reduce-scatter of a fragment of the input, or the allgather of one of the output.
    fn call_on_node(&self, fragment: usize, slot: Slot) -> Call {
        let ranks = self.node.members().len();
        let shard = shard_len(self.shape.bytes, ranks);
        let start_of = |member: usize| self.shape.bytes.min((fragment * ranks + member) * shard);
        let block = |member| Span::new(slot, start_of(member), start_of(member + 1) - start_of(member));
        let blocks: Vec<_> = (0..ranks).map(block).collect();
        let bytes = blocks[self.node.me].len;
        match slot {
            Slot::Src => Call { src_blocks: blocks, ..Shape::new(ReduceScatterv, bytes).into() },
            _ => Call { dst_blocks: blocks, ..Shape::new(Allgatherv, bytes).into() },
        }
    }

    fn work_on_rail(&self, fragment: usize, data: Region) -> Result<HostWork, Error> {
        let call = Shape { bytes: data.len(), aliasing: Aliasing::InPlace, ..self.shape }.into();
        let planned = self.policy.plan(self.rail.topology.group(self.rail.me), &call);
        let plan =
            planned.map_err(|refusal| Error::Invalid(format!("a shard's allreduce is refused: {}", refusal.0)))?.plan;
        Ok(HostWork::Other(OtherPlan {
            plan,
            id: CallId { name: mix(self.id.name, fragment as u64), ..self.id },
            data,
        }))
    }
}
