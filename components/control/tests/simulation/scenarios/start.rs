//! Set-up, which must find out whether the ranks can reach each other.

use allhands_control::{DialError, Event};

use super::*;
use crate::network::{Cut, Filter, REFUSED, TIMED_OUT};

fn start_all(job: &mut Job, ranks: &[Rank]) {
    for rank in ranks {
        job.tell(*rank, Event::Start);
    }
}

fn cannot_reach(job: &Job, rank: Rank, peer: Rank, cause: &str) -> String {
    let host = job.setup.process(rank).host;
    let advice = "ALLHANDS_NET chooses the network, and ALLHANDS_PORT_RANGE the ports";
    format!("{} cannot be reached from {host}: {cause}; {advice}", job.name(peer))
}

#[test]
fn set_up_fails_on_both_sides_of_a_cut() {
    at_every_size(|setup| {
        let mut job = Job::launch(setup);
        let host = setup.host_of(job.any_rank());
        let cut = Cut::Around(host.clone());
        job.cut(cut.clone());
        let ranks = job.all_but(&[]);
        start_all(&mut job, &ranks);
        job.pass(setup.link_timeout + seconds(0.5));
        let mut failed = Vec::new();
        for rank in job.ranks() {
            let Err(error) = job.log(rank).started.clone().expect("set-up has ended") else { continue };
            let names = |peer| error == DialError::Unreachable(cannot_reach(&job, rank, peer, TIMED_OUT));
            assert!(job.ranks().filter(|peer| cut.separates(rank, *peer)).any(names), "on rank {rank}: {error:?}");
            failed.push(rank);
        }
        assert!(failed.iter().any(|rank| host.contains(rank)) && failed.iter().any(|rank| !host.contains(rank)));
        job
    });
}

#[test]
fn set_up_fails_at_once_if_a_peer_on_the_same_host_refuses() {
    on_small_jobs(|setup| {
        let mut job = Job::launch(setup);
        job.kill(3);
        start_all(&mut job, &[2]);
        job.pass(seconds(0.1));
        assert_eq!(job.log(2).started, Some(Err(DialError::Refused(cannot_reach(&job, 2, 3, REFUSED)))));
    });
}

#[test]
fn set_up_waits_out_a_short_outage_and_not_for_a_stopped_peer() {
    on_small_jobs(|setup| {
        let mut job = Job::launch(setup);
        let running = job.all_but(&[5]);
        job.set_stopped(5, true);
        job.set_filter(if setup.seed % 2 == 0 { Filter::Drop } else { Filter::Reject });
        job.cut(Cut::Around(setup.host_of(0)));
        start_all(&mut job, &running);
        job.pass(setup.link_timeout - seconds(0.01));
        job.reconnect();
        job.pass(seconds(1.5));
        for rank in running {
            assert_eq!(job.log(rank).started, Some(Ok(())), "on rank {rank}");
        }
    });
}
