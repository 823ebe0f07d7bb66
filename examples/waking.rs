//! Measures waits: how soon a rank that sleeps resumes, and what a small call costs beside busy processes.
//!
//! `allhands run --ranks 2 -- target/release/examples/waking`

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use allhands::{Context, Op, Result, Team};

const WAITS: usize = 41;
const LATENESS: Duration = Duration::from_millis(50);
const CALLS: u32 = 20_000;
/// The busy processes end by themselves, also if this one is killed.
const BUSY_FOR: Duration = Duration::from_secs(60);

/// All ranks must be on one machine, so that they share this clock.
fn microseconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_secs_f64() * 1e6
}

/// The median time from the last rank's late arrival at a call until rank 0 has returned from it.
fn time_to_resume(team: &Team) -> Result<f64> {
    let mut times = [0.0; WAITS];
    for time in &mut times {
        if team.rank() == team.size() - 1 {
            std::thread::sleep(LATENESS);
        }
        let latest_arrival = team.allreduce_one(microseconds(), Op::Max)?;
        *time = microseconds() - latest_arrival;
    }
    Ok(*times.select_nth_unstable_by(WAITS / 2, f64::total_cmp).1)
}

/// The mean time of an 8-byte allreduce while there is a busy process for each core.
fn time_beside_busy_processes(team: &Team) -> Result<f64> {
    let cores = if team.rank() == 0 { std::thread::available_parallelism()?.get() } else { 0 };
    let start = |_| Command::new(std::env::current_exe()?).arg("busy").stdin(Stdio::null()).spawn();
    let mut busy = (0..cores).map(start).collect::<std::io::Result<Vec<_>>>()?;
    team.barrier()?;
    let started = Instant::now();
    let outcome = (0..CALLS).try_for_each(|_| team.allreduce_one(1.0, Op::Sum).map(drop));
    let time = started.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS);
    for process in &mut busy {
        process.kill()?;
        process.wait()?;
    }
    outcome.map(|()| time)
}

fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|argument| argument == "busy") {
        let started = Instant::now();
        while started.elapsed() < BUSY_FOR {}
        return Ok(());
    }
    let world = Context::from_env()?.world();
    let resuming = time_to_resume(&world)?;
    let beside_busy = time_beside_busy_processes(&world)?;
    if world.rank() == 0 {
        println!("resuming after {LATENESS:?}: {resuming:.1} us");
        println!("an 8-byte allreduce with a busy process for each core: {beside_busy:.1} us");
    }
    Ok(())
}
