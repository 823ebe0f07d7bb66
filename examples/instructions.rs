//! Repeats a small allreduce on two ranks, for `tools/bench/instructions` to count.
//!
//! Rank 0 never waits in a call, since rank 1 has started its own by then. It says so in another context, whose messages
//! are not in the call's way.

use allhands::{Call, Context, Op, Result, Team};

const WARM_UP_CALLS: i32 = 10;

#[inline(always)]
fn allreduce(team: &Team, value: &f64, sum: &mut f64) -> Result<()> {
    team.run(Call::allreduce(value, sum, Op::Sum))
}

#[unsafe(no_mangle)]
#[inline(never)]
fn counted_allreduce(team: &Team, value: &f64, sum: &mut f64) -> Result<()> {
    // Otherwise the compiler may make one function of this and the warm-up.
    allreduce(std::hint::black_box(team), value, sum)
}

fn main() -> Result<()> {
    let calls = std::env::args().nth(1).map_or(100, |calls| calls.parse().expect("the number of calls"));
    let world = Context::from_env()?.world();
    let signals = Context::from_env()?.world();
    assert_eq!(world.size(), 2, "it needs two ranks");
    for call in -WARM_UP_CALLS..calls {
        let value = f64::from(call);
        let mut sum = 0.0;
        if world.rank() == 0 {
            signals.recv(&mut [0u8], 1, 0)?;
            if call < 0 { allreduce(&world, &value, &mut sum) } else { counted_allreduce(&world, &value, &mut sum) }?;
        } else {
            let request = world.submit(Call::allreduce(vec![value], vec![0.0], Op::Sum))?;
            signals.send(&[0u8], 0, 0)?;
            // A rank that sleeps would have to be woken.
            while !request.test()? {}
            sum = request.wait()?.1[0];
        }
        assert_eq!(sum, 2.0 * value);
    }
    Ok(())
}
