//! What is due when, in virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use allhands_control::Time;

/// Gives out the earliest item first. Ties go by the items' own order, so that a seed decides a whole run.
pub struct Queue<T>(BinaryHeap<Reverse<(u64, T)>>);

impl<T: Ord> Queue<T> {
    pub fn new() -> Self {
        Self(BinaryHeap::new())
    }

    pub fn push(&mut self, at: Time, item: T) {
        self.0.push(Reverse((at.as_nanos() as u64, item)));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.0.peek().map(|Reverse((nanos, _))| Time::from_nanos(*nanos))
    }

    pub fn pop(&mut self) -> Option<T> {
        self.0.pop().map(|Reverse((_, item))| item)
    }
}
