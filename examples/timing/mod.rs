//! Times two ways of doing something against each other.

use std::time::Instant;

use allhands::{Op, Result, Team};

const BATCHES: usize = 21;

/// The microseconds for one step of each way: the median batch, on its slowest rank. The ways take turns, so that a
/// change in the machine's mood hits both.
pub fn compare(team: &Team, steps: usize, mut ways: [&mut dyn FnMut() -> Result<()>; 2]) -> Result<[f64; 2]> {
    let mut times = [[0.0; BATCHES]; 2];
    for batch in 0..BATCHES {
        for (way, times) in ways.iter_mut().zip(&mut times) {
            way()?;
            team.barrier()?;
            let started = Instant::now();
            (0..steps).try_for_each(|_| way())?;
            times[batch] = team.allreduce_one(started.elapsed().as_secs_f64() * 1e6 / steps as f64, Op::Max)?;
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(BATCHES / 2, f64::total_cmp).1))
}
