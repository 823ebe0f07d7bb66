//! The header of an active message: five little-endian words.

use allhands_schedule::{Header, Rank, Tag};

pub(super) const ENVELOPE_BYTES: usize = 40;
/// What a chunk counts beside its payload, so that empty ones move the position too.
const OVERHEAD: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Envelope {
    pub from: Rank,
    /// For a chunk, the [`weight`] of all before it from this sender to this receiver. UCX may deliver out of order.
    /// For a receipt, the weight of all that its sender has got.
    pub position: u64,
    /// A receipt has none.
    pub chunk: Option<Header>,
}

pub(super) fn weight(len: usize) -> u64 {
    len as u64 + OVERHEAD
}

impl Envelope {
    pub fn encode(&self) -> [u8; ENVELOPE_BYTES] {
        let Header { tag, signature } = self.chunk.unwrap_or_default();
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair(self.from, self.chunk.is_some().into()),
            self.position,
            tag.call,
            pair(tag.fragment, tag.lane),
            signature,
        ];
        let words = words.map(u64::to_le_bytes);
        std::array::from_fn(|byte| words[byte / 8][byte % 8])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let words = <&[u8; ENVELOPE_BYTES]>::try_from(bytes).ok()?.as_chunks().0;
        let [sender, position, call, stream, signature] = std::array::from_fn(|word| u64::from_le_bytes(words[word]));
        let header = Header { tag: Tag { call, fragment: stream as u32, lane: (stream >> 32) as u32 }, signature };
        Some(Self { from: sender as Rank, position, chunk: (sender >> 32 != 0).then_some(header) })
    }
}
