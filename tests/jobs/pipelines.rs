//! Pipelined hierarchical calls, and persistent requests.

use allhands::{Call, Op, Result};
use allhands_core::Collective::{self, *};

use crate::dawdle;
use crate::harness::{Job, argument, job};
use crate::reference::Case;

const ORDERS: [&str; 3] = ["parallel", "ordered", "sequential"];

/// Forces `rab` and `2step`, with a pipeline of this shape.
pub fn pipelined(job: &Job, shape: &str) -> Job {
    let job = job.env("UCC_CL_HIER_TUNE", "allreduce:inf:@rab#bcast,reduce:inf:@2step");
    ["ALLREDUCE_RAB", "BCAST_2STEP", "REDUCE_2STEP"]
        .iter()
        .fold(job, |job, name| job.env(&format!("UCC_CL_HIER_{name}_PIPELINE"), format!("thresh=0:{shape}")))
}

#[test]
fn a_thousand_skewed_reposts_are_right_in_any_start_order() {
    let job = job(|context| {
        let (world, mut random) = (context.world(), fastrand::Rng::with_seed(context.rank() as u64));
        let cases = [(Allreduce, 0, false), (Allreduce, 0, true), (Bcast, 1, true), (Reduce, 3, false)];
        let prepare =
            |(collective, root, in_place)| Case { collective, count: 301, root, in_place }.on(&world).persistent();
        let mut requests = cases.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        for round in 0..1000 {
            random.shuffle(&mut requests);
            for request in &mut requests {
                dawdle(&mut random, 50);
                request.start(round)?;
            }
            requests.iter_mut().rev().try_for_each(|request| request.finish())?;
        }
        Ok(())
    });
    for (order, layout) in ORDERS.into_iter().flat_map(|order| ["2+2", "3+1", "0,1,0,1"].map(|layout| (order, layout)))
    {
        let trace =
            pipelined(&job, &format!("fragsize=256:pdepth=3:{order}")).env("UCC_COLL_TRACE", "info").on(layout).pass();
        let is_as_asked =
            |line: &&str| line.contains("CL_HIER") && line.contains("5 fragments") && line.contains(order);
        assert_eq!(trace.lines().filter(is_as_asked).count(), 4, "{trace}");
    }
}

#[test]
fn a_short_last_fragment_is_exact() {
    let job = job(|context| {
        let counts = (1..=5).flat_map(|whole| [64 * whole - 1, 64 * whole, 64 * whole + 1]).chain(1..=7);
        for (count, collective) in counts.flat_map(|count| [Allreduce, Bcast, Reduce].map(|it| (count, it))) {
            Case { root: count % 6, ..Case::new(collective, count) }.on(&context.world()).run(count as u64)?;
        }
        Ok(())
    });
    ORDERS.iter().for_each(|order| pipelined(&job, &format!("fragsize=256:nfrags=1:{order}")).pass_on(&["3+3"]));
}

#[test]
fn two_slots_serve_140_000_fragments() {
    let job = job(|context| {
        [300, argument()].into_iter().try_for_each(|fragments| {
            let mut request = Case::new(Allreduce, 16 * fragments).on(&context.world()).persistent()?;
            (0..3).try_for_each(|round| request.start(round).and_then(|()| request.finish()))
        })
    });
    for (order, fragments) in ORDERS.into_iter().zip([140_000, 1000, 1000]) {
        pipelined(&job, &format!("fragsize=64:pdepth=2:{order}")).with(fragments).on("2+2").pass();
    }
}

#[test]
fn every_persistent_collective_reads_its_input_at_each_start() {
    job(|context| {
        for (collective, in_place) in Collective::ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let trial = Case { collective, count: 3, root: 2, in_place }.on(&context.world());
            drop(trial.clone().persistent()?);
            let mut request = trial.persistent()?;
            (0..100).try_for_each(|round| request.start(round).and_then(|()| request.finish()))?;
        }
        Ok(())
    })
    .pass_on(&["4", "2+2"]);
}

#[test]
fn a_persistent_request_never_meets_one_of_70_000_later_calls() {
    job(|context| {
        let (world, mut random) = (context.world(), fastrand::Rng::with_seed(context.rank() as u64));
        let mut request = world.persistent(Call::allreduce(vec![0], vec![0], Op::Sum))?;
        for round in 0..70_000i64 {
            request.src()?[0] = round;
            request.start()?;
            dawdle(&mut random, 2000);
            assert_eq!((world.allreduce_one(-round, Op::Sum)?, request.dst()?[0]), (-4 * round, 4 * round));
            if round % 1000 == 0 {
                world.duplicate()?.barrier()?;
            }
        }
        Ok(())
    })
    .on("4")
    .pass();
}
