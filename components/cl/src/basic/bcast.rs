//! Broadcast, and fanout as the broadcast of a token.

use allhands_schedule::Input;

pub use super::tree::chain_cost;
use super::tree::{self, Tree};
use crate::Group;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn knomial(p: &mut Planner, group: Group, args: Args) {
    Tree::knomial(group, args.root, args.radix).bcast(&mut p.builder, args.dst.whole());
}

pub fn knomial_cost(p: &Problem) -> f64 {
    let received = tree::relayed_bytes(p);
    p.crossing_together().time(Load { sent: p.size() * p.copies(tree::fan_out(p)), received, ..tree::knomial_load(p) })
}

pub fn chain(p: &mut Planner, group: Group, args: Args) {
    Tree::chain(group, args.root).bcast(&mut p.builder, args.dst.whole());
}

/// The root keeps no block, so no rank sends or receives more than the vector once.
pub fn scatter_allgather(p: &mut Planner, group: Group, Args { root, dst, .. }: Args) {
    let blocks = p.split(dst.whole(), (group.size - 1).max(1));
    for (block, owner) in (1..group.size).map(|steps| (blocks.at(steps - 1), (root + steps) % group.size)) {
        if group.me == root {
            p.builder.send(block, [group.rank(owner)]);
        } else if group.me == owner {
            let rest = group.others().filter(|member| *member != root).map(|member| group.rank(member));
            p.builder.fold([Input::Peer(group.rank(root))], block, rest);
        } else {
            p.builder.recv(group.rank(owner), block);
        }
    }
}

pub fn scatter_allgather_cost(p: &Problem) -> f64 {
    let bytes = p.size();
    let relayed = p.size() / p.n();
    let load = Load { rounds: 2.0, relayed, messages: 2.0 * p.n(), sent: bytes, received: bytes, ..Load::NONE };
    p.crossing_together().time(load)
}
