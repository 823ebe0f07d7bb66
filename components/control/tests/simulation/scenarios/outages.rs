//! Networks that fail for a while or for good, and processes that run out of descriptors.

use allhands_control::Event;

use super::*;
use crate::job::WORLD;
use crate::network::{Cut, Filter, REFUSED, TIMED_OUT};

fn halves(setup: Setup) -> Cut {
    Cut::Around(0..setup.host_of(setup.size / 2).start)
}

/// After one call, so that the connections for data are open.
fn start_and_call(setup: Setup) -> Job {
    let mut job = Job::start(setup);
    job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
    job.pass(seconds(0.5));
    job.assert_finished();
    job
}

/// A survey reaches every rank only if the overlay is whole again.
fn assert_all_answer(job: &mut Job) {
    job.tell(0, Event::AskStatus);
    job.pass(seconds(1.0));
    let status = job.log(0).statuses.last().unwrap();
    assert_eq!(status.matches(" last did ").count(), job.ranks().len(), "{status}");
}

fn unreachable(job: &Job, rank: Rank, from: Rank) -> String {
    let host = job.setup.process(from).host;
    format!("lost a peer on team \"world\": {} cannot be reached from {host}: {TIMED_OUT}", job.name(rank))
}

#[test]
fn calls_wait_out_an_outage_that_is_shorter_than_the_link_timeout() {
    at_every_size(|setup| {
        // Only the small jobs' link timeout is long enough for the links to break.
        let mut job = start_and_call(setup);
        job.cut(halves(setup));
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(setup.link_timeout - seconds(0.01));
        assert!(!job.application(0).is_done());
        job.reconnect();
        job.pass(seconds(30.0));
        job.assert_finished();
        assert!(job.is_idle());
        assert_all_answer(&mut job);
        job
    });
}

#[test]
fn calls_wait_out_a_firewall_that_rejects_for_less_than_the_link_timeout() {
    on_small_jobs(|setup| {
        for filter in [Filter::Reject, Filter::Reset] {
            let mut job = Job::start(setup);
            job.set_filter(filter);
            job.cut(halves(setup));
            job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
            job.pass(setup.link_timeout - seconds(0.01));
            assert!(!job.application(0).is_done());
            job.reconnect();
            job.pass(seconds(30.0));
            job.assert_finished();
            assert_all_answer(&mut job);
        }
    });
}

#[test]
fn a_firewall_may_reject_for_any_time_while_no_call_waits() {
    on_small_jobs(|setup| {
        for filter in [Filter::Reject, Filter::Reset] {
            let mut job = start_and_call(setup);
            job.set_filter(filter);
            job.cut(halves(setup));
            // The survey breaks the links, so that they are dialled again.
            job.tell(0, Event::AskStatus);
            job.pass(4 * setup.link_timeout);
            job.reconnect();
            job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
            job.pass(seconds(2.0));
            job.assert_finished();
            assert_all_answer(&mut job);
        }
    });
}

#[test]
fn a_firewall_that_goes_on_rejecting_fails_the_call() {
    on_small_jobs(|setup| {
        let mut job = start_and_call(setup);
        job.set_filter(Filter::Reject);
        job.cut(halves(setup));
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        // An open connection for data gets longer.
        job.pass(setup.link_timeout * if setup.transport == Transport::Tcp { 2 } else { 1 } - seconds(0.01));
        job.assert_no_failure();
        job.pass(seconds(1.5));
        for rank in job.ranks() {
            let error = job.error(rank, WORLD);
            assert!(halves(setup).separates(rank, error.team_rank.unwrap() as Rank), "on rank {rank}: {error:?}");
            assert!(error.message.ends_with(REFUSED), "{error:?}");
        }
    });
}

#[test]
fn the_last_data_of_a_peer_that_closed_in_an_outage_is_waited_for() {
    on_small_jobs(|setup| {
        for filter in [Filter::Drop, Filter::Reject] {
            let mut job = Job::start(setup);
            let pair = [0, setup.size - 1];
            let broadcast = Call::new(job.create_team(None, pair), Algorithm::FlatBroadcast { root: 0 });
            job.call_on(&pair, broadcast);
            job.pass(seconds(0.5));
            job.set_filter(filter);
            job.cut(halves(setup));
            job.call_on(&pair, broadcast);
            job.run_on(0, vec![Step::Close]);
            job.pass(setup.link_timeout - seconds(0.01));
            job.reconnect();
            job.pass(seconds(10.0));
            job.assert_finished();
        }
    });
}

#[test]
fn an_outage_of_any_length_is_harmless_while_no_call_waits() {
    on_small_jobs(|setup| {
        let mut job = start_and_call(setup);
        job.cut(halves(setup));
        job.pass(seconds(3600.0));
        job.reconnect();
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(seconds(1.0));
        job.assert_finished();
        assert_eq!(job.ranks().map(|rank| job.log(rank).messages).max(), Some(0));
    });
}

#[test]
fn links_that_broke_while_no_call_waited_do_not_count_against_a_later_call() {
    on_small_jobs(|setup| {
        let mut job = start_and_call(setup);
        job.cut(halves(setup));
        job.tell(0, Event::AskStatus);
        job.pass(seconds(15.0) + setup.link_timeout);
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(seconds(1.0));
        job.reconnect();
        job.pass(seconds(10.0));
        job.assert_finished();
        assert_all_answer(&mut job);
    });
}

#[test]
fn a_call_on_one_side_of_a_partition_may_wait_for_any_time() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let side: Vec<_> = job.ranks().filter(|rank| !halves(setup).separates(0, *rank)).collect();
        let team = job.create_team(None, side.clone());
        job.cut(halves(setup));
        job.run_on(1, vec![Step::Compute(3 * setup.link_timeout)]);
        job.call_on(&side, allreduce(setup, team));
        job.pass(3 * setup.link_timeout + seconds(1.0));
        job.assert_finished();
    });
}

#[test]
fn both_sides_of_a_partition_fail_after_the_link_timeout() {
    at_every_size(|setup| {
        let mut job = start_and_call(setup);
        let cut = halves(setup);
        job.cut(cut.clone());
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(setup.link_timeout);
        job.assert_no_failure();
        job.pass(seconds(1.0));
        for rank in job.ranks() {
            let error = job.error(rank, WORLD);
            let blamed = error.team_rank.unwrap() as Rank;
            assert!(error.kind == ErrorKind::PeerLost && cut.separates(rank, blamed), "on rank {rank}: {error:?}");
            let host: Rank = error.message.rsplit("host").next().unwrap().split(':').next().unwrap().parse().unwrap();
            let witness = host * setup.ranks_per_host;
            assert!(cut.separates(witness, blamed));
            assert_eq!(error.message, unreachable(&job, blamed, witness));
        }
        job
    });
}

#[test]
fn a_cut_between_two_ranks_is_found_though_the_overlay_leads_around_it() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let (root, waiter) = (1, setup.size / 2 + 2);
        job.cut(Cut::Between(root, waiter));
        job.run(|_| vec![Step::Call(Call::new(WORLD, Algorithm::FlatGather { root: root as usize }))]);
        job.pass(setup.link_timeout);
        job.assert_no_failure();
        job.pass(seconds(2.0));
        let blamed = job.error(root, WORLD).team_rank.unwrap() as Rank;
        let witness = if blamed == root { waiter } else { root };
        assert!([root, waiter].contains(&blamed));
        job.assert_error(&job.all_but(&[]), WORLD, ErrorKind::PeerLost, blamed, &unreachable(&job, blamed, witness));
    });
}

#[test]
fn a_cut_is_found_behind_many_late_ranks() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let host = setup.host_of(setup.size - 1);
        job.power_off(host.clone());
        job.call_on(&[0], Call::new(WORLD, Algorithm::FlatGather { root: 0 }));
        job.pass(setup.link_timeout + seconds(60.0));
        let blamed = job.error(0, WORLD).team_rank.unwrap() as Rank;
        assert!(host.contains(&blamed));
        job.assert_error(&[0], WORLD, ErrorKind::PeerLost, blamed, &unreachable(&job, blamed, 0));
    });
}

#[test]
fn a_lack_of_descriptors_is_harmless_while_calls_need_none() {
    on_small_jobs(|setup| {
        let mut job = start_and_call(setup);
        let stopped = job.any_rank();
        job.set_stopped(stopped, true);
        for rank in job.all_but(&[stopped]) {
            job.set_lack_of_descriptors(rank, true);
        }
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(setup.link_timeout + seconds(2.0));
        job.set_stopped(stopped, false);
        job.pass(seconds(1.0));
        job.assert_finished();
    });
}

#[test]
fn a_rank_with_no_descriptor_for_its_data_is_named() {
    on_small_jobs(|setup| {
        let setup = Setup { transport: Transport::Tcp, ..setup };
        let (root, sender) = (0, setup.size - 1);
        for short in [root, sender] {
            let mut job = Job::start(setup);
            job.set_lack_of_descriptors(short, true);
            job.run(|_| vec![Step::Call(Call::new(WORLD, Algorithm::FlatGather { root: root as usize }))]);
            job.pass(setup.link_timeout - seconds(0.1));
            job.assert_no_failure();
            job.pass(seconds(1.2));
            let what = "needs a connection, but has reached its limit on open files (ulimit -n)";
            let call = "call 1 (gather of 400 bytes, root 0)";
            let message = format!("failure on team \"world\" in {call}: {} {what}", job.name(short));
            job.assert_error(&job.all_but(&[]), WORLD, ErrorKind::Io, short, &message);
        }
    });
}
