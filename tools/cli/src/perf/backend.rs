//! A library whose collectives can be timed, and Allhands as one, through its public API.

use std::cell::RefCell;
use std::sync::LazyLock;

use allhands::cuda::RawStream;
use allhands::{BufferMut, CustomOp, Datatype, InPlace, Neighbors, Op, Reduction, Source, Team};
use allhands_core::Collective::*;
use anyhow::Result;

use super::buffer::Address;
use super::{Buffers, Call};
use crate::elements::{AffineMap, Elements, compose};
use crate::world::World;

static COMPOSITION: LazyLock<CustomOp<AffineMap>> = LazyLock::new(|| CustomOp::non_commutative(compose));

/// Makes one call, and returns when it is complete.
pub type Runner<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// A library whose collectives can be timed.
pub trait Backend {
    /// What tables call it.
    fn name(&self) -> &'static str;

    /// A barrier that also says whether any rank passed `true`.
    fn any(&self, flag: bool) -> Result<bool>;

    /// Does what need not be timed. All ranks prepare the same calls in the same order.
    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>>;
}

impl Backend for World {
    fn name(&self) -> &'static str {
        "allhands"
    }

    fn any(&self, flag: bool) -> Result<bool> {
        let mut flags = [flag.into()];
        self.allreduce(Op::Bor, &mut flags)?;
        Ok(flags != [0])
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        match call.elements.op() {
            Some(op) => prepare::<Datatype>(&self.team, call, buffers, op),
            None => prepare::<AffineMap>(&self.team, call, buffers, &*COMPOSITION),
        }
    }
}

fn prepare<'a, T: Copy + 'static>(
    team: &'a Team,
    call: Call,
    buffers: &'a Buffers,
    op: impl for<'l> Reduction<'l, T> + Copy + 'a,
) -> Result<Runner<'a>> {
    let elements = match call.elements {
        // The API refuses bools there.
        Elements::Bools(op) if call.collective == Alltoallv => Elements::Numbers(Datatype::Uint8, op),
        elements => elements,
    };
    // SAFETY: the runner borrows the buffers, and waits for each call that it starts.
    let [src, dst] = [&buffers.src, &buffers.dst].map(|buffer| unsafe { buffer.address::<T>(elements) });
    // SAFETY: as above.
    let way = Way { team, call, stream: unsafe { buffers.dst.stream() } };
    match call.collective {
        Barrier => way.runner(|_| allhands::Call::barrier()),
        Fanin => way.runner(move |_| allhands::Call::fanin(call.root)),
        Fanout => way.runner(move |_| allhands::Call::fanout(call.root)),
        Bcast => way.runner(move |_| allhands::Call::bcast(dst, call.root)),
        NeighborAlltoallv => way.runner(move |Lists { counts, neighbors: [targets, sources] }| {
            allhands::Call::neighbor_alltoallv(src, counts, dst, counts, Neighbors::new(targets, sources))
        }),
        Scatter | Scatterv if call.is_in_place() => way.runner(move |lists| describe(call, lists, InPlace, src, op)),
        _ if call.is_in_place() => way.runner(move |lists| describe(call, lists, InPlace, dst, op)),
        _ => way.runner(move |lists| describe(call, lists, src, dst, op)),
    }
}

/// What a call borrows.
struct Lists {
    counts: Vec<usize>,
    neighbors: [[usize; 2]; 2],
}

/// How a call is to be made.
struct Way<'a> {
    team: &'a Team,
    call: Call,
    stream: Option<RawStream>,
}

impl<'a> Way<'a> {
    fn runner<S: Source<D::Item> + 'static, D: BufferMut + 'static>(
        self,
        describe: impl Fn(&Lists) -> allhands::Call<'_, S, D> + 'a,
    ) -> Result<Runner<'a>> {
        let Self { team, call, stream } = self;
        let lists = Lists { counts: vec![call.count; call.blocks()], neighbors: call.neighbors() };
        if call.persistent {
            let request = RefCell::new(team.persistent(describe(&lists))?);
            return Ok(Box::new(move || {
                let mut request = request.borrow_mut();
                Ok(match stream {
                    Some(stream) => request.start_on(stream).and_then(|()| request.wait()),
                    None => request.run(),
                }?)
            }));
        }
        Ok(Box::new(move || {
            Ok(match stream {
                Some(stream) => allhands::scope(|scope| team.start_on(scope, stream, describe(&lists)).map(drop)),
                None => team.run(describe(&lists)),
            }?)
        }))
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
