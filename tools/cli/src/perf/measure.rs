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

    fn allocate(&self, world: &World, call: Call) -> Result<Vec<Buffers>> {
        let [src, dst] = self.extents(call);
        let allocate = |len| self.memory.allocate(&world.context, len);
        (0..self.buffer_sets).map(|_| Ok(Buffers { src: allocate(src)?, dst: allocate(dst)? })).collect()
    }
}

/// The call with one of its roots, on one of its sets of buffers.
struct Variant<'a> {
    call: Call,
    buffers: &'a Buffers,
    run: Runner<'a>,
}

/// Times a call. All ranks get the same outcome; after a Ctrl-C on any of them it is [`Quiet::INTERRUPTED`].
pub fn measure(world: &World, backend: &dyn Backend, call: Call, method: &Method) -> Result<Timing> {
    let sets = world.agree(method.allocate(world, call))?;
    let roots = method.roots(call);
    let variant = |turn: usize| {
        let call = Call { root: roots[turn % roots.len()], ..call };
        let buffers = &sets[turn % sets.len()];
        Ok(Variant { call, buffers, run: backend.prepare(call, buffers)? })
    };
    let variants: Vec<_> = world.agree((0..roots.len().max(sets.len())).map(variant).collect())?;
    checked_run(world, backend, &variants[0], method.seed)?;
    if call.in_place || sets.len() > 1 {
        world.agree(sets.iter().try_for_each(check::clear))?;
    }
    let nanos = timed_runs(backend, &variants, method)?;
    checked_run(world, backend, &variants[variants.len() - 1], !method.seed)?;
    summarise(world, nanos)
}

fn checked_run(world: &World, backend: &dyn Backend, variant: &Variant, seed: u64) -> Result<()> {
    let pattern = Pattern { call: variant.call, seed };
    let Call { collective, count, elements, .. } = variant.call;
    world.agree(check::fill(&pattern, variant.buffers))?;
    // The barrier lets a backend finish its sends before the ranks go on to calls of another library.
    let outcome = (variant.run)().and_then(|()| backend.any(false));
    let wrong = || format!("{}'s {collective} of {count} {elements} is wrong", backend.name());
    world.agree(outcome.and_then(|_| check::verify(&pattern, variant.buffers).with_context(wrong)))
}

/// The untimed barrier before each call also carries Ctrl-C, so all ranks stop at the same one.
fn timed_runs(backend: &dyn Backend, variants: &[Variant], method: &Method) -> Result<Vec<u64>> {
    let mut nanos = Vec::with_capacity(method.warmup + method.iterations);
    for variant in variants.iter().cycle().take(method.warmup + method.iterations) {
        if backend.any(interrupt::is_requested())? {
            return Err(Quiet::INTERRUPTED.into());
        }
        let start = Instant::now();
        (variant.run)()?;
        nanos.push(start.elapsed().as_nanos() as u64);
    }
    Ok(nanos.split_off(method.warmup))
}

fn summarise(world: &World, mut nanos: Vec<u64>) -> Result<Timing> {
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
