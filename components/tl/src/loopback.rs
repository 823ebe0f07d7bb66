//! The link from a rank to itself, which only point-to-point messages take. It keeps a copy of each.

use std::collections::VecDeque;

use allhands_matching::{Envelope, Message, Share};
use allhands_schedule::{Borrowed, Fault, Region};
use slab::Slab;

use crate::buffer::{BufferPool, bytes_of, lend};

/// How far a rank's sends may be ahead of its own receives.
const BUDGET: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Loopback {
    messages: VecDeque<Message>,
    /// Each with its length.
    payloads: Slab<(Vec<u8>, usize)>,
    spare: BufferPool,
}

impl Loopback {
    pub fn share() -> Share {
        Share::of(BUDGET, 1)
    }

    pub fn send(&mut self, envelope: &Envelope, data: Region) -> Result<(), Fault> {
        let mut copy = self.spare.take(data.len())?;
        copy[..data.len()].copy_from_slice(bytes_of(&data));
        let payload = self.payloads.insert((copy, data.len())) as u64;
        self.messages.push_back(Message { envelope: *envelope, payload, is_readable: true });
        Ok(())
    }

    pub fn has_message(&self) -> bool {
        !self.messages.is_empty()
    }

    pub fn receive(&mut self) -> Option<Message> {
        self.messages.pop_front()
    }

    pub fn read(&self, payload: u64) -> Borrowed<'_> {
        let (copy, len) = &self.payloads[payload as usize];
        lend(&copy[..*len])
    }

    pub fn release(&mut self, payload: u64) {
        self.spare.give(self.payloads.remove(payload as usize).0);
    }
}
