//! The slot protocol between one sender and one receiver. Each word has one writer.
//!
//! The sender fills slots in order, and publishes each by writing its position into the slot's flag. Positions are 64
//! bits and never reset, so an old flag cannot look fresh. The receiver consumes slots in any order, and frees each by
//! flipping its bit in one acknowledgement word, which the sender reads only when it finds a slot still taken.

use std::sync::atomic::{AtomicU64, Ordering};

/// A shared word. It is a trait so that the model checker can stand in for the hardware.
pub(super) trait Word {
    fn acquire(&self) -> u64;
    fn release(&self, value: u64);
}

impl Word for AtomicU64 {
    #[inline]
    fn acquire(&self) -> u64 {
        self.load(Ordering::Acquire)
    }

    #[inline]
    fn release(&self, value: u64) {
        self.store(value, Ordering::Release);
    }
}

/// The sender's state.
pub(super) struct Producer {
    /// One less than the slots in the ring.
    mask: u64,
    position: u64,
    /// A slot's bit flips each time it is filled, so it is taken while this differs from the acknowledgement.
    filled: u64,
    acknowledged: u64,
}

impl Producer {
    /// For a ring whose slots are a power of two, and at most 64.
    pub fn new(slots: usize) -> Self {
        Self { mask: slots as u64 - 1, position: 0, filled: 0, acknowledged: 0 }
    }

    /// The slot that comes next.
    #[inline]
    pub fn slot(&self) -> usize {
        (self.position & self.mask) as usize
    }

    /// What the acknowledgement word will be once all slots so far have been freed.
    pub fn acknowledgement_after_all(&self) -> u64 {
        self.filled
    }

    /// What the acknowledgement word will be once all slots so far, and the next, have been freed.
    #[inline]
    pub fn acknowledgement_after_next(&self) -> u64 {
        self.filled ^ 1 << self.slot()
    }

    /// The slots that were taken at the last [`refresh`](Self::refresh) or have been since.
    #[inline]
    pub fn taken(&self) -> u64 {
        self.filled ^ self.acknowledged
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.taken() & 1 << self.slot() == 0
    }

    #[inline]
    pub fn refresh(&mut self, acknowledgement: &impl Word) {
        self.acknowledged = acknowledgement.acquire();
    }

    /// Publishes the next slot, whose contents have been written.
    #[inline]
    pub fn publish(&mut self, flag: &impl Word) {
        self.filled ^= 1 << self.slot();
        self.position += 1;
        flag.release(self.position);
    }
}

/// The receiver's state.
pub(super) struct Consumer {
    mask: u64,
    /// Of the message that comes next.
    position: u64,
    /// The slots that have arrived and are not yet freed.
    held: u64,
    acknowledged: u64,
}

impl Consumer {
    /// See [`Producer::new`].
    pub fn new(slots: usize) -> Self {
        Self { mask: slots as u64 - 1, position: 0, held: 0, acknowledged: 0 }
    }

    /// The slot that comes next.
    #[inline]
    pub fn slot(&self) -> usize {
        self.slot_of(self.position)
    }

    #[inline]
    pub fn slot_of(&self, position: u64) -> usize {
        (position & self.mask) as usize
    }

    /// Whether the next slot, which has this flag, has been published.
    #[inline]
    pub fn has_arrived(&self, flag: &impl Word) -> bool {
        flag.acquire() == self.position + 1
    }

    /// Holds the slot that has arrived, and gives its position.
    #[inline]
    pub fn take(&mut self) -> u64 {
        self.held |= 1 << self.slot();
        self.position += 1;
        self.position - 1
    }

    /// Frees the slot that has arrived, without holding it.
    #[inline]
    pub fn take_and_free(&mut self, acknowledgement: &impl Word) {
        self.acknowledged ^= 1 << self.slot();
        self.position += 1;
        acknowledgement.release(self.acknowledged);
    }

    /// The positions of the messages whose slots are held, oldest first.
    pub fn held(&self) -> impl Iterator<Item = u64> + use<> {
        let Self { mask, position, held, .. } = *self;
        (position.saturating_sub(mask + 1)..position).filter(move |position| held & 1 << (position & mask) != 0)
    }

    /// Whether the sender can publish nothing more until a held slot is freed.
    #[inline]
    pub fn blocks_sender(&self) -> bool {
        self.held & 1 << self.slot() != 0
    }

    #[inline]
    pub fn free(&mut self, slot: usize, acknowledgement: &impl Word) {
        self.held &= !(1 << slot);
        self.acknowledged ^= 1 << slot;
        acknowledgement.release(self.acknowledged);
    }
}

/// The places of the set bits, lowest first.
#[inline]
pub(super) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;
    use loom::thread;

    use super::{Consumer, Ordering, Producer, Word};

    /// A word whose stores have the given ordering.
    struct Modelled(AtomicU64, Ordering);

    impl Word for Modelled {
        fn acquire(&self) -> u64 {
            self.0.load(Ordering::Acquire)
        }

        fn release(&self, value: u64) {
            self.0.store(value, self.1);
        }
    }

    /// Sends four payloads through two slots, from position `start`. The receiver frees each pair newest first.
    fn model(start: u64, flags: Ordering, acknowledgements: Ordering) {
        loom::model(move || {
            let slots = [(); 2].map(|()| (Modelled(AtomicU64::new(start), flags), UnsafeCell::new(0)));
            let shared = Arc::new((slots, Modelled(AtomicU64::new(0), acknowledgements)));
            let sender = thread::spawn({
                let shared = shared.clone();
                move || {
                    let mut producer = Producer { position: start, ..Producer::new(2) };
                    for payload in 1..=4 {
                        while !producer.has_room() {
                            thread::yield_now();
                            producer.refresh(&shared.1);
                        }
                        let (flag, cell) = &shared.0[producer.slot()];
                        // SAFETY: loom checks that nothing else accesses the cell.
                        cell.with_mut(|cell| unsafe { *cell = payload });
                        producer.publish(flag);
                    }
                }
            });
            let mut consumer = Consumer { position: start, ..Consumer::new(2) };
            let mut seen = Vec::new();
            while seen.len() < 4 {
                while !consumer.blocks_sender() {
                    if consumer.has_arrived(&shared.0[consumer.slot()].0) {
                        consumer.take();
                    } else {
                        thread::yield_now();
                    }
                }
                for position in consumer.held().collect::<Vec<_>>().into_iter().rev() {
                    let slot = consumer.slot_of(position);
                    // SAFETY: loom checks that nothing else writes the cell.
                    seen.push(shared.0[slot].1.with(|cell| unsafe { *cell }));
                    consumer.free(slot, &shared.1);
                }
            }
            sender.join().unwrap();
            assert_eq!(seen, [2, 1, 4, 3]);
        });
    }

    #[test]
    fn no_interleaving_races_or_loses_a_slot() {
        model(0, Ordering::Release, Ordering::Release);
    }

    #[test]
    fn positions_pass_32_bits() {
        model(u64::from(u32::MAX) - 2, Ordering::Release, Ordering::Release);
    }

    #[test]
    #[should_panic(expected = "Causality violation")]
    fn the_model_catches_a_weak_flag() {
        model(0, Ordering::Relaxed, Ordering::Release);
    }

    #[test]
    #[should_panic(expected = "Causality violation")]
    fn the_model_catches_a_weak_acknowledgement() {
        model(0, Ordering::Release, Ordering::Relaxed);
    }
}
