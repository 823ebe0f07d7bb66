//! Two-step forms of the rooted collectives. The root leads its own node.

use allhands_schedule::Collective::{Bcast, Gather, Gatherv, Reduce, Scatter, Scatterv};

use super::by_node::ByNode;
use super::split;
use crate::Group;
use crate::blocks::{Args, Blocks};
use crate::cost::Problem;
use crate::planner::Planner;

pub fn bcast(p: &mut Planner, group: Group, args: Args) {
    let buffer = args.dst.whole();
    let split = split(group);
    let root = split.place(args.root);
    if let Some(leaders) = split.leaders(root) {
        p.run(Bcast, leaders, buffer.len, Args::new(root.part, buffer, buffer));
    }
    p.run(Bcast, split.inner(), buffer.len, Args::new(split.leader(root), buffer, buffer));
}

pub fn reduce(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let split = split(group);
    let root = split.place(args.root);
    let node = split.inner();
    let leaders = split.leaders(root);
    let partial = match leaders {
        _ if node.size == 1 => src,
        Some(_) if group.me != args.root => p.builder.scratch(src.len),
        _ => dst,
    };
    p.run(Reduce, node, src.len, Args::new(split.leader(root), src, partial));
    if let Some(leaders) = leaders {
        p.run(Reduce, leaders, src.len, Args::new(root.part, partial, dst));
    }
}

pub fn two_step_cost(p: &Problem) -> f64 {
    p.pipelined(|bytes| [p.node().best(p.collective, bytes), p.leaders().best(p.collective, bytes)])
}

pub fn gather(p: &mut Planner, group: Group, Args { root, src, dst, .. }: Args) {
    let split = split(group);
    let block = src.whole().len;
    let place = split.place(root);
    let node = split.inner();
    let everything = (group.me == root).then(|| ByNode::new(&mut p.builder, split, |_| block));
    let bundle = node_bundle(p, group, root, everything.as_ref(), block);
    p.run(Gather, node, block * node.size, Args::new(split.leader(place), src, bundle));
    if let Some(leaders) = split.leaders(place) {
        let bundles = everything.as_ref().map_or(Blocks::NONE, ByNode::bundles);
        p.run(Gatherv, leaders, 0, Args::new(place.part, bundle.whole(), bundles));
    }
    if let Some(everything) = everything {
        for member in 0..group.size {
            p.builder.copy(everything.block(member), dst.at(member));
        }
    }
}

pub fn scatter(p: &mut Planner, group: Group, Args { root, src, dst, .. }: Args) {
    let split = split(group);
    let block = dst.whole().len;
    let place = split.place(root);
    let node = split.inner();
    let everything = (group.me == root).then(|| ByNode::copy_of(p, group, src));
    let bundle = node_bundle(p, group, root, everything.as_ref(), block);
    if let Some(leaders) = split.leaders(place) {
        let bundles = everything.as_ref().map_or(Blocks::NONE, ByNode::bundles);
        p.run(Scatterv, leaders, 0, Args::new(place.part, bundles, bundle.whole()));
    }
    // In place, the root's own block stays in an input that may be read-only.
    let stays = group.me == root && src.at(root) == dst.whole();
    let own = if stays { bundle.at(node.me) } else { dst.whole() };
    p.run(Scatter, node, block * node.size, Args::new(split.leader(place), bundle, own));
}

/// Where a leader keeps the blocks of its node.
fn node_bundle(
    p: &mut Planner,
    group: Group,
    root: usize,
    everything: Option<&ByNode>,
    block: usize,
) -> Blocks<'static> {
    let split = split(group);
    match (everything, split.leaders(split.place(root))) {
        (Some(everything), _) => Blocks::Even { whole: everything.bundles().at(split.me.part), block },
        (None, Some(_)) => Blocks::Even { whole: p.builder.scratch(block * split.inner().size), block },
        (None, None) => Blocks::NONE,
    }
}

pub fn bundled_cost(p: &Problem) -> f64 {
    if !p.bundling_pays(p.bytes / p.ranks) {
        return f64::INFINITY;
    }
    let within = p.node().best(Gather, p.bytes / p.parts().count);
    within + p.leaders().best(Gatherv, p.bytes) + p.scratch_penalty(p.bytes)
}
