//! Plans for a launcher that reaches the buffers of all ranks, as a GPU's kernel does. No rank sends anything, and every
//! byte is read once and written once.

use allhands_schedule::Collective::{self, *};
use smallvec::{SmallVec, smallvec};

/// One of the blocks that [`Call::blocks`](crate::Call::blocks) lists for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct BlockId {
    pub member: usize,
    pub number: usize,
}

/// It folds its inputs in their order, and writes the result to each output. Where nothing is reduced, two inputs are
/// swapped: each goes to the output at its place. All its blocks are equally long.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct FusedStep {
    pub inputs: SmallVec<[BlockId; 4]>,
    pub outputs: SmallVec<[BlockId; 4]>,
}

/// The steps of a collective, which may run in any order. Scans, neighbour exchanges and calls without data have none.
///
/// `is_in_place` says whether an input of an alltoall is also the output of that number.
pub fn plan_fused(
    collective: Collective,
    root: usize,
    ranks: usize,
    is_in_place: impl Fn(BlockId) -> bool,
) -> Vec<FusedStep> {
    let block = |member, number| BlockId { member, number };
    let one = |member, number| smallvec![block(member, number)];
    let everyones = |number| (0..ranks).map(|member| block(member, number)).collect();
    let step = |inputs, outputs| FusedStep { inputs, outputs };
    let members = 0..ranks;
    match collective {
        Allreduce => vec![step(everyones(0), everyones(0))],
        Reduce => vec![step(everyones(0), one(root, 0))],
        Bcast => vec![step(one(root, 0), everyones(0))],
        Allgather | Allgatherv => members.map(|member| step(one(member, 0), everyones(member))).collect(),
        Gather | Gatherv => members.map(|member| step(one(member, 0), one(root, member))).collect(),
        Scatter | Scatterv => members.map(|member| step(one(root, member), one(member, 0))).collect(),
        ReduceScatter | ReduceScatterv => members.map(|member| step(everyones(member), one(member, 0))).collect(),
        Alltoall | Alltoallv => {
            let pairs = members.flat_map(|from| (0..ranks).map(move |to| (from, to)));
            let step_for = |(from, to)| {
                let (there, back) = (block(from, to), block(to, from));
                // Each direction would overwrite the other's input.
                let is_swap = from != to && (is_in_place(there) || is_in_place(back));
                match is_swap {
                    true => (from > to).then(|| step(smallvec![there, back], smallvec![back, there])),
                    false => Some(step(smallvec![there], smallvec![back])),
                }
            };
            pairs.filter_map(step_for).collect()
        }
        Barrier | Fanin | Fanout | Scan | Exscan | NeighborAlltoallv => Vec::new(),
    }
}
