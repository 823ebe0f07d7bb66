//! An allreduce across nodes without NCCL, on a stream. The node's GPUs use their windows, and the host its [`Rail`].

use allhands_cl::{Aliasing, Call, Policy, Shape};
use allhands_cuda::{Enqueuer, Error, Kernel, Post, Status};
use allhands_schedule::Collective::{Allgatherv, ReduceScatterv};
use allhands_schedule::{CallId, Region, Slot, Span};

use super::windowed::Windowed;
use crate::device::host_steps::HostSteps;
use crate::device::pools::Pools;
use crate::device::rail::{Rail, fragment_len};

/// One call's parts.
pub(super) struct Hierarchy<'a> {
    pub node: &'a Windowed,
    pub rail: &'a Rail,
    pub status: &'a Status,
    pub policy: Policy<'a>,
    pub shape: Shape,
    pub id: CallId,
}

/// The pinned memory that a rank needs for its shards.
pub(super) fn shard_bytes(bytes: usize, ranks_on_node: usize) -> usize {
    let shard = fragment_len(bytes, ranks_on_node);
    bytes.div_ceil(shard * ranks_on_node) * shard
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
        let shard = fragment_len(self.shape.bytes, self.node.members().len());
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
            host.add_after(pools, stream, self.rail.allreduce(self.policy, (self.shape, self.id), fragment, data))?;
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
        let shard = fragment_len(self.shape.bytes, ranks);
        let start_of = |member: usize| self.shape.bytes.min((fragment * ranks + member) * shard);
        let block = |member| Span::new(slot, start_of(member), start_of(member + 1) - start_of(member));
        let blocks: Vec<_> = (0..ranks).map(block).collect();
        let bytes = blocks[self.node.me].len;
        match slot {
            Slot::Src => Call { src_blocks: blocks, ..Shape::new(ReduceScatterv, bytes).into() },
            _ => Call { dst_blocks: blocks, ..Shape::new(Allgatherv, bytes).into() },
        }
    }
}
