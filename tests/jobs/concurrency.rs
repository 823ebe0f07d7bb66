//! Many calls in flight, many threads, and ranks that run at different speeds.

use allhands::{Call, InPlace, Op, Result, Team};
use allhands_core::Collective::*;
use fastrand::Rng;

use crate::dawdle;
use crate::harness::{argument, job};
use crate::pipelines::pipelined;
use crate::reference::{Case, Trial};

/// Starts all trials, runs `meanwhile`, and waits for them in an order of this rank's own.
fn overlap(trials: &[Trial], round: u64, own: &mut Rng, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut buffers: Vec<_> = trials.iter().zip(round..).map(|(trial, round)| trial.buffers(round)).collect();
    allhands::scope(|scope| {
        let started = trials.iter().zip(&mut buffers).map(|(trial, buffers)| trial.start(scope, buffers));
        let mut waits = started.inspect(|_| dawdle(own, 100)).collect::<Result<Vec<_>>>()?;
        meanwhile()?;
        own.shuffle(&mut waits);
        waits.into_iter().try_for_each(|wait| wait())
    })?;
    trials
        .iter()
        .zip(&buffers)
        .zip(round..)
        .for_each(|((trial, (src, dst)), round)| trial.check(round, Some(src), dst));
    Ok(())
}

/// Three teams of random members in random order; those of them that this rank is in.
fn random_teams(world: &Team, shared: &mut Rng) -> Result<Vec<Option<Team>>> {
    let team = |_| {
        let mut members = Vec::from_iter(0..world.size());
        shared.shuffle(&mut members);
        members.truncate(shared.usize(1..=world.size()));
        members.contains(&world.rank()).then(|| world.subteam(members)).transpose()
    };
    (0..3).map(team).collect()
}

#[test]
fn random_mixes_on_overlapping_teams_are_right() {
    let job = job(|context| {
        let (mut shared, mut own) = (Rng::with_seed(argument()), Rng::with_seed(context.rank() as u64));
        for round in 0..6 {
            let mut queues = Vec::new();
            for team in random_teams(&context.world(), &mut shared)? {
                let mut random = shared.fork();
                let mut trial =
                    |team| Case::random(&mut random, Team::size(team), &[0, 1, 5, 300, 4097, 40_000]).on(team);
                queues.extend(team.iter().map(|team| (0..10).map(|_| trial(team)).collect::<Vec<_>>()));
            }
            // Each rank starts its teams' calls in its own order. A trial's data depends on its place in its team only.
            own.shuffle(&mut queues);
            nest(&queues, 100 * round, &mut own)?;
        }
        Ok(())
    });
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let nodes = random.u32(1..=3);
        let layout: Vec<_> = (0..random.usize(3..=7)).map(|_| random.u32(..nodes).to_string()).collect();
        job.with(seed).on(&layout.join(",")).pass();
    }
}

fn nest(queues: &[Vec<Trial>], round: u64, own: &mut Rng) -> Result<()> {
    let [first, rest @ ..] = queues else { return Ok(()) };
    overlap(first, round, &mut own.fork(), || nest(rest, round, own))
}

#[test]
fn a_blocking_call_overtakes_2000_pending_ones() {
    job(|context| {
        let (world, mut own) = (context.world(), Rng::with_seed(context.rank() as u64));
        let case = |index: usize| Case {
            root: index % 5,
            ..Case::new([Bcast, Allreduce, Alltoall][index % 3], 1 + index % 7 * 100)
        };
        let trials: Vec<_> = (0..2000).map(|index| case(index).on(&world)).collect();
        overlap(&trials, 0, &mut own, || Case::new(Allreduce, 9).on(&world).run(1))
    })
    .pass_on(&["5", "3+2"]);
}

#[test]
fn four_polling_threads_share_a_pipelined_context() {
    let job = job(|context| {
        let work = |team: Team, lane: u64| {
            let trial = Case::new(Allreduce, 40).on(&team);
            (0..10_000).try_for_each(|round| {
                overlap(std::slice::from_ref(&trial), 4 * round + lane, &mut Rng::with_seed(1), || Ok(()))
            })
        };
        let teams = (0..4).map(|_| context.world().duplicate()).collect::<Result<Vec<_>>>()?;
        let threads: Vec<_> =
            teams.into_iter().zip(0..).map(|(team, lane)| std::thread::spawn(move || work(team, lane))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    });
    pipelined(&job, "fragsize=64:pdepth=2:ordered").on("2+2").pass();
}

#[test]
fn tagged_calls_match_in_any_order() {
    job(|context| {
        let (world, mut own) = (context.world(), Rng::with_seed(context.rank() as u64));
        for round in 0..50 {
            let mut values: Vec<_> = (0..8u16).map(|tag| (tag, [tag + round])).collect();
            own.shuffle(&mut values);
            allhands::scope(|scope| {
                values.iter_mut().try_for_each(|(tag, value)| {
                    world.start(scope, Call::allreduce(InPlace, value, Op::Sum).tag(*tag)).map(drop)
                })
            })?;
            assert!(values.iter().all(|(tag, sum)| *sum == [4 * (tag + round)]));
        }
        Ok(())
    })
    .on("2+2")
    .pass();
}

#[test]
fn a_slow_rank_never_reads_an_earlier_round() {
    job(|context| {
        let (world, mut own) = (context.world(), Rng::with_seed(7));
        // A root that waits for nobody runs ahead until its slots are full.
        for round in 0..100_000 {
            if world.rank() == 2 {
                dawdle(&mut own, 300);
            }
            let mut value = [if world.rank() == 0 { round } else { u64::MAX }];
            world.bcast(&mut value, 0)?;
            assert_eq!(value, [round]);
            match round % 25_000 {
                0 => Case::new(Allreduce, 500_000).on(&world).run(round)?,
                20_000.. => assert_eq!(world.allreduce_one(round, Op::Sum)?, 4 * round),
                _ => {}
            }
        }
        Ok(())
    })
    .on("4")
    .pass();
}

/// Spinning would burn a time slice in each call: a minute of CPU time for each rank, whatever else the host runs.
#[test]
fn oversubscribed_ranks_give_their_core_away() {
    let job = job(|context| {
        for round in 0..10_000u64 {
            context.world().barrier()?;
            assert_eq!(context.world().allreduce_one(round, Op::Sum)?, 8 * round);
        }
        let mut used = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `used` is valid to write.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut used) };
        assert!(used.tv_sec < 5, "20,000 calls used {} s of CPU time", used.tv_sec);
        Ok(())
    });
    let cpus = allhands_tl::os::affinity().unwrap();
    let two: Vec<_> =
        (0..1024).filter(|cpu| cpus[cpu / 64] >> (cpu % 64) & 1 == 1).take(2).map(|cpu| cpu.to_string()).collect();
    job.under(&["taskset", "-c", &two.join(",")]).on("8").pass();
}
