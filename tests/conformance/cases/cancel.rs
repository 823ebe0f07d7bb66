//! A cancel ends its operation without the peer's help, and harms no other.

use allhands_schedule::{Fault, MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES};

use super::FEW_SIZES;
use super::flow::send_many;
use crate::job::{Job, Post};
use crate::rigs::{Link, Setup};

/// The polls between the two posts.
const HEAD_START: usize = 4;

pub fn a_send_at_every_step(setup: Setup) {
    at_every_step(setup, &FEW_SIZES, Job::send, Job::receive);
}

pub fn a_receive_at_every_step(setup: Setup) {
    at_every_step(setup, &FEW_SIZES, Job::receive, Job::send);
    at_every_step(setup, &FEW_SIZES, Job::receive_chunk, Job::send);
}

pub fn the_largest_message_between_nodes_at_every_step(setup: Setup) {
    at_every_step(setup, &[MAX_NETWORK_MESSAGE_BYTES], Job::send, Job::receive);
    at_every_step(setup, &[MAX_NETWORK_MESSAGE_BYTES], Job::receive, Job::send);
}

fn at_every_step(setup: Setup, sizes: &[usize], own: Post, peers: Post) {
    let mut job = setup.start(2);
    // Through tiny buffers the largest only repeats the steps of the next, hundreds of times.
    let is_worthwhile = |len: &usize| setup.rig.link != Link::TcpTinyBuffers || *len < MAX_MESSAGE_BYTES;
    for len in sizes.iter().copied().filter(is_worthwhile) {
        for is_first in [true, false] {
            let mut polls = 0;
            job.repeat("an operation that ends before its cancel", |job| {
                polls += 1;
                (!cancel_after(job, polls - 1, len, is_first, own, peers)).then_some(())
            });
        }
    }
}

/// Cancels one end of a message after some polls, which alternate between the ranks. Says whether it was still pending.
fn cancel_after(job: &mut Job, polls: usize, len: usize, is_first: bool, own: Post, peers: Post) -> bool {
    let team = job.new_team();
    let message = job.message_on(team, 0, 1, len);
    let mut other = (!is_first).then(|| peers(job, message));
    if !is_first {
        (0..HEAD_START).for_each(|step| job.poll(step as u32 % 2));
    }
    let cancelled = own(job, message);
    for step in 0..polls {
        if is_first && step == HEAD_START {
            other = Some(peers(job, message));
        }
        job.poll(step as u32 % 2);
    }
    let was_pending = job.outcome(cancelled).is_none();
    let outcome = job.cancel(cancelled);
    assert!(matches!(outcome, Ok(_) | Err(Fault::Cancelled)), "{outcome:?} after {polls} polls: {message:?}");

    let other = other.unwrap_or_else(|| peers(job, message));
    job.exchange(0, 1, 24);
    if outcome.is_ok() {
        job.complete([other]);
    }
    // It may be pending for good. If it has succeeded, the job has checked its data.
    let _ = job.cancel(other);
    job.node(0).close_team(team);
    job.node(1).close_team(team);
    job.check_buffers();
    was_pending
}

/// Its sends are in every state: in flight, waiting for room on the link, and waiting for credit.
pub fn a_whole_backlog(setup: Setup) {
    let mut job = setup.start(2);
    job.exchange(0, 1, 24);
    for (count, len) in [(80, 1024), (3, MAX_MESSAGE_BYTES)] {
        let backlog = send_many(&mut job, 0, count, len);
        job.settle();
        // Most are cancelled in the order of the queue, and the last first.
        let order = backlog.iter().rev().take(2).chain(&backlog[..count - 2]);
        let outcomes: Vec<_> = order.map(|(message, send)| (*message, job.cancel(*send))).collect();
        let receives: Vec<_> = outcomes.iter().map(|(message, outcome)| (job.receive(*message), *outcome)).collect();
        job.exchange(0, 1, len);
        for (receive, sent) in receives {
            if sent.is_ok() {
                job.complete([receive]);
            }
            let _ = job.cancel(receive);
        }
        for _ in 0..count {
            job.exchange(0, 1, len);
        }
    }
}
