//! Ranks that stop polling or go away, and links that break.

use allhands_schedule::{Fault, MAX_MESSAGE_BYTES};

use super::{FEW_SIZES, SIZES};
use crate::rigs::{Setup, simulator};

pub fn a_completed_send_needs_no_further_poll(setup: Setup) {
    let mut job = setup.start(2);
    for len in SIZES {
        let message = job.message(0, 1, len);
        let receive = job.receive(message);
        let send = job.send(message);
        job.repeat("a send", |job| {
            job.poll(0);
            job.outcome(send).or_else(|| {
                job.poll(1);
                None
            })
        })
        .unwrap();
        job.wait_alone(receive).unwrap();
    }
}

pub fn a_completed_send_outlasts_its_sender(setup: Setup) {
    let mut job = setup.start(2);
    job.exchange(0, 1, 24);
    let mut sent = Vec::new();
    for len in SIZES {
        let message = job.message(0, 1, len);
        sent.push((message, job.send_without_lending(message)));
    }
    job.complete([sent[0].1]);
    job.settle();
    sent.retain(|(_, send)| job.cancel(*send).is_ok());
    // A socket that is closed with unread data resets its connection.
    let unread = job.message(1, 0, 24);
    let unread = job.send_without_lending(unread);
    job.repeat("delivery", |job| job.node(0).has_delivered().then_some(()));
    job.leave(0);

    job.settle();
    for (message, _) in sent.into_iter().rev() {
        let receive = job.receive(message);
        job.complete([receive]);
    }
    let _ = job.cancel(unread);
}

/// Rank 1 goes at each stage of an exchange with rank 0, whose operations all end, by a cancel if need be.
pub fn a_peer_goes_away(setup: Setup) {
    for polls in [0, 1, 3] {
        let mut job = setup.start(3);
        job.exchange(0, 1, 24);
        let never_sent = job.message(1, 0, 24);
        let awaited = job.receive(never_sent);
        let mut own = Vec::new();
        for len in FEW_SIZES {
            let message = job.message(1, 0, len);
            own.extend([job.receive(message), job.send(message.reversed())]);
            job.send(message);
        }
        (0..polls).for_each(|_| job.poll_all());
        job.leave(1);

        if setup.rig.reports_loss() {
            assert_eq!(job.wait(awaited), Err(Fault::Lost(1)));
            let late = job.message(1, 0, MAX_MESSAGE_BYTES);
            assert_eq!(job.probe(late).err(), Some(Fault::Lost(1)));
            let receive = job.receive(late);
            assert_eq!(job.wait(receive), Err(Fault::Lost(1)));
            own.push(job.send(late.reversed()));
            for operation in own {
                let _ = job.wait(operation);
            }
        } else {
            job.settle();
            assert!(job.cancel(awaited).is_err());
            for operation in own {
                let _ = job.cancel(operation);
            }
        }
        job.exchange(0, 2, MAX_MESSAGE_BYTES);
    }
}

/// Only the simulator breaks a link in a chosen way.
pub fn a_broken_link_fails_every_call(setup: Setup) {
    for fault in [Fault::Lost(1), Fault::Garbled(1), Fault::SendRefused(libc::EPERM), Fault::OutOfMemory] {
        let (mut job, testbed) = simulator::start(setup, 3);
        let [early, late] = [(); 2].map(|()| job.message(0, 1, 1024));
        let mut pending = vec![job.send(early), job.receive(early.reversed())];
        pending.retain(|operation| job.outcome(*operation).is_none());
        testbed.break_link(0, 1, fault);

        assert_eq!(job.probe(late.reversed()).err(), Some(fault));
        for post in [job.send(late), job.receive(late.reversed())] {
            assert_eq!(job.wait(post), Err(fault));
        }
        for operation in pending {
            assert_eq!(job.wait(operation), Err(fault));
        }
        if fault == Fault::OutOfMemory {
            assert_eq!(job.take_send_buffer(late, &[1], true).err(), Some(fault));
        }
        job.exchange(0, 2, 1024);
    }
}
