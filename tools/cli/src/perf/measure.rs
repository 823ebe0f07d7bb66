//! The measuring loop: check a call, time it, and check it again.
//!
//! All ranks call [`measure`] with the same call and method. Its only untimed traffic between two timed calls is the
//! backend's own barrier. The checks use different data, so a result that is left over from an earlier call fails.

use std::time::Instant;

use allhands_core::{Op, Slot};
use anyhow::{Context, Result};

use super::pattern::Pattern;
use super::{Backend, Buffers, Call, Memory, Runner, check};
use crate::exit::Quiet;
use crate::interrupt;
use crate::world::World;

/// Calls on a stream are split into about this many batches or more, so that percentiles have something to go by.
const FEWEST_BATCHES: usize = 10;
/// Far fewer than a stream can hold, so that no launch has to wait for room.
const LARGEST_BATCH: usize = 500;

/// How to time a call.
#[derive(Clone, Debug)]
pub struct Method {
    /// The untimed calls.
    pub warmup: usize,
    /// The timed calls; at least one.
    pub iterations: usize,
    /// How far the root moves from one call to the next.
    pub root_shift: usize,
    /// The sets of buffers that calls take turns among; at least one.
    pub buffer_sets: usize,
    /// Picks the data for the checks.
    pub seed: u64,
    /// Where the buffers are.
    pub memory: Memory,
}

/// A call's time in microseconds. It is the same on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The mean over ranks and calls.
    pub avg: f64,
    /// The fastest rank's mean.
    pub min: f64,
    /// The slowest rank's mean.
    pub max: f64,
    /// At each of [`PERCENTILES`](Self::PERCENTILES), of the time that each call took on its slowest rank.
    pub percentiles: [f64; 3],
}

impl Timing {
    /// The percentiles that are kept.
    pub const PERCENTILES: [usize; 3] = [50, 90, 99];
}

impl Method {
    /// The bytes in this rank's buffers.
    pub fn footprint(&self, call: Call) -> usize {
        let [src, dst] = self.extents(call);
        (src + dst).saturating_mul(self.buffer_sets)
    }

    /// The calls on a stream that are timed as one; 1 without a stream.
    pub(super) fn batch(&self) -> usize {
        if self.memory.is_on_stream() { self.iterations.div_ceil(FEWEST_BATCHES).min(LARGEST_BATCH) } else { 1 }
    }

    /// Rounds the numbers of calls up to whole batches.
    pub(super) fn in_whole_batches(self) -> Self {
        let [warmup, iterations] = [self.warmup, self.iterations].map(|calls| calls.next_multiple_of(self.batch()));
        Self { warmup, iterations, ..self }
    }

    /// The call with each of its roots and on each set of buffers, in the order of their turns.
    pub(super) fn variants<'a>(&self, call: Call, sets: &'a [Buffers]) -> Vec<(Call, &'a Buffers)> {
        let roots = self.roots(call);
        let variant = |turn: usize| (Call { root: roots[turn % roots.len()], ..call }, &sets[turn % sets.len()]);
        (0..roots.len().max(sets.len())).map(variant).collect()
    }

    fn roots(&self, call: Call) -> Vec<usize> {
        let shift = if call.collective.is_rooted() { self.root_shift % call.ranks } else { 0 };
        let next = |root: &usize| Some((root + shift) % call.ranks).filter(|root| *root != call.root % call.ranks);
        std::iter::successors(Some(call.root % call.ranks), next).collect()
    }

    /// The sizes of the input and the output buffer, whichever of its roots the call has.
    fn extents(&self, call: Call) -> [usize; 2] {
        let roots = self.roots(call);
        let largest = |slot| roots.iter().map(|&root| Call { root, ..call }.extent(slot)).max().unwrap_or(0);
        [largest(Slot::Src), largest(Slot::Dst)]
    }

    pub(super) fn allocate(&self, world: &World, call: Call) -> Result<Vec<Buffers>> {
        let [src, dst] = self.extents(call);
        let allocate = |len| self.memory.allocate(&world.context, len);
        (0..self.buffer_sets).map(|_| Ok(Buffers { src: allocate(src)?, dst: allocate(dst)? })).collect()
    }
}

/// Times a call. All ranks get the same outcome; after a Ctrl-C on any of them it is [`Quiet::INTERRUPTED`].
pub fn measure(world: &World, backend: &dyn Backend, call: Call, method: &Method) -> Result<Timing> {
    let sets = world.agree(method.allocate(world, call))?;
    let variants = method.variants(call, &sets);
    let runners: Vec<_> =
        world.agree(variants.iter().map(|&(call, buffers)| backend.prepare(call, buffers)).collect())?;
    let check = |turn: usize, seed| {
        let (call, buffers) = variants[turn];
        checked_run(world, backend, call, buffers, seed, &runners[turn])
    };
    check(0, method.seed)?;
    if call.in_place || sets.len() > 1 {
        world.agree(sets.iter().try_for_each(check::clear))?;
    }
    let nanos = timed_runs(backend, &runners, method)?;
    check(variants.len() - 1, !method.seed)?;
    summarise(world, nanos)
}

/// Fills the buffers, has `run` make the call, and checks its result.
pub(super) fn checked_run(
    world: &World,
    backend: &dyn Backend,
    call: Call,
    buffers: &Buffers,
    seed: u64,
    run: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let pattern = Pattern { call, seed };
    let Call { collective, count, elements, .. } = call;
    world.agree(check::fill(&pattern, buffers))?;
    // The barrier lets a backend finish its sends before the ranks go on to calls of another library.
    let outcome = run().and_then(|()| backend.any(false));
    let wrong = || format!("{}'s {collective} of {count} {elements} is wrong", backend.name());
    world.agree(outcome.and_then(|_| check::verify(&pattern, buffers).with_context(wrong)))
}

/// A barrier that also carries Ctrl-C, so that all ranks stop at the same one.
pub(super) fn stop_if_interrupted(backend: &dyn Backend) -> Result<()> {
    if backend.any(interrupt::is_requested())? { Err(Quiet::INTERRUPTED.into()) } else { Ok(()) }
}

fn timed_runs(backend: &dyn Backend, runners: &[Runner], method: &Method) -> Result<Vec<u64>> {
    let mut nanos = Vec::with_capacity(method.warmup + method.iterations);
    for run in runners.iter().cycle().take(method.warmup + method.iterations) {
        stop_if_interrupted(backend)?;
        let start = Instant::now();
        run()?;
        nanos.push(start.elapsed().as_nanos() as u64);
    }
    Ok(nanos.split_off(method.warmup))
}

pub(super) fn summarise(world: &World, mut nanos: Vec<u64>) -> Result<Timing> {
    let calls = nanos.len();
    let total = nanos.iter().sum();
    let mean = |op| -> Result<f64> {
        let mut totals = [total];
        world.allreduce(op, &mut totals)?;
        Ok(totals[0] as f64 / calls as f64 / 1e3)
    };
    let avg = mean(Op::Sum)? / world.team.size() as f64;
    let min = mean(Op::Min)?;
    let max = mean(Op::Max)?;
    world.allreduce(Op::Max, &mut nanos)?;
    nanos.sort_unstable();
    let percentiles = Timing::PERCENTILES.map(|percent| nanos[(calls * percent).div_ceil(100) - 1] as f64 / 1e3);
    Ok(Timing { avg, min, max, percentiles })
}
