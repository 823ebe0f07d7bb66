//! A large broadcast within a node, in stripes that different ranks pass on.
//!
//! Each stripe enters each socket and cache once, as in the two-step broadcast. There one leader copies the whole vector
//! a second time, into shared memory. Here the ranks of a part share that work.

use allhands_schedule::{Input, Rank};

use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;
use crate::{Group, Medium};

/// More would spread the work further, but each stripe costs the root a message to each of its neighbours.
const STRIPES: usize = 8;

/// Where one rank gets a stripe, and whom it passes it to.
#[derive(Default)]
struct Route {
    source: Option<Rank>,
    targets: Vec<Rank>,
}

pub fn bcast(p: &mut Planner, group: Group, Args { root, dst, .. }: Args) {
    p.begin_stage_of_streams("bcast@relay", group, STRIPES);
    let stripes = p.split(dst.whole(), STRIPES);
    for stripe in 0..STRIPES {
        let Route { source, targets } = Route::of(stripe, group, root);
        let span = stripes.at(stripe);
        p.builder.fold([source.map_or(Input::Local(span), Input::Peer)], span, targets);
    }
}

impl Route {
    /// At each level, the member that holds the stripe sends it to one member of each other part, which holds it there.
    fn of(stripe: usize, mut group: Group, mut holder: usize) -> Self {
        let mut route = Self::default();
        while let Some(split) = group.split() {
            let held_at = split.place(holder);
            let relay_of = |part| stripe % split.ranks_of(part).len();
            let inner_holder = if held_at.part == split.me.part { held_at.index } else { relay_of(split.me.part) };
            if group.me == holder {
                let others = (0..split.parts()).filter(|part| *part != held_at.part);
                route.targets.extend(others.map(|part| split.ranks_of(part)[relay_of(part)]));
            } else if split.me.index == inner_holder {
                route.source = Some(group.rank(holder));
            }
            group = split.inner();
            holder = inner_holder;
        }
        if group.me == holder {
            route.targets.extend(group.other_ranks());
        } else {
            route.source = Some(group.rank(holder));
        }
        route
    }
}

pub fn bcast_cost(p: &Problem) -> f64 {
    // The root sends to every other part itself, which only shared memory makes cheap.
    if p.link.medium == Medium::Network {
        return f64::INFINITY;
    }
    let stripes = STRIPES as f64;
    let stripe = Load { rounds: 1.0, relayed: p.size() / stripes, ..Load::NONE };
    let share = p.size() / stripes.min(p.parts().smallest as f64);
    let leaders = p.leaders();
    let node = p.node();
    leaders.time(Load { messages: stripes * (leaders.n() - 1.0), received: share, ..stripe })
        + node.time(Load { messages: stripes * (node.n() - 1.0), received: p.size(), ..stripe })
}
