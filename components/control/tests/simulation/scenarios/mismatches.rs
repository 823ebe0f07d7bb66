//! Ranks that disagree about a call.

use super::*;
use crate::job::WORLD;

fn assert_odd_rank(job: &Job, odd: Rank, collective: &str, its_call: &str, usual_call: &str) {
    let headline =
        format!("mismatch on team \"world\" in call 1 ({collective}): {} disagrees with the others", job.name(odd));
    let others = listed(&job.all_but(&[odd]));
    let message = format!("{headline}\n  rank {odd} passed: {its_call}\n  {others} passed: {usual_call}");
    job.assert_error(&job.all_but(&[]), WORLD, ErrorKind::Mismatch, odd, &message);
}

#[test]
fn the_rank_whose_data_does_not_fit_is_named() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let odd = job.any_rank();
        let call = allreduce(setup, WORLD);
        job.on_error(|_| vec![Step::Exit]);
        job.run(|rank| vec![Step::Call(if rank == odd { Call { count: 99, ..call } } else { call })]);
        job.pass(seconds(1.0));
        assert_odd_rank(&job, odd, "allreduce", "allreduce of 99 int32, op sum", "allreduce of 100 int32, op sum");
        job
    });
}

#[test]
fn the_odd_rank_is_named_when_no_data_flows() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let odd = setup.size / 2;
        let broadcast = |root: Rank| Step::Call(Call::new(WORLD, Algorithm::FlatBroadcast { root: root as usize }));
        job.run(|rank| vec![broadcast(if rank == odd { 0 } else { odd })]);
        job.pass(seconds(1.0));
        let usual_call = format!("bcast of 400 bytes, root {odd}");
        assert_odd_rank(&job, odd, "bcast", "bcast of 400 bytes, root 0", &usual_call);
    });
}

#[test]
fn a_mismatch_waits_for_a_majority() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let call = allreduce(setup, WORLD);
        job.run(|rank| match rank {
            0 => vec![Step::Call(Call { count: 99, ..call })],
            1 => vec![Step::Call(call)],
            _ => vec![compute(0.6), Step::Call(call)],
        });
        job.pass(seconds(2.0));
        for rank in job.ranks() {
            let error = job.error(rank, WORLD);
            assert_eq!((error.kind, error.team_rank), (ErrorKind::Mismatch, Some(0)), "{error:?}");
        }
    });
}
