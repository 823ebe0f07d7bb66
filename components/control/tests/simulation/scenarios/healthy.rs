//! Jobs with no fault.

use allhands_control::{Event, Participation, PeerState, Record};

use super::*;
use crate::job::WORLD;

#[test]
fn a_job_whose_calls_move_sends_nothing() {
    at_every_size(|setup| {
        let mut job = Job::start(Setup { stall_report: Some(seconds(1.0)), ..setup });
        let mut random = job.random.fork();
        // Long enough for the watchdog to report the others as blocked.
        let mut slow_call = || [compute(0.15 * random.f64()), Step::Call(allreduce(setup, WORLD))];
        job.run(|_| [slow_call(), slow_call()].concat());
        job.pass(seconds(1.0));
        job.assert_finished();
        assert!(job.is_idle());
        assert_eq!(job.ranks().map(|rank| job.log(rank).messages).max(), Some(0));
        job
    });
}

#[test]
fn a_rank_may_be_later_than_the_link_timeout() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let sockets = |job: &Job| job.ranks().map(|rank| job.reactor(rank).control_sockets()).collect::<Vec<_>>();
        let sockets_before = sockets(&job);
        let late = job.any_rank();
        job.run_on(late, vec![Step::Compute(setup.link_timeout + seconds(2.0))]);
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(setup.link_timeout + seconds(10.0));
        job.assert_finished();
        assert!(job.is_idle());
        assert_eq!(sockets(&job), sockets_before);
    });
}

#[test]
fn ranks_close_in_any_order() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let mut random = job.random.fork();
        // The root waits for the late ranks while the others, and so most of the overlay, go away.
        let gather = Call::new(WORLD, Algorithm::FlatGather { root: job.any_rank() as usize });
        let late = [job.any_rank(), job.any_rank()];
        for rank in late {
            job.run_on(rank, vec![compute(4.0)]);
        }
        job.run(|_| vec![Step::Call(gather), compute(2.0 * random.f64()), Step::Close]);
        job.pass(seconds(12.0));
        job.assert_finished();
        for rank in job.ranks() {
            assert!(job.log(rank).peer_states.values().all(|state| *state == PeerState::Left), "on rank {rank}");
        }
        job
    });
}

#[test]
fn a_peer_tells_whether_it_has_made_a_call() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let peer = setup.size / 2 - 1;
        let ask = |job: &mut Job| {
            job.tell(0, Event::AskParticipation { peer, team: WORLD, call: Record::ordered_id(1, 0), token: 7 });
            job.pass(seconds(0.05));
        };
        ask(&mut job);
        job.call_on(&[peer], allreduce(setup, WORLD));
        ask(&mut job);
        job.kill(peer);
        job.pass(seconds(0.05));
        ask(&mut job);
        let answers = [Participation::NotPosted, Participation::Bypassed, Participation::Gone];
        assert_eq!(job.log(0).participations, answers.map(|answer| (peer, answer)));
    });
}

#[test]
fn several_calls_on_several_teams_wait_for_a_late_rank() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let reversed = job.create_team(None, job.ranks().rev());
        let late = job.any_rank();
        job.run_on(late, vec![compute(1.2)]);
        let [first, second] = [WORLD, reversed].map(|team| Step::Post(allreduce(setup, team)));
        // Only the calls within a team have an order.
        let posts = |rank| if rank % 2 == 0 { [first, first, second] } else { [second, first, first] };
        job.run(|rank| [&posts(rank)[..], &[Step::WaitForAll]].concat());
        job.pass(seconds(1.5));
        job.assert_finished();
        assert!(job.ranks().all(|rank| job.application(rank).completed_calls == 3));
        job
    });
}
