//! Hierarchical allreduce and barrier.

use allhands_schedule::Collective::{Allgather, Allreduce, Bcast, Reduce, ReduceScatter};

use super::split;
use crate::blocks::Args;
use crate::cost::Problem;
use crate::planner::Planner;
use crate::{Group, Medium};

/// Below this size, the messages that more rails add cost more than their overlap gains.
const PARALLEL_RAILS_BYTES: usize = 1 << 20;

pub fn rab(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let split = split(group);
    let node = split.inner();
    if node.size > 1 {
        p.run(Reduce, node, src.len, Args::new(0, src, dst));
    }
    if let Some(leaders) = split.leaders(split.place(0)) {
        p.run(Allreduce, leaders, src.len, Args::new(0, if node.size > 1 { dst } else { src }, dst));
    }
    p.run(Bcast, node, src.len, Args::new(0, dst, dst));
}

pub fn rab_cost(p: &Problem) -> f64 {
    p.pipelined(|bytes| [p.node().best(Reduce, bytes), p.leaders().best(Allreduce, bytes), p.node().best(Bcast, bytes)])
}

/// There are as many rails as the smallest node has ranks; on a fuller node, the rest own nothing.
pub fn split_rail(p: &mut Planner, group: Group, args: Args) {
    let split = split(group);
    let node = split.inner();
    let rails = split.smallest_part();
    let src = p.split(args.src.whole(), rails);
    let dst = p.split(args.dst.whole(), rails);
    let own = dst.at(node.me);
    p.run(ReduceScatter, node, src.bytes(), Args::new(0, src, own));
    if let Some(rail) = split.rail() {
        p.run(Allreduce, rail, own.len, Args::new(0, own, own));
    }
    p.run(Allgather, node, dst.bytes(), Args::new(0, own, dst));
}

pub fn split_rail_cost(p: &Problem) -> f64 {
    let rails = p.parts().smallest;
    let node = p.node();
    let skew = node.n() / rails as f64;
    // The rails take turns on a node's network link, but in shared memory each has its own core.
    let (turns, rail) = match p.link.medium {
        Medium::Network if p.has_parallel_rails && p.bytes >= PARALLEL_RAILS_BYTES => (rails.div_ceil(2), p.leaders()),
        Medium::Network => (rails, p.leaders()),
        Medium::Shared => (1, p.rail()),
    };
    // Every rank takes part in every stage, so the node's stages do not overlap.
    p.pipelined(|bytes| {
        let within = node.best(ReduceScatter, bytes) + node.best(Allgather, bytes);
        [within * skew, turns as f64 * rail.best(Allreduce, bytes / rails)]
    })
}
