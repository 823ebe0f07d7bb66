//! Two tokio tasks that each add up their own counters over all ranks. The runtime has one thread and no timer: a task
//! that awaits a call is woken when that has finished.
//!
//! `allhands run --ranks 4 -- target/release/examples/tokio_tasks`

use allhands::{Call, Context, InPlace, Op, Result, Team};
use tokio::sync::mpsc;

/// For each task.
pub const BATCHES: u64 = 50;

/// Sums each batch over the team as it comes, and gives the total of all.
async fn sum_batches(team: Team, mut batches: mpsc::Receiver<Vec<u64>>) -> Result<u64> {
    let mut total = 0;
    while let Some(batch) = batches.recv().await {
        let (_, sums) = team.submit(Call::allreduce(InPlace, batch, Op::Sum))?.await?;
        total += sums.iter().sum::<u64>();
    }
    Ok(total)
}

/// Feeds one task with small batches of ones and another with large ones, and gives their totals.
pub async fn count(team: &Team, lengths: [usize; 2]) -> Result<Vec<u64>> {
    let mut tasks = Vec::new();
    for length in lengths {
        let (sender, receiver) = mpsc::channel(4);
        // The tasks run in any order, so each has a team of its own.
        tasks.push(tokio::spawn(sum_batches(team.duplicate()?, receiver)));
        tokio::spawn(async move {
            for _ in 0..BATCHES {
                // This fails only if the other task has, which reports why.
                let _ = sender.send(vec![1; length]).await;
            }
        });
    }
    let mut totals = Vec::new();
    for task in tasks {
        totals.push(task.await.expect("the task does not panic")?);
    }
    Ok(totals)
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let totals = runtime.block_on(count(&world, [4, 100_000]))?;
    if world.rank() == 0 {
        println!("totals: {totals:?}");
    }
    Ok(())
}
