//! The measuring loop for `-T` and `--graph`: batches of calls on a stream, timed with events.
//!
//! Ranks that are threads may share a CUDA context, and their kernels wait for each other. A rank that then allocates,
//! frees, or makes or drops a graph may wait for a peer's kernel, which waits for that rank. So every step ends in
//! [`World::agree`], and either runs calls or does such things, never both.

use std::iter::once;

use allhands::Team;
use allhands_core::cuda::{Stream, Timer};
use anyhow::Result;

use super::batch::Batch;
use super::measure::{checked_run, stop_if_interrupted, summarise};
use super::{Buffers, Call, Memory, Method, Timing, check};
use crate::world::World;

/// A rank's stream, and the team whose calls go on it.
pub(super) struct StreamBench<'a> {
    world: &'a World,
    /// Not the world's, since calls on streams slow a team's host calls down.
    team: Team,
    stream: Stream,
}

impl<'a> StreamBench<'a> {
    pub fn new(world: &'a World, memory: &Memory) -> Result<Self> {
        let open = || Ok(Self { world, team: world.team.duplicate()?, stream: memory.new_stream(&world.context)? });
        world.agree(open())
    }

    /// As [`measure`](super::measure()), but each sample is the mean of a batch.
    pub fn measure(&self, call: Call, method: &Method) -> Result<Timing> {
        let world = self.world;
        let sets = world.agree(method.allocate(world, call))?;
        let timer = world.agree(Timer::new(&self.stream).map_err(Into::into))?;
        let variants = method.variants(call, &sets);
        let first = variants[0];
        let last = variants[variants.len() - 1];
        let mut first_alone = self.batch(once(first))?;
        let mut last_alone = self.batch(once(last))?;
        let mut batches = self.batches(&variants, method.batch())?;
        if method.memory.is_in_graph() {
            // A team's first call on a stream sets it up, which is no work for a graph.
            self.run(&first_alone)?;
            for batch in batches.iter_mut().chain([&mut first_alone, &mut last_alone]) {
                world.agree(batch.capture())?;
                // The first replay also uploads the graph.
                self.run(batch)?;
            }
        }

        let check =
            |batch: &Batch, (call, buffers), seed| checked_run(world, world, call, buffers, seed, || self.run(batch));
        check(&first_alone, first, method.seed)?;
        if call.in_place || sets.len() > 1 {
            world.agree(sets.iter().try_for_each(check::clear))?;
        }
        let nanos = self.timed_runs(&batches, &timer, method)?;
        // A whole batch has a known result only if no call changes the input of the next.
        if !call.in_place && variants.iter().all(|(variant, _)| variant.root == first.0.root) {
            check(&batches[0], first, method.seed.wrapping_add(1))?;
        }
        check(&last_alone, last, !method.seed)?;
        summarise(world, nanos)
    }

    fn batch<'b>(&'b self, calls: impl Iterator<Item = (Call, &'b Buffers)>) -> Result<Batch<'b>> {
        self.world.agree(Batch::new(&self.team, &self.stream, calls))
    }

    /// Enough batches of `len` calls for every variant to have its turn.
    fn batches<'b>(&'b self, variants: &[(Call, &'b Buffers)], len: usize) -> Result<Vec<Batch<'b>>> {
        let mut turns = variants.iter().copied().cycle();
        (0..variants.len().div_ceil(len)).map(|_| self.batch(turns.by_ref().take(len))).collect()
    }

    fn run(&self, batch: &Batch) -> Result<()> {
        self.world.agree(batch.run(|| Ok(())))
    }

    fn timed_runs(&self, batches: &[Batch], timer: &Timer, method: &Method) -> Result<Vec<u64>> {
        let len = method.batch();
        let time = |batch: &Batch| {
            let started = timer.start();
            // The peers wait for the calls even if the timer has failed.
            batch.run(|| Ok(started.and_then(|()| timer.stop())?))?;
            Ok(timer.elapsed()?.as_nanos() as u64 / len as u64)
        };
        let untimed = method.warmup.div_ceil(len);
        let mut nanos = Vec::new();
        for batch in batches.iter().cycle().take(untimed + method.iterations.div_ceil(len)) {
            stop_if_interrupted(self.world)?;
            nanos.push(self.world.agree(time(batch))?);
        }
        Ok(nanos.split_off(untimed))
    }
}
