//! Turns a fused plan into one GPU's moves, on the addresses of all ranks' blocks.
//!
//! The GPUs that a step writes to share its work, so no data passes through a GPU that it is not meant for.

use std::ops::Range;

use allhands_cl::{BlockId, FusedStep, plan_fused};
use allhands_cuda::Move;
use allhands_schedule::Collective;
use smallvec::{SmallVec, smallvec};

use super::blocks::Blocks;

/// Shares start at multiples of this, so that none splits an element or spoils the alignment.
const SHARE_GRAIN: usize = 512;

/// Two members disagree about the length of a block.
pub(super) struct LengthMismatch {
    first: usize,
    second: usize,
}

impl LengthMismatch {
    /// The member that `me` is to name.
    pub fn peer_of(&self, me: usize) -> usize {
        if self.first == me { self.second } else { self.first }
    }
}

/// One GPU's share of the moves. `gpus` has each member's.
pub(super) fn of(
    collective: Collective,
    root: usize,
    blocks: &[Blocks],
    gpus: &[u64],
    own_gpu: u64,
) -> Result<Vec<Move>, LengthMismatch> {
    let mut list = List { blocks, gpus, own_gpu, moves: Vec::new() };
    for step in steps(collective, root, blocks) {
        list.add(step)?;
    }
    Ok(list.moves)
}

/// The copies that fill a member's `slots` from its blocks before those moves, and the copies back after them.
pub(super) fn copies(
    collective: Collective,
    root: usize,
    blocks: &[Blocks],
    member: usize,
    slots: &Blocks,
) -> [Vec<Move>; 2] {
    let copy = |from: &Range<usize>, to: &Range<usize>| Move {
        inputs: smallvec![from.start],
        outputs: smallvec![to.start],
        bytes: from.len(),
    };
    let own = &blocks[member];
    let mut copies_in = Vec::new();
    let mut copies_out = Vec::new();
    for FusedStep { inputs, outputs } in steps(collective, root, blocks) {
        for id in inputs.iter().filter(|id| id.member == member && !input(blocks, **id).is_empty()) {
            copies_in.push(copy(&own.inputs[id.number], &slots.inputs[id.number]));
        }
        for id in outputs.iter().filter(|id| id.member == member && !output(blocks, **id).is_empty()) {
            if !is_copy_onto_itself(blocks, &inputs, *id) {
                copies_out.push(copy(&slots.outputs[id.number], &own.outputs[id.number]));
            }
        }
    }
    [copies_in, copies_out]
}

fn steps(collective: Collective, root: usize, blocks: &[Blocks]) -> Vec<FusedStep> {
    let is_in_place = |id| !input(blocks, id).is_empty() && input(blocks, id) == output(blocks, id);
    plan_fused(collective, root, blocks.len(), is_in_place)
}

fn is_copy_onto_itself(blocks: &[Blocks], inputs: &[BlockId], to: BlockId) -> bool {
    matches!(inputs, [only] if only.member == to.member && input(blocks, *only) == output(blocks, to))
}

fn input(blocks: &[Blocks], id: BlockId) -> Range<usize> {
    blocks[id.member].inputs.get(id.number).cloned().unwrap_or_default()
}

fn output(blocks: &[Blocks], id: BlockId) -> Range<usize> {
    blocks[id.member].outputs.get(id.number).cloned().unwrap_or_default()
}

/// The part of a move that falls to one of several launchers, if any does.
fn share_of(mut whole: Move, share: usize, shares: usize) -> Option<Move> {
    let each = whole.bytes.div_ceil(shares).next_multiple_of(SHARE_GRAIN);
    whole.bytes = whole.bytes.checked_sub(share * each).filter(|rest| *rest > 0)?.min(each);
    for address in whole.inputs.iter_mut().chain(&mut whole.outputs) {
        *address += share * each;
    }
    Some(whole)
}

struct List<'a> {
    blocks: &'a [Blocks],
    gpus: &'a [u64],
    own_gpu: u64,
    moves: Vec<Move>,
}

impl List<'_> {
    /// Adds this GPU's share of a step, unless that would do nothing.
    fn add(&mut self, FusedStep { inputs, outputs }: FusedStep) -> Result<(), LengthMismatch> {
        let first = inputs[0];
        let bytes = input(self.blocks, first).len();
        let start_of = |id: BlockId, addresses: Range<usize>| {
            if addresses.len() != bytes {
                return Err(LengthMismatch { first: first.member, second: id.member });
            }
            Ok(addresses.start)
        };
        let mut new = Move { bytes, ..Move::default() };
        for id in &inputs {
            new.inputs.push(start_of(*id, input(self.blocks, *id))?);
        }
        let mut destinations = SmallVec::<[u64; 16]>::new();
        for id in outputs {
            let start = start_of(id, output(self.blocks, id))?;
            if !is_copy_onto_itself(self.blocks, &inputs, id) {
                new.outputs.push(start);
                destinations.push(self.gpus[id.member]);
            }
        }
        destinations.sort_unstable();
        destinations.dedup();
        if let Ok(share) = destinations.binary_search(&self.own_gpu) {
            self.moves.extend(share_of(new, share, destinations.len()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use allhands_schedule::Collective::*;

    use super::*;

    const MEMBERS: usize = 4;
    /// Members 1 and 2 share one.
    const GPUS: [u64; MEMBERS] = [7, 3, 3, 5];
    const BYTES: usize = 3 * SHARE_GRAIN + 8;

    /// An address tells its member.
    fn blocks() -> Vec<Blocks> {
        let side = |member: usize, side: usize| {
            let start_of = move |number: usize| (member << 24) + (side << 20) + number * BYTES;
            (0..MEMBERS).map(|number| start_of(number)..start_of(number) + BYTES).collect()
        };
        (0..MEMBERS).map(|member| Blocks { inputs: side(member, 0), outputs: side(member, 1) }).collect()
    }

    fn written(moves: &[Move]) -> Vec<usize> {
        let bytes_of = |each: &Move| Vec::from_iter(each.outputs.iter().flat_map(|start| *start..start + each.bytes));
        let mut all: Vec<_> = moves.iter().flat_map(bytes_of).collect();
        all.sort_unstable();
        all
    }

    #[test]
    fn only_a_destination_moves_data_and_the_shares_make_up_the_whole() {
        for collective in [Allreduce, Reduce, Bcast, Allgather, Gather, Scatter, ReduceScatter, Alltoall] {
            let moves_of = |gpus: &[u64], gpu| of(collective, 3, &blocks(), gpus, gpu).ok().unwrap();
            let mut shares = Vec::new();
            for gpu in [3, 5, 7] {
                let share = moves_of(&GPUS, gpu);
                let writes_here = |each: &Move| each.outputs.iter().any(|start| GPUS[start >> 24] == gpu);
                assert!(share.iter().all(writes_here), "{collective}");
                shares.extend(share);
            }
            assert!(!shares.is_empty() && written(&shares) == written(&moves_of(&[0; MEMBERS], 0)), "{collective}");
        }
    }
}
