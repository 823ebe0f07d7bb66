//! The start of each message that the link probes for.

use allhands_matching::Envelope;
use allhands_schedule::Rank;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::wire::WireEnvelope;

/// The tag of all messages with a head.
pub(super) const HEAD_TAG: u32 = 0;
/// The most bytes in such a message.
pub(super) const HEAD_MESSAGE_BYTES: usize = size_of::<Head>() + MAX_INLINE_BYTES;
/// The rest of a longer payload follows as a message of its own, from and into the callers' memory. So 64 KiB stays
/// below Open MPI's limit for TCP without a rendezvous.
pub(super) const MAX_INLINE_BYTES: usize = 8 << 10;
/// The tags that such payloads take in turn. Every MPI has more.
const PAYLOAD_TAGS: u64 = 1024;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Head {
    from: U32,
    is_withdrawal: U32,
    /// Counts the payloads that the sender has offered to this receiver.
    serial: U64,
    pub envelope: WireEnvelope,
}

impl Head {
    pub fn new(from: Rank, serial: u64, envelope: &Envelope) -> Self {
        Self {
            from: from.into(),
            is_withdrawal: 0.into(),
            serial: serial.into(),
            envelope: WireEnvelope::new(envelope),
        }
    }

    /// What asks the receiver to take this head's payload off the MPI at once.
    pub fn withdrawal(self) -> Self {
        Self { is_withdrawal: 1.into(), ..self }
    }

    pub fn from(&self) -> Rank {
        self.from.get()
    }

    pub fn is_withdrawal(&self) -> bool {
        self.is_withdrawal.get() != 0
    }

    pub fn serial(&self) -> u64 {
        self.serial.get()
    }
}

pub(super) fn payload_tag(serial: u64) -> u32 {
    HEAD_TAG + 1 + (serial % PAYLOAD_TAGS) as u32
}
