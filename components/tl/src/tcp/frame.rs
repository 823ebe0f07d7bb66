//! The wire format of a chunk, and its decoder.
//!
//! A frame is a [`WireHeader`] and then the payload. A connection reads into the decoder's `space` and calls `advance`,
//! or calls `feed` with bytes that it has read elsewhere. Only whole frames reach the unexpected queue, and a length is
//! checked before any memory is taken for it.

use allhands_schedule::{Fault, Header, Rank, Tag};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::shm::CHUNK_BYTES;
use crate::unexpected::{Packet, UnexpectedQueue};

pub(super) const HEADER_BYTES: usize = size_of::<WireHeader>();

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct WireHeader {
    call: U64,
    fragment: U32,
    lane: U32,
    signature: U64,
    len: U32,
    /// Shows whether the stream is still in step.
    inverted_len: U32,
}

pub(super) fn encode(header: &Header, len: usize) -> [u8; HEADER_BYTES] {
    let len = len as u32;
    zerocopy::transmute!(WireHeader {
        call: header.tag.call.into(),
        fragment: header.tag.fragment.into(),
        lane: header.tag.lane.into(),
        signature: header.signature.into(),
        len: len.into(),
        inverted_len: (!len).into(),
    })
}

/// The header and the payload's length, unless that is damaged.
fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<(Header, usize)> {
    let wire: WireHeader = zerocopy::transmute!(*bytes);
    let len = wire.len.get();
    if wire.inverted_len.get() != !len || len as usize > CHUNK_BYTES {
        return None;
    }
    let tag = Tag { call: wire.call.get(), fragment: wire.fragment.get(), lane: wire.lane.get() };
    Some((Header { tag, signature: wire.signature.get() }, len as usize))
}

/// Turns one peer's bytes, however they are cut up, into chunks in the unexpected queue.
#[derive(Default)]
pub(super) struct Decoder {
    header: [u8; HEADER_BYTES],
    payload: Option<(Tag, Packet)>,
    /// How much of the payload has come, or of the header if there is no payload yet.
    filled: usize,
}

impl Decoder {
    /// Where the next bytes belong.
    pub fn space(&mut self) -> &mut [u8] {
        match &mut self.payload {
            Some((_, packet)) => &mut packet.buffer[self.filled..packet.len],
            None => &mut self.header[self.filled..],
        }
    }

    /// Takes note of `len` bytes written into [`space`](Self::space).
    pub fn advance(&mut self, len: usize, from: Rank, unexpected: &mut UnexpectedQueue) -> Result<(), Fault> {
        self.filled += len;
        if self.payload.is_none() && self.filled == HEADER_BYTES {
            let (header, len) = decode(&self.header).ok_or(Fault::Garbled(from))?;
            self.payload = Some((header.tag, unexpected.reserve(from, header.signature, len)?));
            self.filled = 0;
        }
        if let Some((tag, packet)) = self.payload.take_if(|(_, packet)| packet.len == self.filled) {
            unexpected.push(from, tag, packet);
            self.filled = 0;
        }
        Ok(())
    }

    pub fn feed(&mut self, mut bytes: &[u8], from: Rank, unexpected: &mut UnexpectedQueue) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let space = self.space();
            let (part, rest) = bytes.split_at(space.len().min(bytes.len()));
            space[..part.len()].copy_from_slice(part);
            self.advance(part.len(), from, unexpected)?;
            bytes = rest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::buffer::bytes_of;

    fn header(lane: u32) -> Header {
        Header { tag: Tag { call: 7, fragment: 3, lane }, signature: 11 }
    }

    fn wire(frames: &[(u32, Vec<u8>)]) -> Vec<u8> {
        frames.iter().flat_map(|(lane, data)| [&encode(&header(*lane), data.len())[..], data].concat()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_cutting(frames in vec((0..3u32, vec(any::<u8>(), 0..200)), 0..12), cut in 1..300usize) {
            let mut decoder = Decoder::default();
            let mut unexpected = UnexpectedQueue::new(1 << 20);
            wire(&frames).chunks(cut).for_each(|bytes| decoder.feed(bytes, 5, &mut unexpected).unwrap());
            for (lane, data) in &frames {
                let message = unexpected.oldest(5, header(*lane).tag).unwrap();
                prop_assert_eq!((message.signature, bytes_of(&message.data)), (11, &data[..]));
                unexpected.drop_oldest(5, header(*lane).tag);
            }
        }

        #[test]
        fn garbage_is_refused(bytes in vec(any::<u8>(), HEADER_BYTES..400)) {
            prop_assert_eq!(Decoder::default().feed(&bytes, 5, &mut UnexpectedQueue::new(1 << 20)), Err(Fault::Garbled(5)));
        }

        #[test]
        fn a_damaged_length_is_refused(len in 0..=CHUNK_BYTES, byte in 24..HEADER_BYTES, flip in 1..=255u8) {
            let mut bytes = encode(&header(0), len);
            bytes[byte] ^= flip;
            prop_assert_eq!(Decoder::default().feed(&bytes, 5, &mut UnexpectedQueue::new(1 << 20)), Err(Fault::Garbled(5)));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_any_allocation() {
        let bytes = encode(&header(0), CHUNK_BYTES + 1);
        assert_eq!(Decoder::default().feed(&bytes, 5, &mut UnexpectedQueue::new(usize::MAX)), Err(Fault::Garbled(5)));
    }

    #[test]
    fn unexpected_frames_are_bounded_even_if_empty() {
        let bytes = wire(&vec![(0, Vec::new()); 1000]);
        assert_eq!(Decoder::default().feed(&bytes, 5, &mut UnexpectedQueue::new(10_000)), Err(Fault::Flooded(5)));
    }
}
