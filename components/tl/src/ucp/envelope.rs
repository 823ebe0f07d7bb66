//! The header of an active message.

use allhands_schedule::{Header, Rank, Tag};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const ENVELOPE_BYTES: usize = size_of::<WireEnvelope>();
/// What a chunk counts beside its payload, so that empty ones move the position too.
const OVERHEAD: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Envelope {
    pub from: Rank,
    /// For a chunk, the [`window_bytes`] of all before it from this sender to this receiver. UCX may deliver out of
    /// order. For an acknowledgement, those of all that its sender has received.
    pub position: u64,
    /// An acknowledgement has none.
    pub chunk: Option<Header>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireEnvelope {
    from: U32,
    is_chunk: U32,
    position: U64,
    call: U64,
    fragment: U32,
    lane: U32,
    signature: U64,
}

/// How much of the sender's window a chunk of `len` bytes takes.
pub(super) fn window_bytes(len: usize) -> u64 {
    len as u64 + OVERHEAD
}

impl Envelope {
    pub fn encode(&self) -> [u8; ENVELOPE_BYTES] {
        let Header { tag, signature } = self.chunk.unwrap_or_default();
        zerocopy::transmute!(WireEnvelope {
            from: self.from.into(),
            is_chunk: u32::from(self.chunk.is_some()).into(),
            position: self.position.into(),
            call: tag.call.into(),
            fragment: tag.fragment.into(),
            lane: tag.lane.into(),
            signature: signature.into(),
        })
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let wire = WireEnvelope::read_from_bytes(bytes).ok()?;
        let tag = Tag { call: wire.call.get(), fragment: wire.fragment.get(), lane: wire.lane.get() };
        let header = Header { tag, signature: wire.signature.get() };
        let chunk = (wire.is_chunk.get() != 0).then_some(header);
        Some(Self { from: wire.from.get(), position: wire.position.get(), chunk })
    }
}
