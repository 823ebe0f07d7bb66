//! The memory behind shared memory's chunks.

use std::os::unix::fs::MetadataExt;

use allhands_schedule::MAX_MESSAGE_BYTES;

use super::flow::send_many;
use crate::rigs::{Setup, shm};

/// Each late peer's messages are within its share, and all together are more than a rank maps.
pub fn sends_spill_when_late_peers_hold_all_chunks(setup: Setup) {
    let (mut job, backing) = shm::start(setup, 11);
    let file_len = || backing.file.metadata().unwrap().len();
    let mapped = file_len();
    // The second round uses the spilled chunks again.
    let lengths = [(); 2].map(|()| {
        let messages: Vec<_> = (0..63).map(|index| job.message(0, 1 + index % 9, MAX_MESSAGE_BYTES)).collect();
        for message in &messages {
            let send = job.send(*message);
            job.wait_alone(send).unwrap();
        }
        for len in [385, MAX_MESSAGE_BYTES] {
            job.exchange(0, 10, len);
        }
        for message in messages {
            let receive = job.receive(message);
            job.complete([receive]);
        }
        job.check_buffers();
        file_len()
    });
    assert!(lengths[0] > mapped, "nothing has spilled");
    assert_eq!(lengths[1], lengths[0]);
}

pub fn idle_chunks_go_back_to_the_system(setup: Setup) {
    const CHUNKS: usize = 8;
    let (mut job, backing) = shm::start(setup, 2);
    let allocated_chunks = || backing.file.metadata().unwrap().blocks() as usize * 512 / MAX_MESSAGE_BYTES;
    let trim = || backing.trimmers[0].trim();
    let at_rest = allocated_chunks();
    // The second round takes the pages again.
    for _ in 0..2 {
        let sent = send_many(&mut job, 0, CHUNKS, MAX_MESSAGE_BYTES);
        job.complete(sent.iter().map(|(_, send)| *send));
        trim();
        trim();
        assert_eq!(allocated_chunks(), at_rest + CHUNKS, "unread chunks must stay");
        for (message, _) in sent {
            let receive = job.receive(message);
            job.complete([receive]);
        }
        trim();
        assert_eq!(allocated_chunks(), at_rest + CHUNKS, "chunks stay for one interval");
        trim();
        assert_eq!(allocated_chunks(), at_rest);
    }
}
