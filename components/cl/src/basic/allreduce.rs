//! Allreduce, and barrier as the allreduce of a token. Every rank gets the same bits from each of these.

use allhands_schedule::{Builder, Input, Span};

use super::tree::{self, Tree};
use super::{allgather, circulant, reduce_scatter};
use crate::Group;
use crate::Medium;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn knomial(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let core = core_size(group.size, args.radix);
    within_core(&mut p.builder, group, core, src, dst, |b, mut partial| {
        let mut distance = 1;
        while distance < core {
            let width = args.radix.min(core / distance);
            let digit = group.me / distance % width;
            let partner = |other: usize| group.me - digit * distance + other % width * distance;
            b.send(partial, (1..width).map(|steps| group.rank(partner(digit + steps))));
            b.fold((0..width).map(|other| group.input(partner(other), partial)), dst, []);
            partial = dst;
            distance *= width;
        }
    });
}

pub fn knomial_cost(p: &Problem) -> f64 {
    let core = Problem { ranks: core_size(p.ranks, p.radix), ..*p };
    let rounds = core.depth(p.radix);
    let peers = tree::fan_out(&core);
    let sent = p.size() * rounds * p.copies(peers / rounds.max(1.0));
    // Each round reads the rank's vector twice, to send and to fold it. Within one chunk it is still in the cache.
    let kept = if p.bytes > p.link.streaming(p.ranks, p.bytes).chunk { p.size() * rounds } else { 0.0 };
    p.time(Load { rounds, messages: 2.0 * peers, sent, received: p.size() * peers, kept, ..Load::NONE })
        + extras_cost(p, core.ranks)
}

/// Adds each element's terms in exactly the order that [`knomial`] has at radix 2.
pub fn halving(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let core = core_size(group.size, 2);
    let element = p.element();
    within_core(&mut p.builder, group, core, src, dst, |b, mut partial| {
        let mut owned = dst;
        let mut allgather_steps = Vec::new();
        for distance in (0..core.ilog2()).map(|round| 1 << round) {
            let partner = group.me ^ distance;
            let lower = group.me & !distance;
            let keep_and_give = |span: Span| {
                let half = span.len / element / 2 * element;
                let low = span.part(0, half);
                let high = span.part(half, span.len - half);
                if group.me == lower { (low, high) } else { (high, low) }
            };
            let (kept, given) = keep_and_give(partial);
            let (sum, missing) = keep_and_give(owned);
            b.send(given, [group.rank(partner)]);
            b.fold([group.input(lower, kept), group.input(lower + distance, kept)], sum, []);
            allgather_steps.push((group.rank(partner), sum, missing));
            partial = sum;
            owned = sum;
        }
        for (partner, known, missing) in allgather_steps.into_iter().rev() {
            b.send(known, [partner]);
            b.recv(partner, missing);
        }
    });
}

pub fn halving_cost(p: &Problem) -> f64 {
    let core = Problem { ranks: core_size(p.ranks, 2), ..*p };
    scatter_reduce_allgather_cost(&core) + extras_cost(p, core.ranks)
}

/// The largest group that recursive exchange fits: a power of the radix times one last digit.
fn core_size(ranks: usize, radix: usize) -> usize {
    ranks - ranks % radix.pow(ranks.ilog(radix))
}

/// Without ranks past the core, [`knomial`] keeps rank order, and so does [`halving`].
pub fn is_all_core(p: &Problem) -> bool {
    core_size(p.ranks, p.radix) == p.ranks
}

/// Ranks past the core hand their vector to a partner in it, and get the result back.
fn within_core(b: &mut Builder, group: Group, core: usize, src: Span, dst: Span, run: impl FnOnce(&mut Builder, Span)) {
    if group.size == 1 {
        b.copy(src, dst);
    } else if group.me >= core {
        b.send(src, [group.rank(group.me - core)]);
        b.recv(group.rank(group.me - core), dst);
    } else if group.me + core < group.size {
        let extra = group.rank(group.me + core);
        b.fold([Input::Local(src), Input::Peer(extra)], dst, []);
        run(b, dst);
        b.send(dst, [extra]);
    } else {
        run(b, src);
    }
}

fn extras_cost(p: &Problem, core: usize) -> f64 {
    let one_way = Load { rounds: 1.0, messages: 1.0, sent: p.size(), ..Load::NONE };
    if core < p.ranks { 2.0 * p.time(one_way) } else { 0.0 }
}

pub fn tree(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let tree = Tree::knomial(group, 0, args.radix);
    tree.reduce(&mut p.builder, src, dst);
    tree.bcast(&mut p.builder, dst);
}

pub fn tree_cost(p: &Problem) -> f64 {
    // The leaves' copies overlap the root's work only if they have cores of their own.
    let shares_cores = p.link.medium == Medium::Shared && p.link.oversubscription > 1.0;
    let leaves = if shares_cores { p.time(Load { sent: p.size(), received: p.size(), ..Load::NONE }) } else { 0.0 };
    super::reduce::knomial_cost(p) + super::bcast::knomial_cost(p) + leaves
}

pub fn linear(p: &mut Planner, group: Group, args: Args) {
    let src = p.split(args.src.whole(), group.size);
    let dst = p.split(args.dst.whole(), group.size);
    for owner in group.others() {
        p.builder.send(src.at(owner), [group.rank(owner)]);
    }
    p.builder.fold(group.inputs(src.at(group.me)), dst.at(group.me), group.other_ranks());
    for owner in group.others() {
        p.builder.recv(group.rank(owner), dst.at(owner));
    }
}

pub fn linear_cost(p: &Problem) -> f64 {
    reduce_scatter::linear_cost(p) + allgather::linear_cost(p)
}

pub fn scatter_reduce_allgather(p: &mut Planner, group: Group, args: Args) {
    let src = p.split(args.src.whole(), group.size);
    let dst = p.split(args.dst.whole(), group.size);
    circulant::reduce_scatter(&mut p.builder, group, src, dst);
    circulant::allgather(&mut p.builder, group, dst);
}

pub fn scatter_reduce_allgather_cost(p: &Problem) -> f64 {
    p.time(Load { kept: p.foreign_bytes(), ..circulant::load(p) }) + p.time(circulant::load(p))
}

pub fn ring(p: &mut Planner, group: Group, args: Args) {
    let src = p.split(args.src.whole(), group.size);
    let dst = p.split(args.dst.whole(), group.size);
    reduce_scatter::ring(p, group, Args::new(0, src, dst.at(group.me)));
    allgather::ring(p, group, Args::new(0, dst.at(group.me), dst));
}

pub fn ring_cost(p: &Problem) -> f64 {
    2.0 * allgather::ring_cost(p)
}
