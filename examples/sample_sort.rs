//! Sorts numbers that are spread over all ranks, so that each rank ends up with one range of them.
//!
//! `allhands run --ranks 4 -- target/release/examples/sample_sort`

use allhands::{Context, Result, Team};

/// More samples make the ranges more equal.
const SAMPLES_FROM_EACH_RANK: usize = 64;

/// Gives this rank's part of the sorted whole.
pub fn sort(team: &Team, mut values: Vec<u64>) -> Result<Vec<u64>> {
    values.sort_unstable();
    let step = values.len().div_ceil(SAMPLES_FROM_EACH_RANK).max(1);
    let mut samples = team.allgather_vecs(&Vec::from_iter(values.iter().copied().step_by(step)))?.concat();
    samples.sort_unstable();

    let mut rest = &values[..];
    let mut parts = Vec::new();
    for rank in 1..=team.size() {
        let splitter = samples.get(rank * samples.len() / team.size());
        let (part, later) = rest.split_at(rest.partition_point(|value| splitter.is_none_or(|limit| value < limit)));
        parts.push(part);
        rest = later;
    }
    let mut sorted = team.alltoall_vecs(&parts)?.concat();
    sorted.sort();
    Ok(sorted)
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    let sorted = sort(&world, (0..1_000_000).map(|_| random.u64(..1_000_000_000)).collect())?;
    println!("rank {} has {} numbers, from {:?} to {:?}", world.rank(), sorted.len(), sorted.first(), sorted.last());
    Ok(())
}
