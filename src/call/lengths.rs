//! Works out a call's sizes from its buffers, and refuses buffers that do not fit each other.

use std::cell::Cell;

use allhands_core::Collective::NeighborAlltoallv;
use allhands_core::Extent::{Absent, One, PerRank};
use allhands_core::{Aliasing, Operation, RankBuffers, Slot, Span, Team};

use super::blocks::Owners;
use super::{Parameters, Usage};
use crate::buffer::Kind;
use crate::reduction::Arithmetic;
use crate::{Error, Result, View};

thread_local! {
    /// Kept between calls, so that a v-form allocates nothing.
    static SPANS: Cell<Vec<Span>> = const { Cell::new(Vec::new()) };
}

/// A call's buffers, in the roles that they have on this rank.
#[derive(Clone, Copy)]
struct Operands {
    src: View,
    dst: View,
    buffers: RankBuffers,
    me: usize,
    ranks: usize,
}

impl Operands {
    /// `src` is `None` in place. The caller's one buffer is then whichever this rank has.
    #[inline(always)]
    fn new(parameters: &Parameters, team: &Team, src: Option<View>, dst: View) -> Self {
        let me = team.rank();
        let buffers = parameters.collective.buffers(me == parameters.root, src.is_none());
        let (src, dst) = match src {
            Some(src) => (src, dst),
            None if buffers.src == Absent => (View::EMPTY, dst),
            None => (dst, View::EMPTY),
        };
        Self { src, dst, buffers, me, ranks: team.size() }
    }

    #[inline(always)]
    fn aliasing(&self) -> Aliasing {
        match (self.buffers.dst, self.buffers.output) {
            _ if !self.buffers.is_in_place => Aliasing::Separate,
            // As in MPI, a reduce-scatter leaves its one block at the start of the buffer.
            (PerRank, One) => Aliasing::InPlaceAtStart,
            _ => Aliasing::InPlace,
        }
    }

    /// The bytes in the vector, or in one block, of a collective that is not a v-form.
    #[inline(always)]
    fn even_bytes(&self) -> Result<usize> {
        let Self { src, dst, buffers, ranks, .. } = *self;
        match (buffers.src, buffers.dst) {
            (Absent, Absent | One) => Ok(dst.bytes),
            (One, Absent) => Ok(src.bytes),
            (Absent, PerRank) => block_of(dst, ranks),
            (PerRank, Absent) => block_of(src, ranks),
            (One, One) => {
                expect("dst", dst, src.bytes, "as many as src")?;
                Ok(src.bytes)
            }
            (One, PerRank) => {
                expect("dst", dst, src.bytes.saturating_mul(ranks), "src's for each rank")?;
                Ok(src.bytes)
            }
            (PerRank, One) => {
                expect("src", src, dst.bytes.saturating_mul(ranks), "dst's for each rank")?;
                Ok(dst.bytes)
            }
            (PerRank, PerRank) => {
                expect("dst", dst, src.bytes, "as many as src")?;
                block_of(dst, ranks)
            }
        }
    }
}

impl Parameters<'_> {
    /// Gives the operation to `submit`. Inlined, most of the checks fold away.
    ///
    /// # Safety
    /// Whenever the operation runs, the views must be valid, and `dst` exclusive.
    #[inline(always)]
    pub(super) unsafe fn submit<T>(
        &self,
        team: &Team,
        src: Option<View>,
        dst: View,
        usage: Usage,
        submit: impl Fn(&Team, &Operation) -> Result<T>,
    ) -> Result<T> {
        let operands = Operands::new(self, team, src, dst);
        let Self { collective, root, arithmetic: Arithmetic { op, element }, tag, timeout, .. } = *self;
        let Usage { will_wait, is_persistent, callback } = usage;
        let mut operation = Operation {
            root,
            tag,
            timeout,
            op,
            element: element.unwrap_or(dst.element()),
            aliasing: operands.aliasing(),
            will_wait,
            is_persistent,
            callback,
            ..Operation::new(collective)
        };
        // SAFETY: the promise is the caller's.
        unsafe {
            operation.src = operands.src.region();
            operation.dst = operands.dst.region();
        }
        operation.may_be_on_device = operands.src.may_be_on_device | operands.dst.may_be_on_device;
        check_elements(src.unwrap_or(dst), dst).map_err(|cause| refusal(team, &operation, &cause))?;
        if !collective.is_uneven() {
            operation.bytes = operands.even_bytes().map_err(|cause| refusal(team, &operation, &cause))?;
            return submit(team, &operation);
        }
        self.submit_uneven(team, operands, &operation, dst.kind, submit)
    }

    fn submit_uneven<T>(
        &self,
        team: &Team,
        operands: Operands,
        operation: &Operation,
        kind: Kind,
        submit: impl Fn(&Team, &Operation) -> Result<T>,
    ) -> Result<T> {
        let refuse = |cause| refusal(team, operation, &cause);
        // Between nodes a small block's length is not checked, and the rest of one that is too short holds any bytes.
        if self.collective == allhands_core::Collective::Alltoallv && kind == Kind::Bool {
            return Err(refuse(Error::invalid("dst cannot hold bools; exchange them as u8")));
        }
        let mut spans = SPANS.try_with(Cell::take).unwrap_or_default();
        spans.clear();
        let request = self.uneven_bytes(operands, &mut spans).map_err(refuse).and_then(|(bytes, inputs)| {
            let (src_blocks, dst_blocks) = spans.split_at(inputs);
            submit(team, &Operation { bytes, src_blocks, dst_blocks, neighbors: &self.neighbors, ..*operation })
        });
        let _ = SPANS.try_with(|spare| spare.set(spans));
        request
    }

    /// The bytes in this rank's own block, and how many of the spans that it appends are the input's.
    fn uneven_bytes(&self, operands: Operands, spans: &mut Vec<Span>) -> Result<(usize, usize)> {
        let Operands { src, dst, buffers, me, ranks } = operands;
        let [targets, sources] = [self.neighbors.targets, self.neighbors.sources].map(|list| match self.collective {
            NeighborAlltoallv => Owners { count: list.len(), noun: "neighbour" },
            _ => Owners { count: ranks, noun: "rank" },
        });
        if buffers.lists_input() {
            let holder = if buffers.input_slot == Slot::Src { src } else { dst };
            self.src_blocks.measure(targets, holder, buffers.input_slot, spans)?;
        }
        let inputs = spans.len();
        if buffers.lists_output() {
            self.dst_blocks.measure_output(sources, dst, spans)?;
        }
        let own = match (buffers.input, buffers.output) {
            (PerRank, PerRank) => 0,
            (_, Absent) => src.bytes,
            (Absent, _) => dst.bytes,
            _ => spans[me].len,
        };
        if buffers.src == One {
            expect("src", src, own, "this rank's count")?;
        }
        if buffers.dst == One {
            expect("dst", dst, own, "this rank's count")?;
        }
        Ok((own, inputs))
    }
}

/// Counts and traces the call as declined.
#[cold]
fn refusal(team: &Team, operation: &Operation, cause: &Error) -> Error {
    let error = Error::invalid(format!("{}: {cause}", operation.collective));
    team.decline(operation, &error);
    error
}

/// Only raw bytes and ndarray's arrays can fail this.
#[inline(always)]
pub(super) fn check_elements(src: View, dst: View) -> Result<()> {
    if src.is_strided || dst.is_strided {
        let name = if dst.is_strided { "dst" } else { "src" };
        return Err(Error::invalid(format!("{name} is not contiguous in row-major order; see `as_standard_layout`")));
    }
    if (src.datatype, src.kind) != (dst.datatype, dst.kind) {
        return Err(Error::invalid(format!("src holds {}, but dst holds {}", src.element(), dst.element())));
    }
    match [src, dst].into_iter().find(|view| view.bytes % view.element_bytes != 0) {
        Some(view) => Err(Error::invalid(format!("{} bytes are no whole number of {}", view.bytes, view.element()))),
        None => Ok(()),
    }
}

#[inline(always)]
fn expect(name: &str, buffer: View, bytes: usize, reason: &str) -> Result<()> {
    if buffer.bytes == bytes {
        return Ok(());
    }
    let has = buffer.bytes / buffer.element_bytes;
    let needs = bytes / buffer.element_bytes;
    Err(Error::invalid(format!("{name} has {has} elements, but needs {needs} ({reason})")))
}

#[inline(always)]
fn block_of(buffer: View, ranks: usize) -> Result<usize> {
    match buffer.bytes / buffer.element_bytes {
        len if len % ranks == 0 => Ok(buffer.bytes / ranks),
        len => Err(Error::invalid(format!("{len} elements do not divide among {ranks} ranks"))),
    }
}
