//! Reduce-scatter and reduce-scatterv.

use allhands_schedule::{Collective, Input};

pub use super::allgather::ring_cost;
pub use super::alltoall::pairwise_cost as linear_cost;
use super::{allgather, circulant, hypercube};
use crate::Group;
use crate::blocks::{Args, Pack, with_packed};
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    for owner in group.others() {
        p.builder.send(src.at(owner), [group.rank(owner)]);
    }
    p.builder.fold(group.inputs(src.at(group.me)), dst.whole(), []);
}

pub fn halving(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    with_packed(&mut p.builder, src, |b, src| {
        let work = src.moved_to(b.scratch(src.bytes()));
        if hypercube::fits(group.size) {
            hypercube::reduce_scatter(b, group, src, work);
        } else {
            circulant::reduce_scatter(b, group, src, work);
        }
        b.copy(work.at(group.me), dst.whole());
    });
}

pub fn halving_cost(p: &Problem) -> f64 {
    p.time(Load { kept: p.foreign_bytes(), scratch: p.size(), ..allgather::doubling_load(p) })
}

/// Each block sets out from the rank after its owner, and takes in one contribution at every hop.
pub fn ring(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let previous = group.rank(group.behind(1));
    let next = group.rank(group.ahead(1));
    for position in 1..=group.size {
        let own = src.at(group.behind(position));
        let inputs = (position > 1).then_some(Input::Peer(previous)).into_iter().chain([Input::Local(own)]);
        if position == group.size {
            p.builder.fold(inputs, dst.whole(), []);
        } else {
            p.builder.fold_to(own.len, inputs, next);
        }
    }
}

pub fn by_allreduce(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let pack = Pack::copy_of(&mut p.builder, src, group.size);
    let sums = pack.blocks();
    p.run(Collective::Allreduce, group, sums.bytes(), Args::new(0, sums.whole(), sums.whole()));
    p.builder.copy(sums.at(group.me), dst.whole());
}
