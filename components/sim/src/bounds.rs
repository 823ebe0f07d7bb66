//! What no algorithm can go below, from what must cross the boundary of each domain.

use allhands_schedule::Collective::{self, *};

use crate::layout::sizes;

/// The lower bounds at one level.
pub(crate) struct Bounds {
    /// Where a domain passes on one message in each round.
    pub rounds: usize,
    pub messages: usize,
    /// Out of the busiest domain, and into it.
    pub bytes: [usize; 2],
}

/// For a call with root zero, equal blocks and a ring's neighbours, given the domain of each rank. There are at least two domains.
pub(crate) fn lower_bounds(collective: Collective, bytes: usize, domains: &[usize]) -> Bounds {
    let sizes = sizes(domains);
    let ranks = domains.len();
    let count = sizes.len();
    let others = sizes.len() - 1;
    let largest = |sizes: &[usize]| sizes.iter().copied().max().unwrap_or(0);
    // Each block enters every other domain, and some domain sends its share of all that.
    let spreading = [(others * ranks).div_ceil(count), sizes.iter().map(|size| ranks - size).max().unwrap_or(0)];
    let gathering = [largest(&sizes[1..]), ranks - sizes[0]];
    let blocks = |[out, into]: [usize; 2]| [out * bytes, into * bytes];
    let mirrored = |[out, into]: [usize; 2]| [into, out];
    let link = match collective {
        Allreduce | Barrier => [(2 * others * bytes).div_ceil(count); 2],
        Bcast | Fanout | Reduce | Fanin | Scan | Exscan => [bytes; 2],
        NeighborAlltoallv => [2 * bytes; 2],
        Allgather | Allgatherv => blocks(spreading),
        ReduceScatter | ReduceScatterv => blocks(mirrored(spreading)),
        Gather | Gatherv => blocks(gathering),
        Scatter | Scatterv => blocks(mirrored(gathering)),
        Alltoall | Alltoallv => blocks([sizes.iter().map(|size| size * (ranks - size)).max().unwrap_or(0); 2]),
    };
    // A rooted call or a scan needs a message for each other domain, and any other call twice that.
    let messages = if collective.is_rooted() || collective.is_scan() { others } else { 2 * others };
    let rounds = if collective == NeighborAlltoallv { 1 } else { count.next_power_of_two().ilog2() as usize };
    if bytes == 0 { Bounds { rounds: 0, messages: 0, bytes: link } } else { Bounds { rounds, messages, bytes: link } }
}
