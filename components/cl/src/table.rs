//! Every algorithm. Adding one means a function, its cost, and a row here.

use allhands_schedule::Collective::{self, *};

use crate::Group;
use crate::basic::{allgather, allreduce, alltoall, bcast, gather, reduce, reduce_scatter, scatter};
use crate::cost::Problem;
use crate::hier;
use crate::planner::{Args, Planner};

/// A collective layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Flat algorithms, which treat all ranks alike.
    Basic,
    /// Algorithms that follow the machine's levels.
    Hier,
}

impl Layer {
    /// The name used in settings.
    pub const fn name(self) -> &'static str {
        ["basic", "hier"][self as usize]
    }

    /// Its score where no rule gives another.
    pub const fn default_score(self) -> u32 {
        [10, 50][self as usize]
    }
}

/// How an algorithm brackets a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Folding {
    Any,
    /// One fold takes in every contribution.
    Once,
    /// At radix 2, the binary tree that depends only on the team's size.
    Canonical,
}

/// One way to run some collectives.
#[derive(Debug)]
pub struct Algorithm {
    /// What `*_TUNE` settings and traces call it.
    pub name: &'static str,
    /// One line on how it works.
    pub about: &'static str,
    /// Its layer.
    pub layer: Layer,
    /// The collectives that it serves.
    pub collectives: &'static [Collective],
    pub(crate) has_radix: bool,
    pub(crate) folding: Folding,
    pub(crate) build: fn(&mut Planner, Group, Args),
    pub(crate) cost: fn(&Problem) -> f64,
}

/// The algorithms that serve a collective.
pub fn algorithms_for(collective: Collective) -> impl Iterator<Item = &'static Algorithm> {
    ALGORITHMS.iter().filter(move |algorithm| algorithm.collectives.contains(&collective))
}

const fn basic(
    collectives: &'static [Collective],
    name: &'static str,
    build: fn(&mut Planner, Group, Args),
    cost: fn(&Problem) -> f64,
    about: &'static str,
) -> Algorithm {
    Algorithm { name, about, layer: Layer::Basic, collectives, has_radix: false, folding: Folding::Any, build, cost }
}

const fn hier(
    collectives: &'static [Collective],
    name: &'static str,
    build: fn(&mut Planner, Group, Args),
    cost: fn(&Problem) -> f64,
    about: &'static str,
) -> Algorithm {
    Algorithm { layer: Layer::Hier, ..basic(collectives, name, build, cost, about) }
}

impl Algorithm {
    const fn with_radix(self) -> Self {
        Self { has_radix: true, ..self }
    }

    const fn folding(self, folding: Folding) -> Self {
        Self { folding, ..self }
    }
}

const ALLGATHERS: &[Collective] = &[Allgather, Allgatherv];
const REDUCE_SCATTERS: &[Collective] = &[ReduceScatter, ReduceScatterv];

/// Every algorithm. Among equally fast ones, the earlier is chosen.
#[rustfmt::skip]
pub static ALGORITHMS: &[Algorithm] = &[
    basic(&[Allreduce, Barrier], "knomial", allreduce::knomial, allreduce::knomial_cost,
        "recursive exchange of whole vectors").with_radix().folding(Folding::Canonical),
    basic(&[Allreduce, Barrier], "tree", allreduce::tree, allreduce::tree_cost,
        "up a k-nomial tree and down again").with_radix(),
    basic(&[Allreduce], "linear", allreduce::linear, allreduce::linear_cost,
        "each rank reduces one block from all, and sends it to all").folding(Folding::Once),
    basic(&[Allreduce], "sra_knomial", allreduce::scatter_reduce_allgather, allreduce::scatter_reduce_allgather_cost,
        "reduce-scatter and allgather in logarithmic rounds"),
    basic(&[Allreduce], "halving", allreduce::halving, allreduce::halving_cost,
        "recursive halving and doubling, in the reproducible order").folding(Folding::Canonical),
    basic(&[Allreduce], "ring", allreduce::ring, allreduce::ring_cost,
        "reduce-scatter and allgather round a ring"),

    basic(&[Bcast, Fanout], "knomial", bcast::knomial, bcast::knomial_cost,
        "streamed down a k-nomial tree").with_radix(),
    basic(&[Bcast], "sag_knomial", bcast::scatter_allgather, bcast::scatter_allgather_cost,
        "the root deals out blocks, and each rank passes its block to the rest"),
    basic(&[Bcast], "chain", bcast::chain, bcast::chain_cost,
        "streamed along a chain"),

    basic(&[Reduce, Fanin], "knomial", reduce::knomial, reduce::knomial_cost,
        "streamed up a k-nomial tree").with_radix(),
    basic(&[Reduce], "srg", reduce::scatter_reduce_gather, reduce::scatter_reduce_gather_cost,
        "each rank reduces one block for the root").folding(Folding::Once),
    basic(&[Reduce], "chain", reduce::chain, reduce::chain_cost,
        "streamed along a chain"),
    basic(&[Reduce], "allreduce", reduce::by_allreduce, reduce::by_allreduce_cost,
        "an allreduce, for the reproducible order").folding(Folding::Canonical),

    basic(ALLGATHERS, "linear", allgather::linear, allgather::linear_cost,
        "each rank sends its block to all"),
    basic(ALLGATHERS, "knomial", allgather::doubling, allgather::doubling_cost,
        "recursive doubling, at any team size"),
    basic(ALLGATHERS, "ring", allgather::ring, allgather::ring_cost,
        "blocks travel round a ring"),

    basic(REDUCE_SCATTERS, "linear", reduce_scatter::linear, reduce_scatter::linear_cost,
        "each rank reduces its block from all").folding(Folding::Once),
    basic(REDUCE_SCATTERS, "knomial", reduce_scatter::halving, reduce_scatter::halving_cost,
        "recursive halving, at any team size"),
    basic(REDUCE_SCATTERS, "ring", reduce_scatter::ring, reduce_scatter::ring_cost,
        "partial results travel round a ring"),
    basic(REDUCE_SCATTERS, "allreduce", reduce_scatter::by_allreduce, reduce::by_allreduce_cost,
        "an allreduce, for the reproducible order").folding(Folding::Canonical),

    basic(&[Alltoall, Alltoallv], "pairwise", alltoall::pairwise, alltoall::pairwise_cost,
        "each block goes straight to its rank"),
    basic(&[Alltoall], "bruck", alltoall::bruck, alltoall::bruck_cost,
        "bundles of blocks in logarithmic rounds"),

    basic(&[Gather, Gatherv], "linear", gather::linear, gather::linear_cost,
        "each block goes straight to the root"),
    basic(&[Gather], "knomial", gather::knomial, gather::knomial_cost,
        "bundles go up a k-nomial tree").with_radix(),
    basic(&[Scatter, Scatterv], "linear", scatter::linear, gather::linear_cost,
        "each block comes straight from the root"),
    basic(&[Scatter], "knomial", scatter::knomial, gather::knomial_cost,
        "bundles go down a k-nomial tree").with_radix(),

    hier(&[Allreduce, Barrier], "rab", hier::allreduce::rab, hier::allreduce::rab_cost,
        "node reduce, leaders' allreduce, node broadcast"),
    hier(&[Allreduce], "split_rail", hier::allreduce::split_rail, hier::allreduce::split_rail_cost,
        "node reduce-scatter, an allreduce for each local rank, node allgather"),
    hier(&[Bcast, Fanout], "2step", hier::rooted::bcast, hier::rooted::two_step_cost,
        "leaders' broadcast, node broadcast"),
    hier(&[Reduce, Fanin], "2step", hier::rooted::reduce, hier::rooted::two_step_cost,
        "node reduce, leaders' reduce"),
    hier(&[Gather], "2step", hier::rooted::gather, hier::rooted::bundled_cost,
        "node gather, then one bundle from each leader"),
    hier(&[Scatter], "2step", hier::rooted::scatter, hier::rooted::bundled_cost,
        "one bundle to each leader, then node scatter"),
    hier(ALLGATHERS, "gab", hier::allgather::gab, hier::allgather::gab_cost,
        "node gather, leaders' allgather, node broadcast"),
    hier(ALLGATHERS, "relay", hier::allgather::relay, hier::allgather::relay_cost,
        "each block goes to one rank of each node, which passes it on"),
    hier(REDUCE_SCATTERS, "rrs", hier::reduce_scatter::rrs, hier::reduce_scatter::rrs_cost,
        "node reduce, leaders' reduce-scatter, node scatter"),
    hier(REDUCE_SCATTERS, "relay", hier::reduce_scatter::relay, hier::allgather::relay_cost,
        "one rank of each node reduces the node's share of a block for its owner"),
    hier(&[Alltoall, Alltoallv], "node_split", hier::alltoall::node_split, hier::alltoall::node_split_cost,
        "small blocks cross between two nodes in one bundle"),
];
