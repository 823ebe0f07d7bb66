//! The wire format of a chunk, and its decoder.
//!
//! A frame is a 32-byte header and then the payload. The header holds, little-endian: the call (8 bytes), the fragment
//! (4), the lane (4), the signature (8), the payload's length (4) and that length inverted (4).

use allhands_schedule::{Fault, Header, Rank, Tag};

use crate::parked::{Packet, Parked};
use crate::shm::CHUNK_BYTES;

pub(super) const HEADER_BYTES: usize = 32;

pub(super) fn encode(header: &Header, len: usize) -> [u8; HEADER_BYTES] {
    let (Tag { call, fragment, lane }, len) = (header.tag, len as u32);
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let words = [call, pair(fragment, lane), header.signature, pair(len, !len)].map(u64::to_le_bytes);
    std::array::from_fn(|byte| words[byte / 8][byte % 8])
}

fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<(Header, usize)> {
    let [call, stream, signature, lens] = std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
    let (tag, len) = (Tag { call, fragment: stream as u32, lane: (stream >> 32) as u32 }, lens as u32);
    (!len == (lens >> 32) as u32 && len as usize <= CHUNK_BYTES).then_some((Header { tag, signature }, len as usize))
}

/// Turns one peer's bytes, however they are cut up, into parked chunks.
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
    pub fn advance(&mut self, len: usize, from: Rank, parked: &mut Parked) -> Result<(), Fault> {
        self.filled += len;
        if self.payload.is_none() && self.filled == HEADER_BYTES {
            let (header, len) = decode(&self.header).ok_or(Fault::Garbled(from))?;
            (self.payload, self.filled) = (Some((header.tag, parked.reserve(from, header.signature, len)?)), 0);
        }
        if let Some((tag, packet)) = self.payload.take_if(|(_, packet)| packet.len == self.filled) {
            parked.push(from, tag, packet);
            self.filled = 0;
        }
        Ok(())
    }

    pub fn feed(&mut self, mut bytes: &[u8], from: Rank, parked: &mut Parked) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let space = self.space();
            let (part, rest) = bytes.split_at(space.len().min(bytes.len()));
            space[..part.len()].copy_from_slice(part);
            self.advance(part.len(), from, parked)?;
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
            let (mut decoder, mut parked) = (Decoder::default(), Parked::new(1 << 20));
            wire(&frames).chunks(cut).for_each(|bytes| decoder.feed(bytes, 5, &mut parked).unwrap());
            for (lane, data) in &frames {
                let message = parked.oldest(5, header(*lane).tag).unwrap();
                prop_assert_eq!((message.signature, bytes_of(&message.data)), (11, &data[..]));
                parked.drop_oldest(5, header(*lane).tag);
            }
        }

        #[test]
        fn garbage_is_refused(bytes in vec(any::<u8>(), HEADER_BYTES..400)) {
            prop_assert_eq!(Decoder::default().feed(&bytes, 5, &mut Parked::new(1 << 20)), Err(Fault::Garbled(5)));
        }

        #[test]
        fn a_damaged_length_is_refused(len in 0..=CHUNK_BYTES, byte in 24..HEADER_BYTES, flip in 1..=255u8) {
            let mut bytes = encode(&header(0), len);
            bytes[byte] ^= flip;
            prop_assert_eq!(Decoder::default().feed(&bytes, 5, &mut Parked::new(1 << 20)), Err(Fault::Garbled(5)));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_any_allocation() {
        let bytes = encode(&header(0), CHUNK_BYTES + 1);
        assert_eq!(Decoder::default().feed(&bytes, 5, &mut Parked::new(usize::MAX)), Err(Fault::Garbled(5)));
    }

    #[test]
    fn unexpected_frames_are_bounded_even_if_empty() {
        let bytes = wire(&vec![(0, Vec::new()); 1000]);
        assert_eq!(Decoder::default().feed(&bytes, 5, &mut Parked::new(10_000)), Err(Fault::Flooded(5)));
    }
}
