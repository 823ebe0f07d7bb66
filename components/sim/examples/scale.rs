//! Times planning for one rank of a large team, and the simulation of a whole cluster.

use std::error::Error;
use std::hint::black_box;
use std::io::{Write, stdout};
use std::time::Instant;

use allhands_cl::{Fabric, Policy, Shape};
use allhands_schedule::Collective::Allreduce;
use allhands_settings::{TransportName, Tuning};
use allhands_sim::{Layout, Scenario};

const REPEATS: u32 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let tuning = Tuning::default();
    let fabric = Fabric::default();
    let policy = Policy { tuning: &tuning, network: TransportName::Tcp, fabric };
    for (ranks, nodes) in [(1024, 16), (10_240, 160), (65_536, 1024)] {
        let topology = Layout::even(ranks, nodes).topology(&Vec::from_iter(0..ranks as u32));
        for bytes in [8, 1 << 20, 160 << 20] {
            let call = Shape { element: 4, ..Shape::new(Allreduce, bytes) }.into();
            let plan = || policy.plan(topology.group(0), &call).map_err(|refusal| refusal.0);
            let start = Instant::now();
            (0..REPEATS).try_for_each(|_| black_box(plan()).map(drop))?;
            let time = start.elapsed() / REPEATS;
            let planned = plan()?;
            let choice = planned.choice;
            let tasks = planned.plan.graph(0).tasks().len();
            let scratch = planned.plan.scratch_bytes();
            writeln!(
                stdout(),
                "{ranks} ranks, {bytes} B: {choice}, {tasks} tasks, {scratch} B of scratch, planned in {time:.1?}"
            )?;
        }
    }
    let start = Instant::now();
    let scenario = Scenario { fabric, ..Scenario::new(Allreduce, 1 << 18, 4096, 64) };
    let report = scenario.report(&tuning)?;
    Ok(writeln!(stdout(), "4096 ranks on 64 nodes, 1 MiB, simulated in {:.1?}: {report}", start.elapsed())?)
}
