//! How moves are packed into launches of `kernels/moves.cu`.

use smallvec::SmallVec;

use crate::error::Result;
use crate::kernel::{Arithmetic, Grid, Module};
use crate::{Kernel, RawStream};

/// The most inputs and outputs, together, that a move may have.
pub const MAX_POINTERS: usize = 128;
const MAX_MOVES: usize = 32;
const THREADS: usize = 256;
const VECTOR_BYTES: usize = 16;
const MAX_BLOCKS: usize = 1 << 20;

/// One pass over `bytes` at each address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Move {
    /// The operands, in the order of the fold.
    pub inputs: SmallVec<[usize; 8]>,
    /// Where the result goes.
    pub outputs: SmallVec<[usize; 8]>,
    /// The length of each.
    pub bytes: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct PackedMove {
    bytes: u64,
    first: u16,
    inputs: u16,
    outputs: u16,
    alignment: u16,
}

#[repr(C)]
struct Batch {
    arithmetic: Arithmetic,
    moves: [PackedMove; MAX_MOVES],
    pointers: [u64; MAX_POINTERS],
}

impl Batch {
    /// As many of `moves` as fit, and how many that is.
    fn pack(kernel: Kernel, moves: &[Move]) -> (Self, usize) {
        let arithmetic = kernel.arithmetic(moves[0].inputs.len());
        let mut batch = Self { arithmetic, moves: Default::default(), pointers: [0; MAX_POINTERS] };
        let mut count = 0;
        let mut first = 0;
        for Move { inputs, outputs, bytes } in moves.iter().take(MAX_MOVES) {
            let Some(places) = batch.pointers.get_mut(first..first + inputs.len() + outputs.len()) else { break };
            for (place, address) in places.iter_mut().zip(inputs.iter().chain(outputs)) {
                *place = *address as u64;
            }
            let alignment = 1 << places.iter().fold(VECTOR_BYTES as u64, |all, address| all | address).trailing_zeros();
            let inputs = inputs.len() as u16;
            let outputs = outputs.len() as u16;
            batch.moves[count] = PackedMove { bytes: *bytes as u64, first: first as u16, inputs, outputs, alignment };
            count += 1;
            first += places.len();
        }
        assert!(count > 0, "a move has more than {MAX_POINTERS} pointers");
        (batch, count)
    }
}

/// See [`Worker::launch`](crate::Worker::launch). The module is that of the moves.
pub(crate) unsafe fn launch(module: &Module, stream: RawStream, kernel: Kernel, mut moves: &[Move]) -> Result<()> {
    let _current = module.context().enter()?;
    while !moves.is_empty() {
        let (mut batch, count) = Batch::pack(kernel, moves);
        let longest = moves[..count].iter().map(|one| one.bytes).max().unwrap_or(0);
        let blocks = longest.div_ceil(THREADS * VECTOR_BYTES).clamp(1, MAX_BLOCKS);
        let grid = Grid { columns: blocks as u32, rows: count as u32, threads: THREADS as u32 };
        // SAFETY: the caller vouches for the addresses and the stream.
        unsafe { module.launch(kernel, grid, stream, &mut batch) }?;
        moves = &moves[count..];
    }
    Ok(())
}
