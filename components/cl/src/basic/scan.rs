//! Scan and exscan. Each of these combines the inputs in rank order.

use allhands_schedule::{Builder, Collective, Input, Span};

use crate::Group;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let terms = if p.shape.collective == Collective::Scan { group.me + 1 } else { group.me };
    p.builder.send(src, (group.me + 1..group.size).map(|later| group.rank(later)));
    if terms > 0 {
        p.builder.fold(group.inputs(src).take(terms), dst, []);
    }
}

pub fn linear_cost(p: &Problem) -> f64 {
    let peers = p.n() - 1.0;
    let sent = p.size() * p.copies(peers);
    p.time(Load { rounds: 1.0, messages: peers, sent, received: p.size() * peers, ..Load::NONE })
}

/// An exscan is the scan of the inputs once each has moved to the next rank.
pub fn doubling(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    if p.shape.collective == Collective::Scan {
        return double_from(&mut p.builder, group, 0, src, dst);
    }
    p.builder.send(src, (group.me + 1 < group.size).then(|| group.rank(group.me + 1)));
    if group.me > 0 {
        p.builder.recv(group.rank(group.me - 1), dst);
        double_from(&mut p.builder, group, 1, dst, dst);
    }
}

/// A scan among the members from `first` on. Each round doubles the number of terms that a rank has.
fn double_from(b: &mut Builder, group: Group, first: usize, mut partial: Span, dst: Span) {
    let mut distance = 1;
    while first + distance < group.size {
        b.send(partial, (group.me + distance < group.size).then(|| group.rank(group.me + distance)));
        if group.me >= first + distance {
            b.fold([Input::Peer(group.rank(group.me - distance)), Input::Local(partial)], dst, []);
            partial = dst;
        }
        distance *= 2;
    }
    b.copy(partial, dst);
}

pub fn doubling_cost(p: &Problem) -> f64 {
    let rounds = match p.collective {
        Collective::Scan => p.depth(2),
        _ => 1.0 + Problem { ranks: p.ranks - 1, ..*p }.depth(2),
    };
    let bytes = rounds * p.size();
    p.time(Load { rounds, messages: 2.0 * rounds, sent: bytes, received: bytes, ..Load::NONE })
}

pub fn chain(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let b = &mut p.builder;
    let previous = (group.me > 0).then(|| group.rank(group.me - 1));
    let next = (group.me + 1 < group.size).then(|| group.rank(group.me + 1));
    match (previous, next) {
        _ if p.shape.collective == Collective::Scan => {
            b.fold(previous.map(Input::Peer).into_iter().chain([Input::Local(src)]), dst, next);
        }
        (None, _) => b.send(src, next),
        (Some(previous), None) => b.recv(previous, dst),
        (Some(previous), Some(next)) => {
            let prefix = if src == dst { b.scratch(dst.len) } else { dst };
            b.recv(previous, prefix);
            b.fold_to(src.len, [Input::Local(prefix), Input::Local(src)], next);
            b.copy(prefix, dst);
        }
    }
}
