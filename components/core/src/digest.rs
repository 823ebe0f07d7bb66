//! A 64-bit hash that is equal on every rank, for names and signatures. It guards against accidents, not attackers.

use std::hash::{Hash, Hasher};

/// Stirs one more word into a digest.
#[inline]
pub(crate) fn mix(digest: u64, word: u64) -> u64 {
    let stirred =
        (digest.rotate_left(23) ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (stirred ^ stirred >> 32).wrapping_mul(0xa076_1d64_78bd_642f)
}

pub(crate) fn digest_of(value: &impl Hash) -> u64 {
    let mut hasher = Digest(0);
    value.hash(&mut hasher);
    hasher.finish()
}

struct Digest(u64);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        self.0 = words.iter().fold(self.0, |digest, word| mix(digest, u64::from_le_bytes(*word)));
        self.0 = rest.iter().fold(self.0, |digest, byte| mix(digest, u64::from(*byte)));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
