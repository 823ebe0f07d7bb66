//! Times 10,000 outstanding allreduces against 1,000. A linear cost gives a ratio of 10, and a quadratic one 100.
//!
//! `allhands run --ranks 2 -- target/release/examples/outstanding`

mod timing;

use allhands::{Call, Context, InPlace, Op, Result, Team};

/// Rank 0 joins in only when the others have started all their calls, so that these really pile up.
fn pile_up(team: &Team, signal: &Team, calls: usize) -> Result<()> {
    let mut values = vec![[1]; calls];
    allhands::scope(|scope| {
        if team.rank() == 0 {
            signal.barrier()?;
        }
        values
            .iter_mut()
            .try_for_each(|value| team.start(scope, Call::allreduce(InPlace, value, Op::Sum)).map(drop))?;
        if team.rank() == 0 { Ok(()) } else { signal.barrier() }
    })?;
    assert!(values.iter().all(|sum| *sum == [team.size()]));
    Ok(())
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let signal = world.duplicate()?;
    let [few, many] =
        timing::compare(&world, 1, [&mut || pile_up(&world, &signal, 1000), &mut || pile_up(&world, &signal, 10_000)])?;
    if world.rank() == 0 {
        println!("1,000 calls: {few:.0} us, 10,000 calls: {many:.0} us, ratio {:.1}", many / few);
    }
    Ok(())
}
