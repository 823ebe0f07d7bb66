//! What no algorithm can go below, from what must cross the boundary of each domain and reach each rank.

use allhands_schedule::Collective::{self, *};

use crate::critical_path::LINE_BYTES;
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

/// The fewest steps in which any algorithm finishes on at least two ranks, in the model of
/// [`critical_path`](crate::critical_path). It is generous: it has no flags, and fills each line with data.
pub(crate) fn fewest_transfers(collective: Collective, bytes: usize, ranks: usize) -> usize {
    let Bounds { rounds, bytes: [_, received], .. } = lower_bounds(collective, bytes, &Vec::from_iter(0..ranks));
    match collective {
        // A step at most doubles the bytes that a rank knows, and adds at most a line. The scatters are the gathers
        // run backwards.
        Allgather | Allgatherv | Gather | Gatherv | ReduceScatter | ReduceScatterv | Scatter | Scatterv => {
            let known = std::iter::successors(Some(bytes), |known| Some(known + LINE_BYTES.min(*known)));
            rounds.max(known.take_while(|known| *known < ranks * bytes).count())
        }
        _ => rounds.max(received.div_ceil(LINE_BYTES)),
    }
}

/// The fewest bytes that the busiest of at least two ranks stores, if none can reach another's buffers. It must fill its
/// output, and put into shared memory, alone or folded with other data, each byte of its input that another rank needs.
pub(crate) fn fewest_copied(collective: Collective, bytes: usize, ranks: usize) -> usize {
    let (output, shared) = match collective {
        Allreduce | Barrier | Scan => (1, 1),
        Exscan => (1, usize::from(ranks > 2)),
        Bcast | Fanout | Reduce | Fanin => (1, 0),
        Allgather | Allgatherv => (ranks, 1),
        Gather | Gatherv => (ranks, 0),
        ReduceScatter | ReduceScatterv | Scatter | Scatterv => (1, ranks - 1),
        Alltoall | Alltoallv => (ranks, ranks - 1),
        NeighborAlltoallv => (2, 2),
    };
    (output + shared) * bytes
}
