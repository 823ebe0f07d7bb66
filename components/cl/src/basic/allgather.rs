//! Allgather and allgatherv.

use allhands_schedule::Input;

use super::{circulant, hypercube};
use crate::Group;
use crate::blocks::{Args, Blocks, Pack};
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    p.builder.fold([Input::Local(src.whole())], dst.at(group.me), group.other_ranks());
    for owner in group.others() {
        p.builder.recv(group.rank(owner), dst.at(owner));
    }
}

pub fn linear_cost(p: &Problem) -> f64 {
    let peers = p.n() - 1.0;
    let block = p.size() / p.n();
    p.time(Load {
        rounds: 1.0,
        messages: 2.0 * peers,
        sent: block * p.copies(peers),
        received: block * peers,
        ..Load::NONE
    })
}

pub fn doubling(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let b = &mut p.builder;
    let pack = matches!(dst, Blocks::Listed(_)).then(|| Pack::new(b, (0..group.size).map(|owner| dst.at(owner).len)));
    let packed = pack.as_ref().map_or(dst, Pack::blocks);
    b.copy(src.whole(), packed.at(group.me));
    if hypercube::fits(group.size) {
        hypercube::allgather(b, group, packed);
    } else {
        circulant::allgather(b, group, packed);
    }
    if pack.is_some() {
        for owner in 0..group.size {
            b.copy(packed.at(owner), dst.at(owner));
        }
    }
}

pub fn doubling_cost(p: &Problem) -> f64 {
    p.time(Load { scratch: if p.collective.is_uneven() { p.size() } else { 0.0 }, ..doubling_load(p) })
}

/// Recursive halving has the same.
pub(super) fn doubling_load(p: &Problem) -> Load {
    if hypercube::fits(p.ranks) { hypercube::load(p) } else { circulant::load(p) }
}

pub fn ring(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let previous = group.rank(group.behind(1));
    let next = group.rank(group.ahead(1));
    for hops in 0..group.size {
        let input = if hops == 0 { Input::Local(src.whole()) } else { Input::Peer(previous) };
        p.builder.fold([input], dst.at(group.behind(hops)), (hops + 1 < group.size).then_some(next));
    }
}

pub fn ring_cost(p: &Problem) -> f64 {
    let hops = p.n() - 1.0;
    let bytes = p.foreign_bytes();
    p.time(Load { rounds: hops, messages: 2.0 * hops, sent: bytes, received: bytes, ..Load::NONE })
}
