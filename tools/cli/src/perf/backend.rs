//! A library whose collectives can be timed, and Allhands as one, through its public API.

use std::cell::RefCell;

use allhands::Collective::*;
use allhands::cuda::RawStream;
use allhands::{BufferMut, Datatype, InPlace, Op, Raw, Source, Team};
use anyhow::Result;

use super::buffer::Address;
use super::{Buffers, Call};
use crate::world::World;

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
        // SAFETY: the runner borrows the buffers, and waits for each call that it starts.
        let (src, dst, stream) = unsafe { (buffers.src.address(), buffers.dst.address(), buffers.dst.stream()) };
        let [src, dst] = [src, dst].map(|address| Raw(address, call.datatype));
        let way = Way { team: &self.team, call, stream };
        match call.collective {
            Barrier => way.runner(|_| allhands::Call::barrier()),
            Fanin => way.runner(move |_| allhands::Call::fanin(call.root)),
            Fanout => way.runner(move |_| allhands::Call::fanout(call.root)),
            Bcast => way.runner(move |_| allhands::Call::bcast(dst, call.root)),
            Scatter | Scatterv if call.is_in_place() => way.runner(move |counts| describe(call, counts, InPlace, src)),
            _ if call.is_in_place() => way.runner(move |counts| describe(call, counts, InPlace, dst)),
            _ => way.runner(move |counts| describe(call, counts, src, dst)),
        }
    }
}

/// How a call is to be made.
struct Way<'a> {
    team: &'a Team,
    call: Call,
    stream: Option<RawStream>,
}

impl<'a> Way<'a> {
    /// `describe` gets the counts of a v-form.
    fn runner<S: Source<D::Item> + 'static, D: BufferMut + 'static>(
        self,
        describe: impl Fn(&[usize]) -> allhands::Call<'_, S, D> + 'a,
    ) -> Result<Runner<'a>> {
        let Self { team, call, stream } = self;
        let counts = vec![call.count; call.ranks];
        if call.persistent {
            let request = RefCell::new(team.persistent(describe(&counts))?);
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
                Some(stream) => allhands::scope(|scope| team.start_on(scope, stream, describe(&counts)).map(drop)),
                None => team.run(describe(&counts)),
            }?)
        }))
    }
}

/// For the collectives that have an input and an output.
#[inline]
fn describe<S: Source<Datatype>>(
    Call { collective, op, root, .. }: Call,
    counts: &[usize],
    src: S,
    dst: Raw<Address>,
) -> allhands::Call<'_, S, Raw<Address>> {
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
        Barrier | Bcast | Fanin | Fanout => unreachable!("{collective} has no two buffers"),
    }
}
