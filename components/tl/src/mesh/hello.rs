//! The first bytes on every connection: who calls, why, and the proof that it belongs to the job.
//!
//! They are: [`MAGIC`] (8 bytes), the callee's secret (16), the caller's rank (4), the purpose (1), a zero, the length
//! of the body (2), and the body. Numbers are little-endian.

use allhands_schedule::Rank;

/// Changes with the wire format.
const MAGIC: [u8; 8] = *b"allhand1";
const HEAD_BYTES: usize = 32;
/// The longest body of a letter, and the longest reply.
pub const LETTER_BYTES: usize = 8 << 10;

/// A random number that a rank gives only to its job, through the out-of-band exchange.
pub type Secret = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To get the callee's shared memory.
    Arena,
    /// To carry chunks.
    Data,
    /// To stay open, so that its end tells of the callee's.
    Watch,
    /// To deliver the body and get a reply.
    Letter,
    /// To say that the rank in the body has died.
    Obituary,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hello<'a> {
    pub from: Rank,
    pub purpose: Purpose,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Parsed<'a> {
    /// It needs this many more bytes. What lies beyond them belongs to the transport.
    Needs(usize),
    Refused,
    Complete(Hello<'a>),
}

impl Hello<'_> {
    pub fn encode(&self, secret: &Secret) -> Vec<u8> {
        let len = (self.body.len() as u16).to_le_bytes();
        [&MAGIC[..], secret, &self.from.to_le_bytes(), &[self.purpose as u8, 0], &len, self.body].concat()
    }
}

pub(super) fn parse<'a>(bytes: &'a [u8], secret: &Secret, ranks: usize) -> Parsed<'a> {
    let Some((head, body)) = bytes.split_first_chunk::<HEAD_BYTES>() else {
        return Parsed::Needs(HEAD_BYTES - bytes.len());
    };
    // Looks at every byte, so that the time taken says nothing about the secret.
    let difference = head.iter().zip(MAGIC.iter().chain(secret)).fold(0, |difference, (a, b)| difference | a ^ b);
    let from = Rank::from_le_bytes([head[24], head[25], head[26], head[27]]);
    let len = usize::from(u16::from_le_bytes([head[30], head[31]]));
    let purposes = [Purpose::Arena, Purpose::Data, Purpose::Watch, Purpose::Letter, Purpose::Obituary];
    match purposes.get(usize::from(head[28])) {
        Some(&purpose) if difference == 0 && (from as usize) < ranks && len <= LETTER_BYTES => match body.get(..len) {
            Some(body) => Parsed::Complete(Hello { from, purpose, body }),
            None => Parsed::Needs(len - body.len()),
        },
        _ => Parsed::Refused,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = [9; 16];
    const HELLO: Hello = Hello { from: 3, purpose: Purpose::Letter, body: b"body" };

    #[test]
    fn a_hello_is_read_exactly_to_its_end() {
        let bytes = HELLO.encode(&SECRET);
        assert_eq!(parse(&bytes[..5], &SECRET, 4), Parsed::Needs(27));
        assert_eq!(parse(&bytes[..33], &SECRET, 4), Parsed::Needs(3));
        assert_eq!(parse(&bytes, &SECRET, 4), Parsed::Complete(HELLO));
    }

    #[test]
    fn any_wrong_bit_of_the_magic_or_the_secret_is_refused() {
        for bit in 0..24 * 8 {
            let mut bytes = HELLO.encode(&SECRET);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(parse(&bytes, &SECRET, 4), Parsed::Refused);
        }
    }

    #[test]
    fn a_rank_or_length_out_of_range_is_refused() {
        assert_eq!(parse(&HELLO.encode(&SECRET), &SECRET, 3), Parsed::Refused);
        let long = Hello { body: &[0; LETTER_BYTES + 1], ..HELLO };
        assert_eq!(parse(&long.encode(&SECRET), &SECRET, 4), Parsed::Refused);
    }
}
