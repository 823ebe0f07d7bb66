//! Alltoall and alltoallv.

use allhands_schedule::SendWindow;

use crate::Group;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;

/// Blocks above this size go to a few peers at a time, so that neither the caches nor a network's queues overflow.
const LARGE_BLOCK: usize = 8 << 10;
const PEERS_AT_A_TIME: usize = 8;

/// Two ranks send to each other in the same round. In place each needs the other's send to go on, so with any other
/// order a limit on the sends would deadlock.
pub fn pairwise(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let peers =
        (0..group.size).map(|round| (round + group.size - group.me) % group.size).filter(|peer| *peer != group.me);
    let mut window = SendWindow::new(PEERS_AT_A_TIME);
    for peer in peers.clone() {
        p.with_member(group, peer, |b| match src.at(peer) {
            block if block.len > LARGE_BLOCK => b.send_in_window(block, group.rank(peer), &mut window),
            block => b.send(block, [group.rank(peer)]),
        });
    }
    p.builder.copy(src.at(group.me), dst.at(group.me));
    for peer in peers {
        p.with_member(group, peer, |b| b.recv(group.rank(peer), dst.at(peer)));
    }
}

pub fn pairwise_cost(p: &Problem) -> f64 {
    let bytes = p.foreign_bytes();
    p.time(Load { rounds: 1.0, messages: 2.0 * (p.n() - 1.0), sent: bytes, received: bytes, ..Load::NONE })
}

/// A block that has `d` places to go makes one hop for each bit of `d`.
pub fn bruck(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let b = &mut p.builder;
    let block = dst.at(0).len;
    let mut held: Vec<_> = (0..group.size).map(|distance| src.at(group.ahead(distance))).collect();
    for hop in (0..usize::BITS).map(|bit| 1 << bit).take_while(|hop| *hop < group.size) {
        let moving: Vec<_> = (0..group.size).filter(|distance| distance & hop != 0).collect();
        let outgoing = b.scratch(moving.len() * block);
        let incoming = b.scratch(moving.len() * block);
        for (place, distance) in moving.into_iter().enumerate() {
            b.copy(held[distance], outgoing.part(place * block, block));
            held[distance] = incoming.part(place * block, block);
        }
        b.send(outgoing, [group.rank(group.ahead(hop))]);
        b.recv(group.rank(group.behind(hop)), incoming);
    }
    for (distance, span) in held.into_iter().enumerate() {
        b.copy(span, dst.at(group.behind(distance)));
    }
}

pub fn bruck_cost(p: &Problem) -> f64 {
    /// Microseconds to copy one small block into a bundle.
    const PACKING: f64 = 0.02;
    let rounds = p.depth(2);
    let bytes = p.depth(2) * p.size() / 2.0;
    let load =
        Load { rounds, messages: 2.0 * rounds, sent: bytes, received: bytes, scratch: 2.0 * bytes, ..Load::NONE };
    p.time(load) + PACKING * p.n() * (rounds / 2.0 + 1.0)
}
