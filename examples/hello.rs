//! The smallest job: `allhands run --ranks 4 -- target/debug/examples/hello`.

use allhands::{Context, Op};

fn main() -> allhands::Result<()> {
    let world = Context::from_env()?.world();
    let total = world.allreduce_one(world.rank() + 1, Op::Sum)?;
    println!("rank {} of {}: the total is {total}", world.rank(), world.size());
    Ok(())
}
