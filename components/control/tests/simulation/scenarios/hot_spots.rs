//! Calls in which all ranks wait for one, or one for all. That rank must cost no more than the others.

use super::*;
use crate::job::WORLD;
use crate::network::Cut;

fn broadcast() -> Vec<Step> {
    vec![Step::Call(Call::new(WORLD, Algorithm::FlatBroadcast { root: 0 }))]
}

#[test]
fn all_wait_for_a_late_root() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        job.run_on(0, vec![compute(2.0)]);
        job.run(|_| broadcast());
        job.pass(seconds(2.1));
        job.assert_finished();
        job
    });
}

#[test]
fn all_wait_for_a_stopped_root() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        job.set_stopped(0, true);
        job.run(|_| broadcast());
        job.pass(seconds(1.5));
        job.set_stopped(0, false);
        job.pass(seconds(0.1));
        job.assert_finished();
        job
    });
}

/// The root makes the call, but sends nothing until it has heard from a rank that is late by this much.
fn wait_for_a_root_that_has_arrived(job: &mut Job, late: Rank, delay: Duration) {
    job.run_on(late, vec![Step::Compute(delay)]);
    job.run(|_| vec![Step::Call(Call::new(WORLD, Algorithm::FlatAllreduce))]);
}

#[test]
fn all_wait_for_a_root_that_has_arrived() {
    at_every_size(|setup| {
        let mut job = Job::start(Setup { link_timeout: seconds(30.0), ..setup });
        wait_for_a_root_that_has_arrived(&mut job, 1, seconds(3.0));
        job.pass(seconds(3.1));
        job.assert_finished();
        job
    });
}

#[test]
fn all_wait_for_a_root_that_is_stopped_after_it_has_arrived() {
    at_every_size(|setup| {
        let mut job = Job::start(Setup { link_timeout: seconds(30.0), ..setup });
        wait_for_a_root_that_has_arrived(&mut job, 1, seconds(2.0));
        job.pass(seconds(0.9));
        job.set_stopped(0, true);
        job.pass(seconds(2.0));
        job.set_stopped(0, false);
        job.pass(seconds(0.1));
        job.assert_finished();
        job
    });
}

#[test]
fn all_wait_for_a_root_behind_a_stopped_relay() {
    // A quarter of the job or more reaches the root through the first of these.
    for relay in [1, 4] {
        at_every_size(|setup| {
            let mut job = Job::start(Setup { link_timeout: seconds(30.0), ..setup });
            job.set_stopped(relay, true);
            job.run_on(0, vec![compute(2.0)]);
            job.run(|_| broadcast());
            job.pass(seconds(2.1));
            job.set_stopped(relay, false);
            job.pass(seconds(0.1));
            job.assert_finished();
            job
        });
    }
}

#[test]
fn the_one_waiter_that_is_cut_off_from_a_root_finds_that_out() {
    at_every_size(|setup| {
        let mut job = Job::start(Setup { transport: Transport::Ucx, ..setup });
        let waiter = setup.size / 3 + 1;
        job.cut(Cut::Between(0, waiter));
        job.run(|_| broadcast());
        job.pass(setup.link_timeout + seconds(2.0));
        assert_eq!(job.error(waiter, WORLD).team_rank, Some(0));
        job
    });
}

#[test]
fn a_cut_is_found_in_time_while_a_few_others_wait_for_the_same_root() {
    on_small_jobs(|setup| {
        let mut job = Job::start(Setup { transport: Transport::Ucx, ..setup });
        let members: Vec<_> = [0].into_iter().chain(setup.size - 4..setup.size).collect();
        let team = job.create_team(None, members.clone());
        job.cut(Cut::Between(0, members[1]));
        job.call_on(&members, Call::new(team, Algorithm::FlatBroadcast { root: 0 }));
        job.call_on(&members, Call::new(team, Algorithm::FlatAllreduce));
        job.pass(setup.link_timeout + seconds(2.0));
        assert_eq!(job.error(members[1], team).team_rank, Some(0));
    });
}

#[test]
fn a_cut_is_found_though_all_wait_for_the_same_root() {
    on_small_jobs(|setup| {
        let mut job = Job::start(Setup { transport: Transport::Ucx, ..setup });
        // To the root this rank is only late for the second call, in which all others wait for the root.
        let waiter = setup.size / 3 + 1;
        job.cut(Cut::Between(0, waiter));
        job.run(|_| broadcast());
        wait_for_a_root_that_has_arrived(&mut job, waiter, Duration::ZERO);
        job.pass(setup.link_timeout + seconds(2.0) + seconds(1.0) * setup.size);
        assert!([0, waiter].contains(&(job.error(waiter, WORLD).team_rank.unwrap() as Rank)));
    });
}

#[test]
fn a_root_waits_for_all() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let gather = Step::Call(Call::new(WORLD, Algorithm::FlatGather { root: 0 }));
        job.run(|rank| vec![compute(if rank == 0 { 0.0 } else { 4.0 }), gather]);
        job.pass(seconds(4.1));
        job.assert_finished();
        job
    });
}
