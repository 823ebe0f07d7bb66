//! Ranks that are killed, exit or abort.

use allhands_control::{Event, PeerState};

use super::*;
use crate::job::WORLD;
use crate::network::{REFUSED, TIMED_OUT};

fn has_died(job: &Job, rank: Rank) -> String {
    format!("lost a peer on team \"world\": {} has died", job.name(rank))
}

/// Kills the victims at once while all others wait for them. Each of those must blame one of them.
fn kill_together(job: &mut Job, victims: &[Rank]) {
    let survivors = job.all_but(victims);
    job.call_on(&survivors, allreduce(job.setup, WORLD));
    job.pass(seconds(0.15));
    for victim in victims {
        job.kill(*victim);
    }
    job.pass(seconds(0.5));
    for rank in survivors {
        let blamed = job.error(rank, WORLD).team_rank.unwrap() as Rank;
        assert!(victims.contains(&blamed), "rank {rank} blames {blamed}");
        job.assert_error(&[rank], WORLD, ErrorKind::PeerLost, blamed, &has_died(job, blamed));
    }
}

#[test]
fn a_killed_rank_is_named() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let victim = job.any_rank();
        kill_together(&mut job, &[victim]);
    });
}

#[test]
fn one_of_several_killed_ranks_is_named() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let victims = [job.any_rank(), job.any_rank(), job.any_rank()];
        kill_together(&mut job, &victims);
    });
}

#[test]
fn one_of_a_killed_hosts_ranks_is_named() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let victims: Vec<_> = setup.host_of(job.any_rank()).collect();
        kill_together(&mut job, &victims);
    });
}

#[test]
fn a_rank_that_is_killed_with_all_its_neighbours_is_found() {
    on_small_jobs(|setup| {
        // In the smallest job, too few ranks would be left.
        let setup = Setup { size: setup.size.max(27), ..setup };
        let mut job = Job::start(setup);
        let victim = setup.size / 2;
        let waiter = victim + 2;
        let pair = job.create_team(Some("pair"), [waiter, victim]);
        job.call_on(&[waiter], allreduce(setup, pair));
        let steps = [0, 1, 4, 16, 64, 256, 1024].into_iter().filter(|step| *step < setup.size / 2);
        for rank in steps.flat_map(|step| [victim - step, victim + step]) {
            job.kill(rank);
        }
        job.pass(setup.link_timeout + seconds(1.0));
        // Nobody saw it die. A refused connection does not tell how it went, nor across hosts that it did.
        let what = match setup.host_of(waiter).contains(&victim) {
            true => "has exited or destroyed its context, but a call still needs it".to_owned(),
            false => format!("cannot be reached from {}: {REFUSED}", setup.process(waiter).host),
        };
        let message = format!("lost a peer on team \"pair\": {} {what}", job.name(victim));
        job.assert_error(&[waiter], pair, ErrorKind::PeerLost, 1, &message);
    });
}

#[test]
fn a_rank_that_is_killed_with_unread_data_is_named() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let victim = job.any_rank();
        job.set_stopped(victim, true);
        // A survey leaves unread data on all its links, so that each is reset.
        job.tell((victim + 1) % setup.size, Event::AskStatus);
        kill_together(&mut job, &[victim]);
    });
}

#[test]
fn the_first_death_is_blamed_when_others_exit_on_the_error() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let victim = job.any_rank();
        let mut random = job.random.fork();
        job.on_error(|_| vec![compute(0.01 * random.f64()), if random.bool() { Step::Exit } else { Step::Close }]);
        job.run(|_| vec![compute(0.1 * random.f64()), Step::Call(allreduce(setup, WORLD))]);
        job.kill(victim);
        job.pass(seconds(1.0));
        job.assert_error(&job.all_but(&[victim]), WORLD, ErrorKind::PeerLost, victim, &has_died(&job, victim));
        assert!(job.ranks().all(|rank| job.reactor(rank).has_exited));
        job
    });
}

#[test]
fn a_death_fails_only_the_teams_that_need_the_rank() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let odd: Vec<_> = job.ranks().rev().filter(|rank| rank % 2 == 1).collect();
        let even: Vec<_> = job.ranks().filter(|rank| rank % 2 == 0).collect();
        let odd_team = job.create_team(Some("odd"), odd.clone());
        let even_team = job.create_team(Some("even"), even.clone());
        job.kill(odd[0]);
        job.run_on(even[1], vec![compute(1.0)]);
        job.call_on(&odd[1..], allreduce(setup, odd_team));
        job.call_on(&even, allreduce(setup, even_team));
        job.pass(seconds(1.5));
        let message = format!("lost a peer on team \"odd\": {} has died", job.name(odd[0]));
        job.assert_error(&odd[1..], odd_team, ErrorKind::PeerLost, 0, &message);
        assert!(even.iter().all(|rank| job.application(*rank).completed_calls == 1));
        assert_eq!(job.first_failure(WORLD), None);
    });
}

#[test]
fn a_rank_that_closes_early_is_named() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let early = job.any_rank();
        let call = Step::Call(allreduce(setup, WORLD));
        job.run(|rank| vec![call, if rank == early { Step::Close } else { call }]);
        job.pass(seconds(1.5));
        let what = "has exited or destroyed its context, but a call still needs it";
        let message = format!("lost a peer on team \"world\": {} {what}", job.name(early));
        job.assert_error(&job.all_but(&[early]), WORLD, ErrorKind::PeerLost, early, &message);
    });
}

#[test]
fn ranks_that_exit_after_their_last_call_fail_nobody() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        job.run_on(2, vec![compute(1.0)]);
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD)), Step::Exit]);
        job.pass(seconds(2.0));
        job.assert_finished();
    });
}

#[test]
fn a_host_that_loses_power_is_named_after_the_link_timeout() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let host = setup.host_of(job.any_rank());
        let survivors = job.all_but(&Vec::from_iter(host.clone()));
        job.power_off(host.clone());
        job.call_on(&survivors, allreduce(setup, WORLD));
        job.pass(setup.link_timeout);
        job.assert_no_failure();
        job.pass(seconds(1.0));
        for rank in survivors {
            let error = job.error(rank, WORLD);
            let blamed = error.team_rank.unwrap() as Rank;
            assert!(host.contains(&blamed) && error.kind == ErrorKind::PeerLost, "{error:?}");
            let start = format!("lost a peer on team \"world\": {} cannot be reached from host", job.name(blamed));
            assert!(error.message.starts_with(&start) && error.message.ends_with(TIMED_OUT), "{error:?}");
        }
    });
}

#[test]
fn an_abort_reaches_every_member() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let culprit = job.any_rank();
        job.run_on(culprit, vec![compute(0.05), Step::Abort(WORLD, "bad input"), Step::Exit]);
        job.call_on(&job.all_but(&[culprit]), allreduce(setup, WORLD));
        job.pass(seconds(0.1));
        let message = format!("team \"world\" was aborted by {}: bad input", job.name(culprit));
        job.assert_error(&job.all_but(&[]), WORLD, ErrorKind::Aborted, culprit, &message);
    });
}

#[test]
fn a_rank_that_was_written_off_learns_of_it() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        job.set_stopped(3, true);
        job.tell(0, Event::DeclareDead(3));
        job.pass(seconds(1.0));
        job.set_stopped(3, false);
        job.call_on(&[3], allreduce(setup, WORLD));
        job.pass(seconds(1.0));
        let message = format!("lost a peer on team \"world\": {} was declared dead by the others", job.name(3));
        job.assert_error(&[3], WORLD, ErrorKind::PeerLost, 3, &message);
        for rank in job.ranks() {
            assert_eq!(job.log(rank).peer_states, [(3, PeerState::Dead)].into(), "on rank {rank}");
        }
    });
}

#[test]
fn many_deaths_travel_together() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        kill_together(&mut job, &Vec::from_iter(0..setup.ranks_per_host.max(setup.size / 64)));
        job
    });
}

#[test]
fn a_later_call_blames_the_earliest_death() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let victims = [4, 1, 6];
        for victim in victims {
            job.kill(victim);
            job.pass(seconds(0.1));
        }
        let survivors = job.all_but(&victims);
        job.call_on(&survivors, allreduce(setup, WORLD));
        job.pass(seconds(0.5));
        job.assert_error(&survivors, WORLD, ErrorKind::PeerLost, 4, &has_died(&job, 4));
    });
}
