//! Hierarchical alltoall and alltoallv for small blocks: one message between each two nodes.

use allhands_schedule::Collective::Alltoallv;
use allhands_schedule::{Builder, Span};

use super::split;
use crate::Group;
use crate::blocks::{Args, Blocks};
use crate::cost::{Load, Problem};
use crate::planner::Planner;

/// Only the two ends know the size of an alltoallv block, so the small ones are padded to this for the way between.
pub(crate) const PADDED_BLOCK: usize = 128;

pub fn node_split(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    p.begin_stage("alltoall@node_split", group);
    match dst {
        Blocks::Listed(_) => padded(p, group, src, dst),
        _ => bundled(&mut p.builder, group, src, dst),
    }
}

/// Small blocks travel in the bundles, and the others go straight to their rank.
fn padded(p: &mut Planner, group: Group, src: Blocks, dst: Blocks) {
    let mut slots = || Blocks::Even { whole: p.builder.scratch(group.size * PADDED_BLOCK), block: PADDED_BLOCK };
    let outgoing = slots();
    let incoming = slots();
    let small = |blocks: Blocks| -> Vec<(usize, Span)> {
        (0..group.size).map(|peer| (peer, blocks.at(peer))).filter(|(_, span)| span.len <= PADDED_BLOCK).collect()
    };
    let large = |blocks: Blocks| -> Vec<Span> {
        (0..group.size)
            .map(|peer| blocks.at(peer))
            .map(|span| if span.len > PADDED_BLOCK { span } else { Span::EMPTY })
            .collect()
    };
    for (peer, span) in small(src) {
        p.builder.copy(span, outgoing.at(peer).part(0, span.len));
    }
    bundled(&mut p.builder, group, outgoing, incoming);
    let src_large = large(src);
    let dst_large = large(dst);
    crate::basic::alltoall::pairwise(p, group, Args::new(0, Blocks::Listed(&src_large), Blocks::Listed(&dst_large)));
    for (peer, span) in small(dst) {
        p.builder.copy(incoming.at(peer).part(0, span.len), span);
    }
}

/// The bundles to and from each other node go through one local rank. The other nodes are spread over the ranks.
fn bundled(b: &mut Builder, group: Group, src: Blocks, dst: Blocks) {
    let split = split(group);
    let block = dst.at(0).len;
    let node = split.inner();
    let nodes = split.members_by_part();
    let far_nodes = || nodes.iter().enumerate().filter(|(part, _)| *part != split.me.part);
    let far_leader = |part: usize| split.ranks_of(part)[split.me.part % nodes[part].len()];
    let new_bundle =
        |b: &mut Builder, far: &[usize]| Blocks::Even { whole: b.scratch(far.len() * node.size * block), block };

    for (part, far) in far_nodes() {
        if part % node.size != node.me {
            for receiver in far.iter() {
                b.send(src.at(*receiver), [node.rank(part)]);
            }
            continue;
        }
        let bundle = new_bundle(b, far);
        for (sender, (place, receiver)) in pairs(0..node.size, far.iter().enumerate()) {
            b.fold([node.input(sender, src.at(*receiver))], bundle.at(sender * far.len() + place), []);
        }
        b.send(bundle.whole(), [far_leader(part)]);
    }
    let near = &nodes[split.me.part];
    for local in node.others() {
        b.send(src.at(near[local]), [node.rank(local)]);
    }
    for (local, sender) in near.iter().enumerate() {
        b.fold([node.input(local, src.at(group.me))], dst.at(*sender), []);
    }
    for (part, far) in far_nodes() {
        if part % node.size != node.me {
            for sender in far.iter() {
                b.recv(node.rank(part), dst.at(*sender));
            }
            continue;
        }
        let bundle = new_bundle(b, far);
        b.recv(far_leader(part), bundle.whole());
        for ((place, sender), receiver) in pairs(far.iter().enumerate(), 0..node.size) {
            match bundle.at(place * node.size + receiver) {
                block if receiver == node.me => b.copy(block, dst.at(*sender)),
                block => b.send(block, [node.rank(receiver)]),
            }
        }
    }
}

fn pairs<A: Copy, B>(
    outer: impl Iterator<Item = A>,
    inner: impl Iterator<Item = B> + Clone,
) -> impl Iterator<Item = (A, B)> {
    outer.flat_map(move |a| inner.clone().map(move |b| (a, b)))
}

pub fn node_split_cost(p: &Problem) -> f64 {
    let block = if p.collective == Alltoallv { PADDED_BLOCK } else { p.bytes / p.ranks };
    if !p.bundling_pays(block) {
        return f64::INFINITY;
    }
    let node = p.node();
    let bytes = (block * p.ranks) as f64;
    let within =
        node.time(Load { rounds: 2.0, messages: 4.0 * p.n(), sent: 2.0 * bytes, received: 2.0 * bytes, ..Load::NONE });
    let messages = 2.0 * (p.leaders().n() - 1.0) / node.n();
    let bundles = 2.0 * bytes.max(node.n() * node.n() * block as f64);
    within + p.time(Load { rounds: 1.0, messages, sent: bytes * node.n(), scratch: bundles, ..Load::NONE })
}
