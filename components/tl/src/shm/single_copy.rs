//! A payload that stays in its sender's private memory, from which the receiver copies it with `process_vm_readv`.
//!
//! The sender *exposes* the payload: its slot holds a [`Remote`] instead of an offset. If the receiver is late or cannot read
//! it, the sender copies it to a chunk after all, and points the slot at that. It may also revoke the slot. Either gives
//! the buffer back to its owner, so the receiver looks at the slot again after it has read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allhands_schedule::Region;

use super::segment::View;
use crate::os;

/// Below this size, the system call costs more than any copy that it could save.
pub(super) const SMALLEST_EXPOSED: usize = 32 << 10;

/// Where an exposed payload is.
///
/// A process id may name a stranger: in another PID namespace, or once the sender has died. So each read also fetches a
/// word of the sender's private memory, which holds a cookie that only this payload has.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub pid: u64,
    pub address: u64,
    pub cookie_address: u64,
    pub cookie: u64,
}

/// What a read could not get at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unreadable {
    /// The call was denied, or the cookie was wrong.
    Sender,
    Payload,
}

impl Remote {
    /// After an error the buffer may hold anything.
    pub fn read(self, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let mut cookie = (!self.cookie).to_ne_bytes();
        // The kernel goes through the parts in order, so the cookie arrives even if the payload does not.
        let parts = [(self.cookie_address as usize, &mut cookie[..]), (self.address as usize, buffer)];
        let outcome = os::read_process(self.pid as u32, parts);
        if u64::from_ne_bytes(cookie) != self.cookie {
            return Err(Unreadable::Sender);
        }
        outcome.map_err(|_| Unreadable::Payload)
    }
}

/// A rank's process id, and the address and the value of a cookie in its private memory.
///
/// Only a sender that polls can make up for a failed read. So a receiver tries this one before it accepts any payload.
pub(super) struct Probe(pub View<[AtomicU64; 3]>);

impl Probe {
    /// Before the rank's first message, which makes it visible.
    pub fn publish(&self, cookie: &u64) {
        let address = std::ptr::from_ref(cookie).expose_provenance() as u64;
        for (word, value) in self.0.iter().zip([std::process::id().into(), address, *cookie]) {
            word.store(value, Relaxed);
        }
    }

    /// It is not if the rank has published nothing.
    pub fn is_readable(&self) -> bool {
        let [pid, cookie_address, cookie] = self.0.each_ref().map(|word| word.load(Relaxed));
        pid != 0 && Remote { pid, address: cookie_address, cookie_address, cookie }.read(&mut []).is_ok()
    }
}

/// A sender's record of the payloads that it has exposed in one ring.
pub(super) struct Exposed {
    pid: u32,
    next_cookie: u64,
    /// By slot. They are made with the first payload, since most pairs of ranks never have one.
    cookies: Box<[AtomicU64]>,
    payloads: Box<[Region]>,
}

impl Exposed {
    /// `first_cookie` is random.
    pub fn new(first_cookie: u64) -> Self {
        Self { pid: std::process::id(), next_cookie: first_cookie, cookies: Box::default(), payloads: Box::default() }
    }

    /// For one of a ring's `slots`, which has yet to be published.
    pub fn add(&mut self, slot: usize, slots: usize, payload: Region) -> Remote {
        if self.cookies.is_empty() {
            self.cookies = (0..slots).map(|_| AtomicU64::new(0)).collect();
            self.payloads = vec![Region::default(); slots].into();
        }
        self.next_cookie = self.next_cookie.wrapping_add(1);
        self.cookies[slot].store(self.next_cookie, Relaxed);
        self.payloads[slot] = payload;
        Remote {
            pid: self.pid.into(),
            address: payload.start().expose_provenance() as u64,
            cookie_address: self.cookies[slot].as_ptr().expose_provenance() as u64,
            cookie: self.next_cookie,
        }
    }

    pub fn payload(&self, slot: usize) -> Region {
        self.payloads[slot]
    }
}

/// The word in which a receiver tells one sender whether it reads exposed payloads, and how fast. It starts as a refusal.
pub(super) struct Feedback(pub View<AtomicU64>);

impl Feedback {
    const REFUSAL: u64 = 0;
    /// Slower than any copy.
    const UNTIMED: u64 = u64::MAX;

    pub fn accept(&self) {
        self.0.store(Self::UNTIMED, Relaxed);
    }

    pub fn refuse(&self) {
        self.0.store(Self::REFUSAL, Relaxed);
    }

    /// Gives the cost of the latest read, in picoseconds for a byte.
    pub fn report(&self, cost: u64) {
        self.0.store(cost.max(1), Relaxed);
    }

    /// That cost, or `None` if the receiver refuses.
    #[inline]
    pub fn read_cost(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|cost| *cost != Self::REFUSAL)
    }
}
