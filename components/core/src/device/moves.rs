//! Each collective as moves between the blocks of all ranks. Every byte is read once and written once.

use std::ops::Range;

use allhands_cuda::Move;
use allhands_schedule::Collective::{self, *};

use super::call::Blocks;

/// Shares start at multiples of this, so that none splits an element or spoils the alignment.
const SHARE_GRAIN: usize = 512;

/// A member, and the number of one of its blocks.
type Place = (usize, usize);
/// Two members that disagree about the length of a block.
type Misfit = (usize, usize);

pub(super) fn of(collective: Collective, root: usize, blocks: &[Blocks]) -> Result<Vec<Move>, Misfit> {
    let (mut list, members) = (List { blocks, moves: Vec::new() }, 0..blocks.len());
    let everyones = |block| members.clone().map(move |member| (member, block));
    match collective {
        Allreduce => list.add(everyones(0), everyones(0))?,
        Reduce => list.add(everyones(0), [(root, 0)])?,
        Bcast => list.add([(root, 0)], everyones(0))?,
        _ => {}
    }
    for member in members.clone() {
        match collective {
            Allgather | Allgatherv => list.add([(member, 0)], everyones(member))?,
            Gather | Gatherv => list.add([(member, 0)], [(root, member)])?,
            Scatter | Scatterv => list.add([(root, member)], [(member, 0)])?,
            ReduceScatter | ReduceScatterv => list.add(everyones(member), [(member, 0)])?,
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
    whole.inputs.iter_mut().chain(&mut whole.outputs).for_each(|address| *address += share * each);
    Some(whole)
}

struct List<'a> {
    blocks: &'a [Blocks],
    moves: Vec<Move>,
}

impl List<'_> {
    fn add(
        &mut self,
        inputs: impl IntoIterator<Item = Place>,
        outputs: impl IntoIterator<Item = Place>,
    ) -> Result<(), Misfit> {
        let (mut new, mut first) = (Move::default(), None);
        for (side, place) in
            inputs.into_iter().map(|place| (0, place)).chain(outputs.into_iter().map(|place| (1, place)))
        {
            let block = self.block(side, place);
            let (witness, bytes) = *first.get_or_insert((place.0, block.len()));
            if block.len() != bytes {
                return Err((witness, place.0));
            }
            new.bytes = bytes;
            match side {
                0 => new.inputs.push(block.start),
                _ if new.inputs[..] == [block.start] => {}
                _ => new.outputs.push(block.start),
            }
        }
        self.moves.extend((new.bytes > 0 && !new.outputs.is_empty()).then_some(new));
        Ok(())
    }

    /// Where either member works in place, the two directions must be one move.
    fn exchange(&mut self, one: usize, other: usize) -> Result<(), Misfit> {
        let (there, back) = ((one, other), (other, one));
        let is_in_place = |place| !self.block(0, place).is_empty() && self.block(0, place) == self.block(1, place);
        if one == other {
            self.add([there], [back])
        } else if is_in_place(there) || is_in_place(back) {
            self.add([there, back], [back, there])
        } else {
            self.add([there], [back]).and_then(|()| self.add([back], [there]))
        }
    }

    fn block(&self, side: usize, (member, number): Place) -> Range<usize> {
        self.blocks[member][side].get(number).cloned().unwrap_or_default()
    }
}
