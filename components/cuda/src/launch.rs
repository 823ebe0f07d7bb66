//! The kernels of `kernels/moves.cu`, and how moves are packed into their launches.

use std::ffi::CStr;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use allhands_kernels::{Datatype, Op};
use smallvec::SmallVec;

use crate::api;
use crate::error::{Result, cu};
use crate::{Context, Stream};

const PTX: &str = concat!(include_str!("../kernels/moves.ptx"), "\0");
#[rustfmt::skip]
const NAMES: [&CStr; 9] = [
    c"copy", c"fold_int8", c"fold_int16", c"fold_int32", c"fold_int64",
    c"fold_float16", c"fold_bfloat16", c"fold_float32", c"fold_float64",
];
/// The most inputs and outputs, together, that a move may have.
pub const MAX_POINTERS: usize = 128;
const MAX_MOVES: usize = 32;
const THREADS: usize = 256;
const VECTOR_BYTES: usize = 16;
const MAX_BLOCKS: usize = 1 << 20;

/// What a launch does with the inputs of each move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    function: usize,
    op: Op,
    is_signed: bool,
    /// Every address and length must be a multiple of this.
    pub element_bytes: usize,
}

impl Kernel {
    /// Copies one input to all outputs, or two inputs to one output each. The outputs may be the inputs.
    pub const COPY: Self = Self { function: 0, op: Op::Sum, is_signed: false, element_bytes: 1 };

    /// Folds two or more inputs, with the bits that the host gives, if a kernel can. The pair must be a defined one.
    pub fn fold(datatype: Datatype, op: Op) -> Option<Self> {
        use Datatype::*;
        let (function, part) = match datatype {
            Int8 | Uint8 => (1, Uint8),
            Int16 | Uint16 => (2, Uint16),
            Int32 | Uint32 => (3, Uint32),
            Int64 | Uint64 => (4, Uint64),
            Float16 => (5, Float16),
            Bfloat16 => (6, Bfloat16),
            Float32Complex | Float64Complex if op == Op::Prod => return None,
            Float32 | Float32Complex => (7, Float32),
            Float64 | Float64Complex => (8, Float64),
            Int128 | Uint128 | Float128 | Float128Complex => return None,
        };
        let is_signed = matches!(datatype, Int8 | Int16 | Int32 | Int64);
        Some(Self { function, op, is_signed, element_bytes: part.size() })
    }
}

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
    op: u32,
    is_signed: u32,
    divisor: u64,
    moves: [PackedMove; MAX_MOVES],
    pointers: [u64; MAX_POINTERS],
}

impl Batch {
    /// As many of `moves` as fit, and how many that is.
    fn pack(kernel: Kernel, moves: &[Move]) -> (Self, usize) {
        let (op, divisor) = if kernel.op == Op::Avg { (Op::Sum, moves[0].inputs.len()) } else { (kernel.op, 1) };
        let op = op as u32;
        let is_signed = kernel.is_signed.into();
        let divisor = divisor as u64;
        let mut batch = Self { op, is_signed, divisor, moves: Default::default(), pointers: [0; MAX_POINTERS] };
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

/// The kernels, loaded into one context.
pub(crate) struct Module {
    context: Arc<Context>,
    raw: usize,
    functions: [usize; NAMES.len()],
}

impl Module {
    /// Loads every function now, since doing so waits for all of the context's work.
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = null_mut();
        // SAFETY: the text ends in a zero.
        unsafe { cu!(cuModuleLoadData(&mut raw, PTX.as_ptr().cast())) }?;
        let mut module = Self { context: context.clone(), raw: raw.expose_provenance(), functions: Default::default() };
        for (place, name) in module.functions.iter_mut().zip(NAMES) {
            let mut function = null_mut();
            // SAFETY: the module was just loaded.
            unsafe { cu!(cuModuleGetFunction(&mut function, raw, name.as_ptr())) }?;
            *place = function.expose_provenance();
        }
        Ok(module)
    }

    /// See [`Worker::launch`](crate::Worker::launch).
    pub unsafe fn launch(&self, stream: &Stream, kernel: Kernel, mut moves: &[Move]) -> Result<()> {
        let _current = self.context.enter()?;
        let function = with_exposed_provenance_mut(self.functions[kernel.function]);
        while !moves.is_empty() {
            let (mut batch, count) = Batch::pack(kernel, moves);
            let longest = moves[..count].iter().map(|one| one.bytes).max().unwrap_or(0);
            let blocks = longest.div_ceil(THREADS * VECTOR_BYTES).clamp(1, MAX_BLOCKS) as u32;
            let rows = count as u32;
            let threads = THREADS as u32;
            let arguments = &mut (&raw mut batch).cast();
            // SAFETY: the driver copies the batch, and the caller vouches for its addresses.
            unsafe {
                cu!(cuLaunchKernel(function, blocks, rows, 1, threads, 1, 1, 0, stream.raw(), arguments, null_mut()))?;
            }
            moves = &moves[count..];
        }
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and the driver first waits for its kernels.
        self.context.release(|| unsafe { api::cuModuleUnload(with_exposed_provenance_mut(self.raw)) });
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn the_ptx_was_built_from_this_source() {
        let source = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/moves.cu")).unwrap();
        let checksum = String::from_utf8(Command::new("cksum").stdin(source).output().unwrap().stdout).unwrap();
        assert!(super::PTX.ends_with(&format!("Source checksum: {checksum}\0")), "run kernels/rebuild");
    }
}
