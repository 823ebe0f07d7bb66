//! The handshake on every connection: who calls, why, and the proof that it belongs to the job.
//!
//! The caller sends a [`Hello`], and the callee answers [`ACCEPTED`] or closes the connection. On a data connection the
//! caller then sends [`ACCEPTED`] too, so that the callee never adopts one that the caller has given up.

use allhands_control::Purpose;
use allhands_schedule::Rank;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Changes with the wire format.
const MAGIC: [u8; 8] = *b"allhand2";
pub(super) const HELLO_BYTES: usize = size_of::<Wire>();
pub(super) const ACCEPTED: u8 = b'+';

/// A random number that a rank gives only to its job, through the out-of-band exchange.
pub(super) type Secret = [u8; 16];

/// What a caller wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    /// A connection that the control plane has asked for.
    Connection(Purpose),
    /// The callee's shared memory.
    Segment,
    /// Which job and rank the callee is.
    Identity,
    /// What every rank of the job is doing.
    Status,
    /// Nothing but the handshake, which shows that the callee can be reached.
    Reachability,
}

impl Service {
    /// In the order of their codes on the wire.
    const ALL: [Self; 7] = [
        Self::Connection(Purpose::Neighbour),
        Self::Connection(Purpose::Probe),
        Self::Connection(Purpose::Data),
        Self::Segment,
        Self::Identity,
        Self::Status,
        Self::Reachability,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub from: Rank,
    pub service: Service,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    magic: [u8; 8],
    callee_secret: Secret,
    from: U32,
    service: U32,
}

impl Hello {
    pub fn encode(self, callee_secret: Secret) -> [u8; HELLO_BYTES] {
        let code = Service::ALL.iter().position(|service| *service == self.service).expect("all are listed");
        zerocopy::transmute!(Wire {
            magic: MAGIC,
            callee_secret,
            from: self.from.into(),
            service: (code as u32).into()
        })
    }

    /// `None` unless the caller may have the service. The job's own user needs no secret to ask about it.
    pub fn decode(bytes: [u8; HELLO_BYTES], secret: &Secret, ranks: usize, is_own_user: bool) -> Option<Self> {
        let wire: Wire = zerocopy::transmute!(bytes);
        let service = *Service::ALL.get(wire.service.get() as usize)?;
        // Looks at every byte, so that the time taken says nothing about the secret.
        let difference = wire.callee_secret.iter().zip(secret).fold(0, |difference, (a, b)| difference | a ^ b);
        let is_allowed = match service {
            Service::Connection(_) | Service::Segment | Service::Reachability => {
                difference == 0 && (wire.from.get() as usize) < ranks
            }
            Service::Identity | Service::Status => is_own_user,
        };
        (wire.magic == MAGIC && is_allowed).then_some(Self { from: wire.from.get(), service })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = [9; 16];
    const HELLO: Hello = Hello { from: 3, service: Service::Connection(Purpose::Probe) };

    #[test]
    fn any_wrong_bit_of_the_magic_or_the_secret_is_refused() {
        assert_eq!(Hello::decode(HELLO.encode(SECRET), &SECRET, 4, false), Some(HELLO));
        for bit in 0..24 * 8 {
            let mut bytes = HELLO.encode(SECRET);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Hello::decode(bytes, &SECRET, 4, true), None);
        }
    }

    #[test]
    fn a_rank_outside_the_job_is_refused() {
        assert_eq!(Hello::decode(HELLO.encode(SECRET), &SECRET, 3, true), None);
    }

    #[test]
    fn only_the_own_user_may_ask_about_the_job() {
        for service in [Service::Identity, Service::Status] {
            let hello = Hello { from: 0, service };
            assert_eq!(Hello::decode(hello.encode([0; 16]), &SECRET, 4, true), Some(hello));
            assert_eq!(Hello::decode(hello.encode(SECRET), &SECRET, 4, false), None);
        }
    }
}
