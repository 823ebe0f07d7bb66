//! What the two hierarchies share. In both, a node's GPUs reduce-scatter, each rank's host sums its shard with the same
//! rank of the other nodes, and the GPUs allgather. Fragments let the network work while the GPUs do.

use allhands_cl::{Aliasing, NodeCounts, Policy, Precision, Shape, Topology};
use allhands_schedule::Collective::Allreduce;
use allhands_schedule::{CallId, Rank, Region};
use foldhash::HashMap;

use super::host_steps::{HostWork, OtherPlan};
use crate::digest::mix;
use crate::job::Job;
use crate::team::Layout;

/// Below this, the two meetings cost more than the bytes that they save.
const SMALLEST_CALL: usize = 256 << 10;
const SMALLEST_FRAGMENT: usize = 2 << 20;
const MAX_FRAGMENTS: usize = 8;
/// A fragment is a multiple of this, so that it splits no element and keeps the alignment.
pub(super) const GRAIN: usize = 512;

/// A node's sum of float16 could overflow where the average would not.
pub(super) fn serves(shape: Shape) -> bool {
    let may_overflow = shape.average && shape.precision == Precision::Float16;
    shape.collective == Allreduce && shape.bytes >= SMALLEST_CALL && !may_overflow
}

/// Whether all nodes have the same number of ranks, and more than one.
pub(super) fn has_rails(layout: &Layout) -> bool {
    let NodeCounts { nodes, most_on_a_node } = layout.topology.node_counts();
    most_on_a_node > 1 && nodes * most_on_a_node == layout.members().len()
}

/// The bytes of one rank's shard that cross the network at a time.
pub(super) fn fragment_len(bytes: usize, ranks_on_node: usize) -> usize {
    let shard = bytes.div_ceil(ranks_on_node);
    shard.div_ceil((shard / SMALLEST_FRAGMENT).clamp(1, MAX_FRAGMENTS)).next_multiple_of(GRAIN)
}

/// Equal for the ranks of one node.
pub(super) fn node_of(job: &Job, rank: Rank) -> u32 {
    job.locations[rank as usize][0]
}

/// This rank and its counterparts on the other nodes.
pub(super) struct Rail {
    topology: Topology,
    me: usize,
}

impl Rail {
    pub fn of(job: &Job, layout: &Layout) -> Option<Self> {
        if !has_rails(layout) {
            return None;
        }
        let mut counts = HashMap::<u32, usize>::default();
        let mut place_on_node = |rank: &Rank| {
            let count = counts.entry(node_of(job, *rank)).or_default();
            *count += 1;
            *count
        };
        let places: Vec<_> = layout.members().iter().map(&mut place_on_node).collect();
        let counterparts = layout.members().iter().zip(&places).filter(|(_, place)| **place == places[layout.me]);
        let ranks: Vec<_> = counterparts.map(|(rank, _)| *rank).collect();
        let me = ranks.iter().position(|rank| *rank == job.rank)?;
        Some(Self { topology: Topology::new(ranks, &job.locations, job.oversubscription), me })
    }

    /// The allreduce, in place on `data`, of one fragment of the call with this shape and id.
    pub fn allreduce(&self, policy: Policy, (shape, id): (Shape, CallId), fragment: usize, data: Region) -> HostWork {
        let call = Shape { bytes: data.len(), aliasing: Aliasing::InPlace, ..shape }.into();
        let plan = policy.plan_stage(self.topology.group(self.me), &call).plan;
        HostWork::Other(OtherPlan { plan, id: CallId { name: mix(id.name, fragment as u64), ..id }, data })
    }
}
