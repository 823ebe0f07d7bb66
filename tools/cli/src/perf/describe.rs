//! Turns the benchmark's call into one of the public API, whose type depends on the collective and its buffers.

use std::sync::LazyLock;

use allhands::{BufferMut, CustomOp, Datatype, InPlace, Neighbors, Reduction, Source};
use allhands_core::Collective::*;
use anyhow::Result;

use super::buffer::Address;
use super::{Buffers, Call};
use crate::elements::{AffineMap, Elements, compose};

static COMPOSITION: LazyLock<CustomOp<AffineMap>> = LazyLock::new(|| CustomOp::non_commutative(compose));

/// A way to make a call, whichever type it has.
pub(super) trait Way<'a> {
    /// What makes the call. It must not let one run beyond `'a`, for which the buffers are borrowed.
    type Prepared;

    fn prepare<S: Source<D::Item> + 'static, D: BufferMut + 'static>(
        self,
        call: Call,
        describe: impl Fn(&Lists) -> allhands::Call<'_, S, D> + 'a,
    ) -> Result<Self::Prepared>;
}

/// What a call borrows.
pub(super) struct Lists {
    counts: Vec<usize>,
    neighbors: [[usize; 2]; 2],
}

impl Lists {
    pub fn of(call: Call) -> Self {
        Self { counts: vec![call.count; call.blocks()], neighbors: call.neighbors() }
    }
}

pub(super) fn prepare<'a, W: Way<'a>>(way: W, call: Call, buffers: &'a Buffers) -> Result<W::Prepared> {
    match call.elements.op() {
        Some(op) => prepare_with::<Datatype, W>(way, call, buffers, op),
        None => prepare_with::<AffineMap, W>(way, call, buffers, &*COMPOSITION),
    }
}

fn prepare_with<'a, T: Copy + 'static, W: Way<'a>>(
    way: W,
    call: Call,
    buffers: &'a Buffers,
    op: impl for<'l> Reduction<'l, T> + Copy + 'a,
) -> Result<W::Prepared> {
    let elements = match call.elements {
        // The API refuses bools there.
        Elements::Bools(op) if call.collective == Alltoallv => Elements::Numbers(Datatype::Uint8, op),
        elements => elements,
    };
    // SAFETY: the result borrows the buffers, and each call is waited for before the benchmark touches them.
    let [src, dst] = [&buffers.src, &buffers.dst].map(|buffer| unsafe { buffer.address::<T>(elements) });
    match call.collective {
        Barrier => way.prepare(call, |_| allhands::Call::barrier()),
        Fanin => way.prepare(call, move |_| allhands::Call::fanin(call.root)),
        Fanout => way.prepare(call, move |_| allhands::Call::fanout(call.root)),
        Bcast => way.prepare(call, move |_| allhands::Call::bcast(dst, call.root)),
        NeighborAlltoallv => way.prepare(call, move |Lists { counts, neighbors: [targets, sources] }| {
            allhands::Call::neighbor_alltoallv(src, counts, dst, counts, Neighbors::new(targets, sources))
        }),
        Scatter | Scatterv if call.is_in_place() => {
            way.prepare(call, move |lists| describe(call, lists, InPlace, src, op))
        }
        _ if call.is_in_place() => way.prepare(call, move |lists| describe(call, lists, InPlace, dst, op)),
        _ => way.prepare(call, move |lists| describe(call, lists, src, dst, op)),
    }
}

/// For the collectives whose input may be in place.
#[inline]
fn describe<'l, T, S: Source<T>>(
    Call { collective, root, .. }: Call,
    Lists { counts, .. }: &'l Lists,
    src: S,
    dst: Address<T>,
    op: impl Reduction<'l, T>,
) -> allhands::Call<'l, S, Address<T>> {
    match collective {
        Allgather => allhands::Call::allgather(src, dst),
        Allgatherv => allhands::Call::allgatherv(src, dst, counts),
        Allreduce => allhands::Call::allreduce(src, dst, op),
        Alltoall => allhands::Call::alltoall(src, dst),
        Alltoallv => allhands::Call::alltoallv(src, counts, dst, counts),
        Gather => allhands::Call::gather(src, dst, root),
        Gatherv => allhands::Call::gatherv(src, dst, counts, root),
        Reduce => allhands::Call::reduce(src, dst, op, root),
        ReduceScatter => allhands::Call::reduce_scatter(src, dst, op),
        ReduceScatterv => allhands::Call::reduce_scatterv(src, counts, dst, op),
        Scatter => allhands::Call::scatter(src, dst, root),
        Scatterv => allhands::Call::scatterv(src, counts, dst, root),
        Scan => allhands::Call::scan(src, dst, op),
        Exscan => allhands::Call::exscan(src, dst, op),
        Barrier | Bcast | Fanin | Fanout | NeighborAlltoallv => unreachable!("{collective} has no in-place form"),
    }
}
