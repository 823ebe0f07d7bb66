//! Calls in which all ranks wait for one, or one for all. That rank must cost no more than the others.

use super::*;
use crate::job::WORLD;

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
