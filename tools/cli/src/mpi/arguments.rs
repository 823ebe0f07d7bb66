//! A call of the benchmark in MPI's terms, whichever MPI takes it.

use std::ffi::{c_int, c_void};

use allhands_core::Datatype::{self, *};
use allhands_core::{Collective, Op};
use anyhow::{Context, Result, bail, ensure};

use crate::elements::Elements;
use crate::perf::{Buffers, Call};

/// The buffers and the counts. The pointers are valid for as long as the call's [`Buffers`].
pub struct Arguments {
    /// The send buffer.
    pub src: *mut c_void,
    /// The receive buffer.
    pub dst: *mut c_void,
    /// The elements in the vector or in one block, of the datatype from [`reduction`].
    pub count: c_int,
    /// The same for each block of a v-form.
    pub counts: Vec<c_int>,
    /// Where each of those blocks starts.
    pub offsets: Vec<c_int>,
    /// The root.
    pub root: c_int,
}

impl Arguments {
    /// `in_place` is the MPI's value of `MPI_IN_PLACE`.
    pub fn new(call: Call, buffers: &Buffers, in_place: *mut c_void) -> Result<Self> {
        let count = if call.collective.reduces() { call.count } else { call.bytes() };
        let int = |number: usize| c_int::try_from(number).context("MPI counts in 32 bits; lower -e");
        let blocks = 0..if call.collective.is_uneven() { call.blocks() } else { 0 };
        let offsets: Vec<_> = blocks.map(|rank| int(rank * count)).collect::<Result<_>>()?;
        // SAFETY: only the addresses are kept, and whoever uses them answers for that.
        let [src, dst] = [&buffers.src, &buffers.dst].map(|buffer| unsafe { buffer.region() }.start().cast());
        let (src, dst) = match call.collective {
            _ if !call.is_in_place() => (src, dst),
            Collective::Scatter | Collective::Scatterv => (src, in_place),
            _ => (in_place, dst),
        };
        let count = int(count)?;
        Ok(Self { src, dst, count, counts: vec![count; offsets.len()], offsets, root: int(call.root)? })
    }
}

/// The datatype and the op that the MPI gets: one of `int8` to `uint64`, `float32` and `float64`, and one of `sum` to
/// `bxor`. A call that only moves data moves bytes, so the MPI need not have its datatype.
pub fn reduction(call: Call) -> Result<(Datatype, Op)> {
    let (datatype, op) = match call.elements {
        _ if !call.collective.reduces() => (Uint8, Op::Bor),
        Elements::Numbers(datatype, op) => (datatype, op),
        // MPI defines only the logical operations on its own bool.
        Elements::Bools(op) => (Uint8, op),
        other => bail!("MPI is not timed on {}, since its elements are laid out otherwise", other.op_name()),
    };
    ensure!(
        matches!(datatype, Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 | Float32 | Float64),
        "MPI is not timed on reductions of {datatype}; the choices are int8 to uint64, float32 and float64"
    );
    ensure!(op != Op::Avg, "MPI has no avg; the choices are sum, prod, max, min, land, lor, lxor, band, bor and bxor");
    Ok((datatype, op))
}
