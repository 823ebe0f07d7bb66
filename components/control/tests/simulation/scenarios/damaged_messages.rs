//! Messages that no correct peer would send must not panic the control plane.
//!
//! Each is a real message with a few bytes changed. Numbers have a variable length on the wire, so putting a large one
//! in place of a small one gives a message that still decodes, but has a rank, a team or a time that cannot be.

use std::collections::BTreeSet;

use allhands_control::{Event, Message, Record};

use super::*;
use crate::job::WORLD;

/// The smallest changes, and the largest numbers of 32 and of 64 bits.
const NUMBERS: [&[u8]; 8] = [
    &[0],
    &[1],
    &[2],
    &[5],
    &[8],
    &[0x7f],
    &[0xff, 0xff, 0xff, 0xff, 0x0f],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
];

fn damage(message: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut numbers: Vec<_> = message.split_inclusive(|byte| *byte < 0x80).collect();
    for _ in 0..random.usize(..=3) {
        let place = random.usize(..numbers.len());
        numbers[place] = random.choice(NUMBERS).unwrap();
    }
    numbers.concat()
}

/// A job that has a use for every kind of message.
fn troubled_job(setup: Setup) -> Job {
    let mut job = Job::start(Setup { stall_report: Some(seconds(0.3)), ..setup });
    let odd_team = job.create_team(None, [4, 5, 6]);
    let timed_team = job.create_team(Some("timed"), [7, 1, 3]);
    for rank in job.ranks() {
        job.with_reactor(rank, |reactor, _, _| reactor.log.sent = Some(Vec::new()));
    }
    job.call_on(&[4, 5], allreduce(setup, odd_team));
    job.run_on(6, vec![compute(0.5), Step::Call(Call { count: 1, ..allreduce(setup, odd_team) })]);
    job.call_on(&[7, 1], Call { timeout: Some(seconds(0.8)), ..allreduce(setup, timed_team) });
    job.run_on(2, vec![compute(1.2), Step::Close]);
    job.call_on(&[0, 3], allreduce(setup, WORLD));
    job
}

#[test]
fn damaged_messages_panic_nothing() {
    let mut kinds = BTreeSet::new();
    for seed in seeds(60) {
        run(setup(8, seed), |setup| {
            let mut job = troubled_job(setup);
            let mut random = job.random.fork();
            for step in 0..400 {
                let (rank, peer) = (job.any_rank(), job.any_rank());
                if step % 20 == 0 && rank != peer {
                    job.tell(rank, Event::AskStatus);
                    job.tell(rank, Event::NeedData(peer));
                    job.tell(
                        rank,
                        Event::AskParticipation { peer, team: WORLD, call: Record::ordered_id(1, 0), token: 1 },
                    );
                }
                job.pass(seconds(0.005));
                // Most seeds damage one kind, since a false notice of death soon leaves a job with nothing to do.
                let is_wanted = |message: &&Vec<u8>| seed % 12 == 11 || u64::from(message[0]) == seed % 12;
                let Some(message) = job.log(peer).sent.iter().flatten().rfind(is_wanted) else { continue };
                let bytes = damage(message, &mut random);
                kinds.extend(Message::decode(&bytes).map(|_| bytes[0]));
                job.with_reactor(rank, |reactor, network, now| reactor.inject(&bytes, &mut random, network, now));
            }
            job.pass(seconds(3.0));
        });
    }
    // The job is too short for the word that a stall has been reported.
    assert_eq!(kinds.len(), 10, "not every kind of message was tried: {kinds:?}");
}
