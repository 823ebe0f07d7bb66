//! The header of an active message.

use allhands_matching::Envelope;
use allhands_schedule::Rank;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::wire::WireEnvelope;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Head {
    from: U32,
    is_withdrawal: U32,
    pub envelope: WireEnvelope,
}

impl Head {
    pub fn new(from: Rank, envelope: &Envelope) -> Self {
        Self { from: from.into(), is_withdrawal: 0.into(), envelope: WireEnvelope::new(envelope) }
    }

    /// What asks the receiver to drop this message if it has not begun to fetch it.
    pub fn withdrawal(self) -> Self {
        Self { is_withdrawal: 1.into(), ..self }
    }

    pub fn from(&self) -> Rank {
        self.from.get()
    }

    pub fn is_withdrawal(&self) -> bool {
        self.is_withdrawal.get() != 0
    }
}
