//! Works out a call's sizes from its buffers, and refuses buffers that do not fit each other.

use std::cell::Cell;

use allhands_core::Collective::*;
use allhands_core::{Aliasing, Element, Op, Operation, Request, Slot, Span, Team};

use super::Terms;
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
    aliasing: Aliasing,
    me: usize,
    ranks: usize,
}

impl Terms<'_> {
    /// Makes the request. `adjust` says how it will be used.
    ///
    /// # Safety
    /// Whenever the request runs, the views must be valid, and `dst` exclusive.
    #[inline]
    pub unsafe fn init(
        &self,
        team: &Team,
        src: Option<View>,
        dst: View,
        adjust: impl Fn(&mut Operation),
    ) -> Result<Request> {
        let operands = self.operands(team, src, dst);
        let (op, element) = match self.arithmetic {
            Arithmetic::Builtin(op, datatype) => (op, Element::Builtin(datatype.unwrap_or(dst.datatype))),
            Arithmetic::Custom(custom) => (Op::Sum, Element::Custom(custom)),
        };
        let Self { collective, root, tag, timeout, .. } = *self;
        let mut operation =
            Operation { root, tag, timeout, op, element, aliasing: operands.aliasing, ..Operation::new(collective) };
        // SAFETY: the caller vouches for them.
        (operation.src, operation.dst) = unsafe { (operands.src.region(), operands.dst.region()) };
        operation.may_be_on_device = operands.src.may_be_on_device | operands.dst.may_be_on_device;
        adjust(&mut operation);
        let refuse = |cause| {
            let error = Error::invalid(format!("{collective}: {cause}"));
            team.decline(&operation, &error);
            error
        };
        check_elements(src.unwrap_or(dst), dst).map_err(refuse)?;
        if !collective.is_uneven() {
            return team.init(&Operation { bytes: self.even_bytes(operands).map_err(refuse)?, ..operation });
        }
        let mut spans = SPANS.try_with(Cell::take).unwrap_or_default();
        spans.clear();
        let request = self.uneven_bytes(operands, &mut spans).map_err(refuse).and_then(|(bytes, inputs)| {
            let (src_blocks, dst_blocks) = spans.split_at(inputs);
            team.init(&Operation { bytes, src_blocks, dst_blocks, ..operation })
        });
        let _ = SPANS.try_with(|spare| spare.set(spans));
        request
    }

    #[inline]
    fn operands(&self, team: &Team, src: Option<View>, dst: View) -> Operands {
        let (me, ranks) = (team.rank(), team.size());
        let (src, dst, aliasing) = match (src, self.collective, me == self.root) {
            (Some(src), ..) => (src, dst, Aliasing::Separate),
            (None, Reduce | Gather | Gatherv, false) => (dst, View::EMPTY, Aliasing::Separate),
            (None, Scatter | Scatterv, true) => (dst, View::EMPTY, Aliasing::InPlace),
            (None, Scatter | Scatterv | Bcast | Barrier | Fanin | Fanout, _) => (View::EMPTY, dst, Aliasing::Separate),
            (None, ReduceScatter | ReduceScatterv, _) => (View::EMPTY, dst, Aliasing::InPlaceAtStart),
            (None, ..) => (View::EMPTY, dst, Aliasing::InPlace),
        };
        Operands { src, dst, aliasing, me, ranks }
    }

    /// The bytes in the vector, or in one block.
    #[inline]
    fn even_bytes(&self, Operands { src, dst, aliasing, me, ranks }: Operands) -> Result<usize> {
        let (is_root, in_place) = (me == self.root, aliasing != Aliasing::Separate);
        match self.collective {
            Reduce | Gather if !is_root => Ok(src.bytes),
            Scatter if !is_root => Ok(dst.bytes),
            Scatter if in_place => block_of(src, ranks),
            Allgather | Gather | Alltoall | ReduceScatter if in_place => block_of(dst, ranks),
            Allgather | Gather => {
                expect("dst", dst, src.bytes.saturating_mul(ranks), "src's for each rank").and(Ok(src.bytes))
            }
            Scatter | ReduceScatter => {
                expect("src", src, dst.bytes.saturating_mul(ranks), "dst's for each rank").and(Ok(dst.bytes))
            }
            Alltoall => expect("dst", dst, src.bytes, "as many as src").and_then(|()| block_of(dst, ranks)),
            Allreduce | Reduce if !in_place => expect("dst", dst, src.bytes, "as many as src").and(Ok(src.bytes)),
            _ => Ok(dst.bytes),
        }
    }

    /// The bytes in this rank's own block, and how many of the spans that it appends are the input's.
    fn uneven_bytes(&self, operands: Operands, spans: &mut Vec<Span>) -> Result<(usize, usize)> {
        let Operands { src, dst, aliasing, me, ranks } = operands;
        let (is_root, in_place) = (me == self.root, aliasing != Aliasing::Separate);
        match self.collective {
            Gatherv if !is_root => return Ok((src.bytes, 0)),
            Scatterv if !is_root => return Ok((dst.bytes, 0)),
            ReduceScatterv if in_place => self.src_blocks.measure(ranks, dst, Slot::Dst, spans)?,
            Allgatherv | Gatherv => {}
            Alltoallv if in_place => {}
            _ => self.src_blocks.measure(ranks, src, Slot::Src, spans)?,
        }
        let inputs = spans.len();
        if matches!(self.collective, Allgatherv | Gatherv | Alltoallv) {
            self.dst_blocks.measure_output(ranks, dst, spans)?;
        }
        let own = spans[me].len;
        match self.collective {
            Alltoallv => return Ok((0, inputs)),
            _ if in_place => {}
            Allgatherv | Gatherv => expect("src", src, own, "this rank's count")?,
            _ => expect("dst", dst, own, "this rank's count")?,
        }
        Ok((own, inputs))
    }
}

/// Only raw bytes can fail this.
#[inline]
fn check_elements(src: View, dst: View) -> Result<()> {
    if src.datatype != dst.datatype {
        return Err(Error::invalid(format!("src holds {}, but dst holds {}", src.datatype, dst.datatype)));
    }
    match [src, dst].into_iter().find(|view| view.bytes % view.element_bytes != 0) {
        Some(View { bytes, datatype, .. }) => {
            Err(Error::invalid(format!("{bytes} bytes are no whole number of {datatype}")))
        }
        None => Ok(()),
    }
}

#[inline]
fn expect(name: &str, buffer: View, bytes: usize, reason: &str) -> Result<()> {
    if buffer.bytes == bytes {
        return Ok(());
    }
    let (has, needs) = (buffer.bytes / buffer.element_bytes, bytes / buffer.element_bytes);
    Err(Error::invalid(format!("{name} has {has} elements, but needs {needs} ({reason})")))
}

#[inline]
fn block_of(buffer: View, ranks: usize) -> Result<usize> {
    match buffer.bytes / buffer.element_bytes {
        len if len % ranks == 0 => Ok(buffer.bytes / ranks),
        len => Err(Error::invalid(format!("{len} elements do not divide among {ranks} ranks"))),
    }
}
