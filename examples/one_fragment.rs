//! Times a hierarchical allreduce whose pipeline has one fragment against the same one without a pipeline.
//!
//! `allhands run --ranks 4 --nodes 2 -- target/release/examples/one_fragment`

mod timing;

use allhands::{Call, Config, Context, Identity, InPlace, Op, Rendezvous, Result};

fn main() -> Result<()> {
    let mut config = Config::from_env(None, None)?;
    let mut rendezvous = Rendezvous::meet(&Identity::from_env()?, &config.settings())?;
    config.set("CL_HIER_TUNE", "allreduce:inf:@rab")?;
    let mut world_with = |pipeline| -> Result<_> {
        config.set("CL_HIER_ALLREDUCE_RAB_PIPELINE", pipeline)?;
        Ok(Context::new(&mut rendezvous, config.clone())?.world())
    };
    let (plain, pipelined) = (world_with("n")?, world_with("thresh=0:fragsize=1m:nfrags=1:pdepth=2:ordered")?);
    for bytes in [8, 4 << 10, 256 << 10] {
        let [mut first, mut second] = [(); 2].map(|()| vec![0u32; bytes / size_of::<u32>()]);
        let [without, with] = timing::compare(
            &plain,
            200,
            [&mut || plain.run(Call::allreduce(InPlace, &mut first, Op::Sum)), &mut || {
                pipelined.run(Call::allreduce(InPlace, &mut second, Op::Sum))
            }],
        )?;
        if plain.rank() == 0 {
            println!(
                "{bytes:>7} bytes: plain {without:7.2} us, one fragment {with:7.2} us, ratio {:.2}",
                with / without
            );
        }
    }
    Ok(())
}
