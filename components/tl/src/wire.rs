//! An envelope as it travels between nodes.

use allhands_matching::{Envelope, Kind};
use allhands_schedule::{Header, MAX_NETWORK_MESSAGE_BYTES, Tag};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct WireEnvelope {
    team: U64,
    call: U64,
    signature: U64,
    fragment: U32,
    lane: U32,
    chunk: U32,
    kind: U32,
    len: U32,
    /// Shows whether a stream of bytes is still in step.
    inverted_len: U32,
}

impl WireEnvelope {
    pub fn new(envelope: &Envelope) -> Self {
        let Header { tag, signature } = envelope.header;
        let len = envelope.len as u32;
        Self {
            team: tag.team.into(),
            call: tag.call.into(),
            signature: signature.into(),
            fragment: tag.fragment.into(),
            lane: tag.lane.into(),
            chunk: tag.chunk.into(),
            kind: (envelope.kind as u32).into(),
            len: len.into(),
            inverted_len: (!len).into(),
        }
    }

    /// `None` if it is damaged, so a length is checked before any memory is taken for it.
    pub fn decode(&self) -> Option<Envelope> {
        let len = self.len.get();
        if self.inverted_len.get() != !len || len as usize > MAX_NETWORK_MESSAGE_BYTES {
            return None;
        }
        let tag = Tag {
            team: self.team.get(),
            call: self.call.get(),
            fragment: self.fragment.get(),
            lane: self.lane.get(),
            chunk: self.chunk.get(),
        };
        let kind = *Kind::ALL.get(self.kind.get() as usize)?;
        Some(Envelope { kind, header: Header { tag, signature: self.signature.get() }, len: len as usize })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BYTES: usize = size_of::<WireEnvelope>();

    fn envelope(kind: Kind, len: usize) -> Envelope {
        let tag = Tag { team: 5, call: 7, fragment: 3, lane: 2, chunk: 1 };
        Envelope { kind, header: Header { tag, signature: 11 }, len }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_envelope_survives_the_wire(kind in 0..Kind::ALL.len(), len in 0..=MAX_NETWORK_MESSAGE_BYTES) {
            let sent = envelope(Kind::ALL[kind], len);
            prop_assert_eq!(WireEnvelope::new(&sent).decode(), Some(sent));
        }

        #[test]
        fn garbage_is_refused(bytes in proptest::collection::vec(any::<u8>(), BYTES)) {
            prop_assert_eq!(WireEnvelope::read_from_bytes(&bytes).unwrap().decode(), None);
        }

        #[test]
        fn a_damaged_length_is_refused(len in 0..=MAX_NETWORK_MESSAGE_BYTES, byte in BYTES - 8..BYTES, flip in 1..=255u8) {
            let mut wire = WireEnvelope::new(&envelope(Kind::Eager, len));
            wire.as_mut_bytes()[byte] ^= flip;
            prop_assert_eq!(wire.decode(), None);
        }
    }

    #[test]
    fn an_oversized_message_is_refused() {
        assert_eq!(WireEnvelope::new(&envelope(Kind::Eager, MAX_NETWORK_MESSAGE_BYTES + 1)).decode(), None);
    }
}
