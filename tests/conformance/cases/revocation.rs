//! A sender cancels while its receiver can still read the buffer in place. The job overwrites that right afterwards.

use allhands_schedule::Fault;

use crate::job::{Id, Job, Message, Outcome};
use crate::rigs::Setup;

/// Too long for a slot, and too short to be copied for speed.
const LEN: usize = 1024;
const RING_SLOTS: usize = 64;

type Sending = (Message, Id);

fn lend(job: &mut Job) -> Sending {
    let message = job.message(0, 1, LEN);
    let send = job.send(message);
    assert_eq!(job.outcome(send), None, "the buffer was copied");
    (message, send)
}

fn copy(job: &mut Job, len: usize) -> Sending {
    let message = job.message(0, 1, len);
    (message, job.send_without_lending(message))
}

fn revoke(job: &mut Job, (_, send): Sending) {
    assert_eq!(job.cancel(send), Err(Fault::Cancelled));
}

fn receive(job: &mut Job, (message, _): Sending) -> Outcome {
    let receive = job.receive(message);
    job.wait(receive)
}

fn deliver(job: &mut Job, sent: Sending) {
    receive(job, sent).unwrap();
    job.complete([sent.1]);
}

pub fn an_overwritten_buffer_is_not_taken_for_data(setup: Setup) {
    let job = &mut setup.start(2);
    let cancelled = lend(job);
    revoke(job, cancelled);
    assert_eq!(receive(job, cancelled), Err(Fault::Revoked(0)));
}

pub fn a_cancel_in_the_middle_of_a_read_is_noticed(setup: Setup) {
    let job = &mut setup.start(2);
    let cancelled = lend(job);
    let read = job.receive_and_hold(cancelled.0);
    job.complete([read]);
    revoke(job, cancelled);
    assert_eq!(job.release(read), Err(Fault::Revoked(0)));
}

pub fn other_sends_and_copies_are_unharmed(setup: Setup) {
    let job = &mut setup.start(2);
    let earlier = lend(job);
    let cancelled = lend(job);
    let others = [copy(job, 24), copy(job, LEN), lend(job)];
    revoke(job, cancelled);
    for other in others.into_iter().rev() {
        deliver(job, other);
    }
    assert_eq!(receive(job, cancelled), Err(Fault::Revoked(0)));
    deliver(job, earlier);
}

pub fn a_revoked_slot_is_good_when_it_is_used_again(setup: Setup) {
    let job = &mut setup.start(2);
    let reuses: [fn(&mut Job) -> Sending; 3] = [lend, |job| copy(job, 24), |job| copy(job, LEN)];
    for reuse in reuses {
        let cancelled = lend(job);
        revoke(job, cancelled);
        assert_eq!(receive(job, cancelled), Err(Fault::Revoked(0)));
        for _ in 0..RING_SLOTS {
            let sent = reuse(job);
            deliver(job, sent);
        }
    }
}

pub fn a_revoked_chunk_that_leaves_a_full_ring_fails_only_its_own_receive(setup: Setup) {
    let job = &mut setup.start(2);
    let cancelled = lend(job);
    let others: Vec<_> = (1..RING_SLOTS).map(|_| lend(job)).collect();
    revoke(job, cancelled);

    // In shared memory this one has no slot until the receiver has moved the others out.
    let last = copy(job, 1);
    deliver(job, last);
    for other in others {
        deliver(job, other);
    }
    assert_eq!(receive(job, cancelled), Err(Fault::Revoked(0)));
}
