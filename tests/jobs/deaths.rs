//! Ranks die or fail; the others hear of it, and go on.

use std::time::{Duration, Instant};

use allhands::{Call, Config, Context, Error, ErrorKind, Identity, InPlace, Oob, Op, Rendezvous, Result};
use allhands_core::Collective::Allreduce;
use fastrand::Rng;

use crate::harness::{argument, bare_job, die, job, own_rank, say};
use crate::reference::Case;
use crate::{context_with, side_by_side};

/// The promise is a second. The rest is for a host that runs other jobs too.
const NOTICE: Duration = Duration::from_secs(5);

#[track_caller]
fn assert_lost(error: &Error, victim: usize) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(victim)), "{error}");
    assert!(error.to_string().contains(&format!("rank {victim} on")), "{error}");
}

#[test]
fn survivors_regroup_after_a_leader_or_follower_dies_in_mid_pipeline() {
    let job = job(|context| {
        let (world, victim) = (context.world(), argument::<usize>());
        let mut request = world.persistent(Call::allreduce(InPlace, vec![1u32; 16 << 20], Op::Sum))?;
        world.barrier()?;
        request.start()?;
        if world.rank() == victim {
            (0..3).try_for_each(|_| request.test().map(|is_done| assert!(!is_done)))?;
            die();
        }
        let started = Instant::now();
        assert_lost(&request.wait().unwrap_err(), victim);
        say(format_args!("noticed after {:?}", started.elapsed()));
        assert!(started.elapsed() < NOTICE);
        let survivors = world.regroup()?;
        assert!(
            survivors.members().eq((0..4).filter(|rank| *rank != victim)) && context.lost_ranks().contains(&victim)
        );
        Case::new(Allreduce, 1 << 20).on(&survivors).run(0)
    });
    for victim in [0, 3] {
        print!("{}", job.on("2+2").with(victim).tolerant().run().expect_done(3));
    }
}

#[test]
fn survivors_agree_when_several_ranks_go_at_different_times() {
    let job = job(|context| {
        let (mut team, mut step) = (context.world(), 0u64);
        while step < 60 {
            match (context.rank(), step) {
                (1 | 4 | 5, 10..) | (0, 20..) => die(),
                (2 | 7, 30..) => return Ok(()),
                _ => {}
            }
            step = match Case::new(Allreduce, 1000).on(&team).run(step) {
                Ok(()) => step + 1,
                Err(_) => loop {
                    team = team.regroup()?;
                    if let Ok(agreed) = team.allreduce_one(step, Op::Min) {
                        break agreed;
                    }
                },
            };
        }
        assert!(team.members().eq([3, 6, 8]));
        Ok(())
    });
    side_by_side(&["9", "4+2+3"], 2, |layout| drop(job.on(layout).tolerant().run().expect_done(5)));
}

#[test]
fn two_hundred_random_kills_give_no_hang_wrong_result_or_leftover() {
    let job = bare_job(|| {
        let (mut shared, size) = (Rng::with_seed(argument()), Identity::from_env()?.size);
        let (victim, delay) = (shared.usize(..size), Duration::from_micros(shared.u64(..20_000)));
        let world = Context::from_env()?.world();
        if own_rank() == victim {
            std::thread::spawn(move || {
                std::thread::sleep(delay);
                die()
            });
        }
        let step = |round| Case::random(&mut shared, size, &[1, 300, 40_000]).on(&world.duplicate()?).run(round);
        assert_lost(&(0..).try_for_each(step).unwrap_err(), victim);
        Case::new(Allreduce, 1000).on(&world.regroup()?).run(0)
    });
    side_by_side(&Vec::from_iter(0..200), 12, |seed: &usize| {
        let (layout, survivors) = [("3", 2), ("2+2", 3), ("1+1+1", 2), ("3+1", 3)][seed % 4];
        job.on(layout).with(seed).tolerant().run().expect_done(survivors);
    });
}

#[test]
fn a_killed_job_has_named_nothing_and_its_name_is_free_again() {
    let name = format!("killed-{}", std::process::id());
    let job = bare_job(|| {
        let identity = Identity { job: argument(), ..Identity::from_env()? };
        let world = Context::new(&mut Rendezvous::meet(&identity, &Default::default())?, Config::default())?.world();
        for round in 0.. {
            Case::new(Allreduce, 100_000).on(&world.duplicate()?).run(round)?;
            if round == 2 {
                let maps = std::fs::read_to_string("/proc/self/maps")?;
                let shared: Vec<_> = maps.lines().filter(|line| line.contains("s 0")).collect();
                say(!shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")));
            }
        }
        Ok(())
    });
    for _ in 0..2 {
        let mut running = job.on("4").with(&name).start();
        (0..4).for_each(|_| assert_eq!(running.line(), "true"));
        running.ranks.signal(libc::SIGKILL);
        assert_ne!(running.finish().outcome.exit_code(), 0);
    }
}

/// Forks a child that only holds this process's descriptors for a while.
fn fork_idle_child(seconds: u32) -> libc::pid_t {
    // SAFETY: the child makes only async-signal-safe calls.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::sleep(seconds);
            libc::_exit(0);
        }
        child
    }
}

#[test]
fn a_forked_child_that_holds_a_tcp_connection_neither_disturbs_calls_nor_hides_that_its_parent_has_left() {
    let job = job(|control| {
        let world = context_with(&[])?.world();
        Case::new(Allreduce, 1 << 18).on(&world).run(0)?;
        let child = (world.rank() == 1).then(|| fork_idle_child(4 * NOTICE.as_secs() as u32));
        Case::new(Allreduce, 1 << 18).on(&world).run(1)?;
        if let Some(child) = child {
            drop(world);
            control.world().barrier()?;
            // SAFETY: the call takes no pointers.
            assert_eq!(unsafe { libc::kill(child, libc::SIGKILL) }, 0);
            return Ok(());
        }
        assert_lost(&world.run(Call::barrier().timeout(NOTICE)).unwrap_err(), 1);
        control.world().barrier()
    });
    job.env("UCC_TLS", "self,shm,tcp").pass_on(&["1+1"]);
}

#[test]
fn a_death_is_noticed_once_the_forked_child_that_holds_the_tcp_connection_has_ended() {
    let job = job(|context| {
        let world = context.world();
        Case::new(Allreduce, 1000).on(&world).run(0)?;
        if world.rank() == 1 {
            fork_idle_child(2);
            die();
        }
        assert_lost(&world.run(Call::barrier().timeout(Duration::from_secs(2) + NOTICE)).unwrap_err(), 1);
        Ok(())
    });
    job.env("UCC_TLS", "self,shm,tcp").on("1+1").tolerant().run().expect_done(1);
}

/// Fails or dies in one of its exchanges.
struct Faulty {
    inner: Rendezvous,
    exchanges_left: usize,
    dies: bool,
}

impl Oob for Faulty {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        match self.exchanges_left.checked_sub(1) {
            Some(left) => self.exchanges_left = left,
            None if self.dies => die(),
            None => return Err(Error::invalid("the exchange broke")),
        }
        self.inner.allgather(mine)
    }
}

#[test]
fn a_rank_that_fails_at_any_step_of_set_up_fails_all() {
    let job = bare_job(|| {
        let (step, inner) = (argument::<usize>(), Rendezvous::meet(&Identity::from_env()?, &Default::default())?);
        let (victim, dies) = [(2, false), (2, true), (0, true)][step % 3];
        let exchanges_left = if own_rank() == victim { step / 3 } else { usize::MAX };
        Context::new(&mut Faulty { inner, exchanges_left, dies }, Config::from_env(None, None)?)?.world().barrier()
    });
    let reports = (0..).map(|step| (step, job.on("2+2").with(step).run()));
    let failures = reports.take_while(|(_, report)| report.outcome.first_failure.is_some());
    let check = |(step, report): (usize, crate::harness::Report)| {
        report.expect_errors(3, &format!("rank {} ", [2, 2, 0][step % 3]));
    };
    assert!(failures.map(check).count() >= 3 * 4);
}
