//! Converts the pairs of `MPI_MAXLOC` and `MPI_MINLOC` to the engine's values with locations, and back.

use allhands_core::{Datatype, LOCATED_BYTES};

/// A value and its index, back to back.
#[derive(Clone, Copy)]
pub struct Pair {
    pub value: Datatype,
    pub index_bytes: usize,
    /// Fortran's pairs have two reals.
    pub is_index_real: bool,
}

impl Pair {
    pub fn size(self) -> usize {
        self.value.size() + self.index_bytes
    }

    /// `bytes` starts with the pairs, and has just the room for the result.
    pub fn widen(self, bytes: &mut [u8]) {
        let value_bytes = self.value.size();
        for element in (0..bytes.len() / LOCATED_BYTES).rev() {
            let (value, index) = bytes[element * self.size()..][..self.size()].split_at(value_bytes);
            let index = word_of(index);
            let location = index ^ self.order_mask(index & self.sign() != 0);
            let located = [word_of(value).to_le_bytes(), location.to_le_bytes()];
            bytes[element * LOCATED_BYTES..][..LOCATED_BYTES].copy_from_slice(located.as_flattened());
        }
    }

    /// Leaves the pairs at the start of `bytes`.
    pub fn narrow(self, bytes: &mut [u8]) {
        let value_bytes = self.value.size();
        for element in 0..bytes.len() / LOCATED_BYTES {
            let (value, location) = bytes[element * LOCATED_BYTES..][..LOCATED_BYTES].split_at(LOCATED_BYTES / 2);
            let (value, location) = (word_of(value), word_of(location));
            let index = location ^ self.order_mask(location & self.sign() == 0);
            let pair = &mut bytes[element * self.size()..][..self.size()];
            pair[..value_bytes].copy_from_slice(&value.to_le_bytes()[..value_bytes]);
            pair[value_bytes..].copy_from_slice(&index.to_le_bytes()[..self.index_bytes]);
        }
    }

    fn sign(self) -> u64 {
        1 << (8 * self.index_bytes - 1)
    }

    /// The bits to flip so that indices are in the order of unsigned numbers.
    fn order_mask(self, is_negative: bool) -> u64 {
        if self.is_index_real && is_negative { self.sign() | (self.sign() - 1) } else { self.sign() }
    }
}

fn word_of(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations_keep_the_order_of_their_indices_and_come_back() {
        let ints = [i32::MIN, -2, -1, 0, 7].map(i32::to_le_bytes);
        let reals = [-9.5, -1.0, 0.0, 0.5, 3e9].map(f32::to_le_bytes);
        for (indices, is_index_real) in [(ints, false), (reals, true)] {
            let pair = Pair { value: Datatype::Int16, index_bytes: 4, is_index_real };
            let packed: Vec<u8> = indices.iter().flat_map(|index| [&[1, 2], &index[..]].concat()).collect();
            let mut bytes = packed.clone();
            bytes.resize(indices.len() * LOCATED_BYTES, 0xff);
            pair.widen(&mut bytes);
            assert!(bytes.chunks(LOCATED_BYTES).all(|located| word_of(&located[..8]) == 0x0201));
            assert!(bytes.chunks(LOCATED_BYTES).map(|located| word_of(&located[8..])).is_sorted_by(|a, b| a < b));
            pair.narrow(&mut bytes);
            assert_eq!(bytes[..packed.len()], packed);
        }
    }
}
