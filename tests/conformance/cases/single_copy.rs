//! Payloads that stay in their sender's memory. The job overwrites each as soon as its send has ended.

use allhands_schedule::Fault;

use crate::job::{Id, Job, Message, Success};
use crate::rigs::Setup;

const LEN: usize = 32 << 10;
const RING_SLOTS: usize = 64;

fn expose(job: &mut Job) -> (Message, Id) {
    let message = job.message(0, 1, LEN);
    let send = job.send(message);
    assert_eq!(job.outcome(send), None, "the buffer was copied");
    (message, send)
}

/// Has the receiver see the messages so far, without a poll by their sender.
fn look_past(job: &mut Job) {
    let later = job.message(0, 1, 1);
    job.send(later);
    let receive = job.receive(later);
    job.wait_alone(receive).unwrap();
}

pub fn a_payload_goes_straight_to_its_destination(setup: Setup) {
    let job = &mut setup.start(2);
    let [(first, first_send), (second, second_send)] = [expose(job), expose(job)];
    let receives = [job.receive_chunk(second), job.receive(first)];
    assert_eq!(receives.map(|receive| job.wait_alone(receive)), [Ok(Success::Chunk), Ok(Success::InDestination)]);
    job.complete([first_send, second_send]);
}

pub fn a_cancelled_payload_is_not_taken_for_data(setup: Setup) {
    for is_seen_first in [false, true] {
        let job = &mut setup.start(2);
        let (message, send) = expose(job);
        if is_seen_first {
            look_past(job);
        }
        assert_eq!(job.cancel(send), Err(Fault::Cancelled));
        let receive = job.receive(message);
        assert_eq!(job.wait_alone(receive), Err(Fault::Revoked(0)));
        a_next_payload_is_read(job);
    }
}

pub fn a_payload_that_is_not_read_soon_is_copied(setup: Setup) {
    for is_seen_first in [false, true] {
        let job = &mut setup.start(2);
        let (message, send) = expose(job);
        if is_seen_first {
            look_past(job);
        }
        job.wait_alone(send).unwrap();
        let receive = job.receive(message);
        assert_eq!(job.wait_alone(receive), Ok(Success::Chunk));
        a_next_payload_is_read(job);
    }
}

pub fn exposed_payloads_do_not_block_a_full_ring(setup: Setup) {
    let job = &mut setup.start(2);
    let (cancelled, send) = expose(job);
    let others: Vec<_> = (1..RING_SLOTS).map(|_| expose(job)).collect();
    assert_eq!(job.cancel(send), Err(Fault::Cancelled));
    for _ in 0..2 * RING_SLOTS {
        job.exchange(0, 1, 1);
    }
    for (message, send) in others {
        let receive = job.receive(message);
        job.complete([receive, send]);
    }
    let receive = job.receive(cancelled);
    assert_eq!(job.wait(receive), Err(Fault::Revoked(0)));
}

fn a_next_payload_is_read(job: &mut Job) {
    let (message, send) = expose(job);
    let receive = job.receive(message);
    assert_eq!(job.wait_alone(receive), Ok(Success::InDestination));
    job.complete([send]);
}
