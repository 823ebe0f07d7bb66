//! Each collective as moves between the blocks of all ranks. Every byte is read once and written once.

use std::ops::Range;

use allhands_cuda::Move;
use allhands_schedule::Collective::{self, *};

use super::blocks::Blocks;

/// Shares start at multiples of this, so that none splits an element or spoils the alignment.
const SHARE_GRAIN: usize = 512;

/// One block of one member.
#[derive(Clone, Copy)]
struct BlockId {
    member: usize,
    number: usize,
}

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

fn block(member: usize, number: usize) -> BlockId {
    BlockId { member, number }
}

pub(super) fn of(collective: Collective, root: usize, blocks: &[Blocks]) -> Result<Vec<Move>, LengthMismatch> {
    let mut list = List { blocks, moves: Vec::new() };
    let members = 0..blocks.len();
    let everyones = |number| members.clone().map(move |member| block(member, number));
    match collective {
        Allreduce => list.add(everyones(0), everyones(0))?,
        Reduce => list.add(everyones(0), [block(root, 0)])?,
        Bcast => list.add([block(root, 0)], everyones(0))?,
        _ => {}
    }
    for member in members.clone() {
        match collective {
            Allgather | Allgatherv => list.add([block(member, 0)], everyones(member))?,
            Gather | Gatherv => list.add([block(member, 0)], [block(root, member)])?,
            Scatter | Scatterv => list.add([block(root, member)], [block(member, 0)])?,
            ReduceScatter | ReduceScatterv => list.add(everyones(member), [block(member, 0)])?,
            Alltoall | Alltoallv => (0..=member).try_for_each(|other| list.exchange(member, other))?,
            _ => {}
        }
    }
    Ok(list.moves)
}

/// The part of a move that falls to one of several launchers, if any does.
pub(super) fn share_of(mut whole: Move, share: usize, shares: usize) -> Option<Move> {
    let each = whole.bytes.div_ceil(shares).next_multiple_of(SHARE_GRAIN);
    whole.bytes = whole.bytes.checked_sub(share * each).filter(|rest| *rest > 0)?.min(each);
    for address in whole.inputs.iter_mut().chain(&mut whole.outputs) {
        *address += share * each;
    }
    Some(whole)
}

struct List<'a> {
    blocks: &'a [Blocks],
    moves: Vec<Move>,
}

impl List<'_> {
    /// Adds a move, unless it would do nothing. There is at least one input.
    fn add(
        &mut self,
        inputs: impl IntoIterator<Item = BlockId>,
        outputs: impl IntoIterator<Item = BlockId>,
    ) -> Result<(), LengthMismatch> {
        let mut inputs = inputs.into_iter().peekable();
        let first = *inputs.peek().expect("a move has an input");
        let bytes = self.input(first).len();
        let start_of = |id: BlockId, addresses: Range<usize>| {
            if addresses.len() != bytes {
                return Err(LengthMismatch { first: first.member, second: id.member });
            }
            Ok(addresses.start)
        };
        let mut new = Move { bytes, ..Move::default() };
        for id in inputs {
            new.inputs.push(start_of(id, self.input(id))?);
        }
        for id in outputs {
            let start = start_of(id, self.output(id))?;
            let is_copy_onto_itself = new.inputs[..] == [start];
            if !is_copy_onto_itself {
                new.outputs.push(start);
            }
        }
        if bytes > 0 && !new.outputs.is_empty() {
            self.moves.push(new);
        }
        Ok(())
    }

    /// Where either member works in place, the two directions must be one move.
    fn exchange(&mut self, one: usize, other: usize) -> Result<(), LengthMismatch> {
        let there = block(one, other);
        let back = block(other, one);
        let is_in_place = |id| !self.input(id).is_empty() && self.input(id) == self.output(id);
        if one == other {
            self.add([there], [back])
        } else if is_in_place(there) || is_in_place(back) {
            self.add([there, back], [back, there])
        } else {
            self.add([there], [back])?;
            self.add([back], [there])
        }
    }

    fn input(&self, id: BlockId) -> Range<usize> {
        self.blocks[id.member].inputs.get(id.number).cloned().unwrap_or_default()
    }

    fn output(&self, id: BlockId) -> Range<usize> {
        self.blocks[id.member].outputs.get(id.number).cloned().unwrap_or_default()
    }
}
