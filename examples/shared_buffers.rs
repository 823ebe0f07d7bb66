//! Times allreduce on shared buffers against ordinary ones.
//!
//! `allhands run --ranks 2 -- target/release/examples/shared_buffers`

mod timing;

use allhands::{Call, Context, Op, Result, Team};

/// A program changes its input between calls, so peers never find it in their own caches.
fn step(team: &Team, src: &mut [f32], dst: &mut [f32]) -> Result<()> {
    src.iter_mut().step_by(16).for_each(|element| *element += 1.0);
    team.run(Call::allreduce(src, dst, Op::Sum))
}

fn main() -> Result<()> {
    let context = Context::from_env()?;
    let world = context.world();
    for bytes in [64 << 10, 1 << 20, 16 << 20] {
        let len = bytes / size_of::<f32>();
        let (mut src, mut dst) = (vec![0.0; len], vec![0.0; len]);
        let (mut shared_src, mut shared_dst) = (context.allocate_shared(len)?, context.allocate_shared(len)?);
        let [ordinary, shared] = timing::compare(
            &world,
            (32 << 20) / bytes,
            [&mut || step(&world, &mut src, &mut dst), &mut || step(&world, &mut shared_src, &mut shared_dst)],
        )?;
        assert!(dst[0] > 0.0 && dst == *shared_dst);
        if world.rank() == 0 {
            println!(
                "{bytes:>9} bytes: ordinary {ordinary:8.1} us, shared {shared:8.1} us, gain {:.2}",
                ordinary / shared
            );
        }
    }
    Ok(())
}
