//! Lets several threads sleep on one doorbell. It does no I/O, and is used under the engine's lock.
//!
//! A thread `enter`s, looks once more at what it waits for, sleeps, and `leave`s. A ring wakes all sleepers, and only the
//! last to leave drains the doorbell, so none can miss it. Until then nobody may enter, or that moment might never come.

/// The threads that are asleep, or about to be.
#[derive(Default)]
pub(crate) struct Sleepers {
    count: u32,
    is_waking: bool,
}

/// What a thread that leaves has to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leaving {
    /// Drain the doorbell, and tell the peers that this rank is awake.
    Last,
    /// Ring the doorbell. The peers ring only once, and the network's news goes to whoever polls first.
    First,
    Other,
}

impl Sleepers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Says whether the thread may sleep.
    pub fn enter(&mut self) -> bool {
        self.count += u32::from(!self.is_waking);
        !self.is_waking
    }

    /// For a thread that has changed something that sleepers may wait for. Says whether it must ring.
    #[inline]
    pub fn wake(&mut self) -> bool {
        !self.is_empty() && !std::mem::replace(&mut self.is_waking, true)
    }

    pub fn leave(&mut self) -> Leaving {
        self.count -= 1;
        if self.is_empty() {
            self.is_waking = false;
            return Leaving::Last;
        }
        if self.wake() { Leaving::First } else { Leaving::Other }
    }
}
