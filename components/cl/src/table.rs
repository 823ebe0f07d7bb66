//! Every algorithm. Adding one means a function, its cost, an id, and a row here.

use allhands_schedule::Collective::{self, *};
use allhands_settings::AlgorithmId::{self, *};

use crate::Group;
use crate::basic::{
    allgather, allreduce, alltoall, bcast, gather, neighbor, reduce, reduce_scatter, scan, scatter, tree,
};
use crate::blocks::Args;
use crate::cost::Problem;
use crate::hier;
use crate::planner::Planner;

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

/// The order in which an algorithm combines the contributions to a reduction.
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
    pub id: AlgorithmId,
    /// One line on how it works.
    pub about: &'static str,
    /// Its layer.
    pub layer: Layer,
    /// The collectives that it serves.
    pub collectives: &'static [Collective],
    pub(crate) has_radix: bool,
    pub(crate) folding: Folding,
    /// Whether it combines the contributions in rank order, as an operation that does not commute needs.
    pub(crate) keeps_order: fn(&Problem) -> bool,
    /// Whether it streams data along a path, so that each hop adds the time of one chunk.
    pub(crate) relays: bool,
    pub(crate) build: fn(&mut Planner, Group, Args),
    pub(crate) cost: fn(&Problem) -> f64,
}

/// No two algorithms of a layer serve one collective under one id, so this is their identity.
impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.layer == other.layer && self.collectives == other.collectives
    }
}

/// The algorithms that serve a collective.
pub fn algorithms_for(collective: Collective) -> impl Iterator<Item = &'static Algorithm> {
    ALGORITHMS.iter().filter(move |algorithm| algorithm.collectives.contains(&collective))
}

const fn basic(
    collectives: &'static [Collective],
    id: AlgorithmId,
    build: fn(&mut Planner, Group, Args),
    cost: fn(&Problem) -> f64,
    about: &'static str,
) -> Algorithm {
    Algorithm {
        id,
        about,
        layer: Layer::Basic,
        collectives,
        has_radix: false,
        folding: Folding::Any,
        keeps_order: |_| false,
        relays: false,
        build,
        cost,
    }
}

const fn hier(
    collectives: &'static [Collective],
    id: AlgorithmId,
    build: fn(&mut Planner, Group, Args),
    cost: fn(&Problem) -> f64,
    about: &'static str,
) -> Algorithm {
    Algorithm { layer: Layer::Hier, ..basic(collectives, id, build, cost, about) }
}

impl Algorithm {
    const fn with_radix(self) -> Self {
        Self { has_radix: true, ..self }
    }

    const fn relaying(self) -> Self {
        Self { relays: true, ..self }
    }

    const fn folding(self, folding: Folding) -> Self {
        Self { folding, ..self }
    }

    const fn in_order_if(self, keeps_order: fn(&Problem) -> bool) -> Self {
        Self { keeps_order, ..self }
    }

    /// A hierarchical one also needs parts that follow each other.
    const fn in_order(self) -> Self {
        match self.layer {
            Layer::Basic => self.in_order_if(|_| true),
            Layer::Hier => self.in_order_if(|p| p.parts().are_consecutive),
        }
    }
}

const ALLGATHERS: &[Collective] = &[Allgather, Allgatherv];
const SCANS: &[Collective] = &[Scan, Exscan];
const REDUCE_SCATTERS: &[Collective] = &[ReduceScatter, ReduceScatterv];

/// Every algorithm. Among equally fast ones, the earlier is chosen.
#[rustfmt::skip]
pub static ALGORITHMS: &[Algorithm] = &[
    basic(&[Allreduce, Barrier], Knomial, allreduce::knomial, allreduce::knomial_cost,
        "recursive exchange of whole vectors").with_radix().folding(Folding::Canonical).in_order_if(allreduce::is_all_core),
    basic(&[Allreduce, Barrier], Tree, allreduce::tree, allreduce::tree_cost,
        "up a k-nomial tree and down again").with_radix().relaying().in_order(),
    basic(&[Allreduce], Linear, allreduce::linear, allreduce::linear_cost,
        "each rank reduces one block from all, and sends it to all").folding(Folding::Once).in_order(),
    basic(&[Allreduce], SraKnomial, allreduce::scatter_reduce_allgather, allreduce::scatter_reduce_allgather_cost,
        "reduce-scatter and allgather in logarithmic rounds"),
    basic(&[Allreduce], Halving, allreduce::halving, allreduce::halving_cost,
        "recursive halving and doubling, in the reproducible order").folding(Folding::Canonical).in_order_if(allreduce::is_all_core),
    basic(&[Allreduce], Ring, allreduce::ring, allreduce::ring_cost,
        "reduce-scatter and allgather round a ring"),

    basic(&[Bcast, Fanout], Knomial, bcast::knomial, bcast::knomial_cost,
        "streamed down a k-nomial tree").with_radix().relaying(),
    basic(&[Bcast], SagKnomial, bcast::scatter_allgather, bcast::scatter_allgather_cost,
        "the root deals out blocks, and each rank passes its block to the rest").relaying(),
    basic(&[Bcast], Chain, bcast::chain, bcast::chain_cost,
        "streamed along a chain").relaying(),

    basic(&[Reduce, Fanin], Knomial, reduce::knomial, reduce::knomial_cost,
        "streamed up a k-nomial tree").with_radix().relaying().in_order(),
    basic(&[Reduce], Srg, reduce::scatter_reduce_gather, reduce::scatter_reduce_gather_cost,
        "each rank reduces one block for the root").folding(Folding::Once).in_order(),
    basic(&[Reduce], Chain, reduce::chain, reduce::chain_cost,
        "streamed along a chain").relaying().in_order(),
    basic(&[Reduce], ViaAllreduce, reduce::by_allreduce, reduce::by_allreduce_cost,
        "an allreduce, for the reproducible order").folding(Folding::Canonical).in_order(),

    basic(ALLGATHERS, Linear, allgather::linear, allgather::linear_cost,
        "each rank sends its block to all"),
    basic(ALLGATHERS, Knomial, allgather::doubling, allgather::doubling_cost,
        "recursive doubling, at any team size"),
    basic(ALLGATHERS, Ring, allgather::ring, allgather::ring_cost,
        "blocks travel round a ring"),

    basic(REDUCE_SCATTERS, Linear, reduce_scatter::linear, reduce_scatter::linear_cost,
        "each rank reduces its block from all").folding(Folding::Once).in_order(),
    basic(REDUCE_SCATTERS, Knomial, reduce_scatter::halving, reduce_scatter::halving_cost,
        "recursive halving, at any team size"),
    basic(REDUCE_SCATTERS, Ring, reduce_scatter::ring, reduce_scatter::ring_cost,
        "partial results travel round a ring"),
    basic(REDUCE_SCATTERS, ViaAllreduce, reduce_scatter::by_allreduce, reduce::by_allreduce_cost,
        "an allreduce, for the reproducible order").folding(Folding::Canonical).in_order(),

    basic(&[Alltoall, Alltoallv], Pairwise, alltoall::pairwise, alltoall::pairwise_cost,
        "each block goes straight to its rank"),
    basic(&[Alltoall], Bruck, alltoall::bruck, alltoall::bruck_cost,
        "bundles of blocks in logarithmic rounds"),

    basic(&[Gather, Gatherv], Linear, gather::linear, gather::linear_cost,
        "each block goes straight to the root"),
    basic(&[Gather], Knomial, gather::knomial, gather::knomial_cost,
        "bundles go up a k-nomial tree").with_radix(),
    basic(&[Scatter, Scatterv], Linear, scatter::linear, gather::linear_cost,
        "each block comes straight from the root"),
    basic(&[Scatter], Knomial, scatter::knomial, gather::knomial_cost,
        "bundles go down a k-nomial tree").with_radix(),

    basic(SCANS, Linear, scan::linear, scan::linear_cost,
        "each rank sends its vector to all later ones").folding(Folding::Once).in_order(),
    basic(SCANS, Knomial, scan::doubling, scan::doubling_cost,
        "recursive doubling, at any team size").folding(Folding::Canonical).in_order(),
    basic(SCANS, Chain, scan::chain, tree::chain_cost,
        "streamed along a chain").relaying().in_order(),
    basic(&[NeighborAlltoallv], Linear, neighbor::linear, neighbor::linear_cost,
        "each block goes straight to its neighbour"),

    hier(&[Allreduce, Barrier], Rab, hier::allreduce::rab, hier::allreduce::rab_cost,
        "node reduce, leaders' allreduce, node broadcast").in_order(),
    hier(&[Allreduce], SplitRail, hier::allreduce::split_rail, hier::allreduce::split_rail_cost,
        "node reduce-scatter, an allreduce for each local rank, node allgather").in_order(),
    hier(&[Allreduce, Barrier], ByLevel, hier::by_level::allreduce, hier::by_level::allreduce_cost,
        "an allreduce within each part of a node, then across the parts").in_order(),
    hier(&[Bcast, Fanout], TwoStep, hier::rooted::bcast, hier::rooted::two_step_cost,
        "leaders' broadcast, node broadcast"),
    hier(&[Bcast], Relay, hier::striped::bcast, hier::striped::bcast_cost,
        "each stripe goes to one rank of each part of a node, which passes it on"),
    hier(&[Reduce, Fanin], TwoStep, hier::rooted::reduce, hier::rooted::two_step_cost,
        "node reduce, leaders' reduce").in_order(),
    hier(&[Gather], TwoStep, hier::rooted::gather, hier::rooted::bundled_cost,
        "node gather, then one bundle from each leader"),
    hier(&[Scatter], TwoStep, hier::rooted::scatter, hier::rooted::bundled_cost,
        "one bundle to each leader, then node scatter"),
    hier(ALLGATHERS, Gab, hier::allgather::gab, hier::allgather::gab_cost,
        "node gather, leaders' allgather, node broadcast"),
    hier(ALLGATHERS, Relay, hier::allgather::relay, hier::allgather::relay_cost,
        "each block goes to one rank of each node, which passes it on"),
    hier(&[Allgather], ByLevel, hier::by_level::allgather, hier::by_level::allgather_cost,
        "an allgather within each part of a node, then across the parts"),
    hier(REDUCE_SCATTERS, Rrs, hier::reduce_scatter::rrs, hier::reduce_scatter::rrs_cost,
        "node reduce, leaders' reduce-scatter, node scatter").in_order(),
    hier(REDUCE_SCATTERS, Relay, hier::reduce_scatter::relay, hier::allgather::relay_cost,
        "one rank of each node reduces the node's share of a block for its owner"),
    hier(&[ReduceScatter], ByLevel, hier::by_level::reduce_scatter, hier::by_level::reduce_scatter_cost,
        "a reduce-scatter across the parts of a node, then within each"),
    hier(&[Alltoall, Alltoallv], NodeSplit, hier::alltoall::node_split, hier::alltoall::node_split_cost,
        "small blocks cross between two nodes in one bundle"),
];
