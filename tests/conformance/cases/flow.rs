//! The receiver sets the pace, and one team's backlog stops no other team.

use allhands_schedule::{MAX_MESSAGE_BYTES, Probe};

use crate::job::{Id, Job, Message};
use crate::rigs::{LARGE_BUDGET, Setup};

/// The most that one sender is ever ahead: the largest window, and one message.
const MOST_AHEAD: usize = (4 << 20) + MAX_MESSAGE_BYTES;

/// Posts sends from rank 0 to rank 1.
pub fn send_many(job: &mut Job, team: u64, count: usize, len: usize) -> Vec<(Message, Id)> {
    let send = |_| {
        let message = job.message_on(team, 0, 1, len);
        (message, job.send(message))
    };
    (0..count).map(send).collect()
}

pub fn a_sender_far_ahead_is_held_back(setup: Setup) {
    let mut job = setup.start(2);
    for (count, len, is_reversed) in
        [(400, 0, false), (100, 4096, true), (100, 4096, false), (20, MAX_MESSAGE_BYTES, true)]
    {
        let team = job.new_team();
        let mut backlog = send_many(&mut job, team, count, len);
        for len in [0, 24, MAX_MESSAGE_BYTES, 24] {
            job.exchange(0, 1, len);
        }
        let ended: Vec<_> = backlog.iter().filter_map(|(_, send)| job.outcome(*send)).collect();
        assert!(ended.iter().all(Result::is_ok), "{ended:?}");
        // Even an empty message takes memory at its receiver.
        let ahead = ended.len() * len.max(256);
        assert!(ahead <= setup.budget.min(MOST_AHEAD), "{} sends of {len} bytes are ahead", ended.len());

        if is_reversed {
            backlog.reverse();
        }
        for (message, send) in backlog {
            let receive = job.receive(message);
            job.complete([receive, send]);
        }
        job.check_buffers();
    }
}

/// No receive is posted for any of the team's sends, and they are more than the share, so only dropping ends them.
pub fn closing_a_team_drops_its_messages_and_frees_the_share(setup: Setup) {
    let mut job = setup.start(2);
    let len = if setup.budget == LARGE_BUDGET { 64 << 10 } else { 1024 };
    let team = job.new_team();
    // A rank reads a peer's messages only while it waits for one.
    let last = job.message(0, 1, 24);
    let waiting = job.receive(last);

    let present = send_many(&mut job, team, 80, len);
    job.exchange(0, 1, 24);
    job.settle();
    assert!(present.iter().any(|(_, send)| job.outcome(*send).is_none()), "the share is not used up");
    job.node(1).close_team(team);
    let later = send_many(&mut job, team, 80, len);
    job.complete(present.iter().chain(&later).map(|(_, send)| *send));

    let send = job.send(last);
    job.complete([send, waiting]);
    for (message, _) in [present[0], later[0]] {
        assert!(matches!(job.probe(message), Ok(Probe::NotYet | Probe::MustPost)), "a message was kept");
    }
}
