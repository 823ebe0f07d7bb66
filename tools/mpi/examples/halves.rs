//! Splits the job with MPI, and sums within each half with Allhands.

use allhands::Op;
use mpi::topology::Color;
use mpi::traits::Communicator;

fn main() -> allhands::Result<()> {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    let half =
        world.split_by_color_with_key(Color::with_value(world.rank() % 2), -world.rank()).expect("it has a color");

    let context = allhands_mpi::context(&world)?;
    let team = allhands_mpi::team(&context, &world, &half)?;
    let sum = team.allreduce_one(world.rank(), Op::Sum)?;
    println!("rank {} is member {} of a half whose ranks add up to {sum}", world.rank(), team.rank());
    Ok(())
}
