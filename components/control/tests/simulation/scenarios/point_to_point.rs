//! Sends and receives get the same reports as collectives.

use super::stalls::{GO_ON, lines, reports, start_with_reports};
use super::*;
use crate::job::WORLD;
use crate::network::Cut;

fn send(to: Rank) -> Step {
    Step::Call(Call::new(WORLD, Algorithm::Send { to: to as usize }))
}

fn receive(from: impl Into<Option<Rank>>) -> Step {
    Step::Call(Call::new(WORLD, Algorithm::Receive { from: from.into().map(|from| from as usize) }))
}

#[test]
fn a_late_sender_harms_nothing_and_is_named_once() {
    at_every_size(|setup| {
        let mut job = start_with_reports(setup);
        let late = setup.size - 1;
        job.run(|rank| match rank {
            0 => vec![receive(1)],
            _ if rank == late => vec![compute(4.0), send(rank - 1)],
            _ => vec![receive(rank + 1), send(rank - 1)],
        });
        job.pass(seconds(4.0) + setup.longest_latency * 10 * setup.size);
        job.assert_finished();
        let start = lines(&[
            &format!("stall for N s: {} has not sent", job.name(late)),
            &format!("{} has made no call", job.name(late)),
            &format!(
                "rank {} waits for rank {late} in a receive from rank {late} with tag 7 on team \"world\"",
                late - 1
            ),
        ]);
        let printed = reports(&job);
        assert!(printed.len() == 1 && printed[0].starts_with(&start) && printed[0].ends_with(GO_ON), "{printed:#?}");
        assert!(printed[0].lines().count() < 30, "{printed:#?}");
        job
    });
}

#[test]
fn a_ring_in_which_all_receive_first_is_a_deadlock() {
    at_every_size(|setup| {
        let mut job = start_with_reports(setup);
        job.run(|rank| vec![receive((rank + 1) % setup.size)]);
        job.pass(seconds(3.0));
        let printed = reports(&job);
        assert!(printed.len() == 1 && printed[0].starts_with("deadlock for N s: "), "{printed:#?}");
        assert!(printed[0].lines().count() < 30, "{printed:#?}");
        job.assert_no_failure();
        job
    });
}

#[test]
fn a_receive_from_any_source_is_in_no_deadlock_while_a_member_computes() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let late = setup.size - 1;
        job.run(|rank| match rank {
            0 => [receive(None)].into_iter().chain((1..late).map(send)).collect(),
            _ if rank == late => vec![compute(4.0), send(0)],
            _ => vec![receive(0)],
        });
        job.pass(seconds(6.0));
        job.assert_finished();
        let headline = format!("stall for N s: {} has not sent\n", job.name(late));
        let printed = reports(&job);
        assert!(printed.len() == 1 && printed[0].starts_with(&headline), "{printed:#?}");
    });
}

#[test]
fn it_is_in_one_once_all_wait() {
    on_small_jobs(|setup| {
        for others in [None, Some(0)] {
            let mut job = start_with_reports(setup);
            job.run(|rank| vec![receive(others.filter(|_| rank > 0))]);
            job.pass(seconds(6.0));
            let printed = reports(&job);
            assert!(printed.len() == 1 && printed[0].starts_with("deadlock for N s: "), "{printed:#?}");
        }
    });
}

#[test]
fn a_dead_sender_is_named() {
    on_small_jobs(|setup| {
        let dead = setup.size - 1;
        for from in [Some(dead), None] {
            let mut job = Job::start(setup);
            job.run_on(0, vec![receive(from)]);
            job.pass(seconds(1.0));
            job.kill(dead);
            job.pass(seconds(2.0));
            let error = job.error(0, WORLD);
            assert_eq!((error.kind, error.team_rank), (ErrorKind::PeerLost, Some(dead as usize)), "{error:?}");
        }
    });
}

#[test]
fn the_death_of_a_third_rank_leaves_a_pair_alone() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        job.run_on(0, vec![receive(5)]);
        job.run_on(5, vec![compute(5.0), send(0)]);
        job.kill(2);
        job.pass(seconds(6.0));
        job.assert_finished();
    });
}

#[test]
fn a_receive_from_any_source_fails_only_when_the_last_member_has_left() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let last = setup.size / 2;
        job.run(|rank| match rank {
            0 => vec![receive(None), receive(None)],
            _ if rank == last => vec![compute(5.0), send(0), compute(2.0), Step::Close],
            _ => vec![Step::Close],
        });
        job.pass(seconds(6.5));
        job.assert_no_failure();
        assert_eq!(job.application(0).completed_calls, 1);
        // Those on other hosts that have no neighbour left are found as behind a cut link, eight at a time.
        job.pass((setup.link_timeout + seconds(10.0)) * setup.size.div_ceil(8));
        assert!(job.error(0, WORLD).message.contains("all other members have exited"), "{:?}", job.error(0, WORLD));
    });
}

#[test]
fn a_first_message_to_a_lower_rank_outlasts_an_outage() {
    on_small_jobs(|setup| {
        let mut job = Job::start(Setup { transport: Transport::Tcp, ..setup });
        let sender = setup.size - 1;
        job.cut(Cut::Around(setup.host_of(sender)));
        job.run_on(0, vec![receive(None)]);
        job.run_on(sender, vec![send(0)]);
        job.pass(seconds(20.0));
        job.reconnect();
        job.pass(seconds(20.0));
        job.assert_finished();
    });
}

#[test]
fn a_sender_whose_host_has_gone_silent_is_given_up() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let sender = setup.size - 1;
        job.run_on(0, vec![receive(sender)]);
        job.power_off(setup.host_of(sender));
        job.pass(2 * setup.link_timeout);
        let error = job.error(0, WORLD);
        assert_eq!((error.kind, error.team_rank), (ErrorKind::PeerLost, Some(sender as usize)), "{error:?}");
    });
}
