//! What the server and its clients send each other.
//!
//! The server speaks first, with a [`greeting`], so a client never writes to another program's port. The client
//! answers with a [`Hello`]. Both have a fixed size. After that each message is a [`Frame`] behind its length, and the
//! reader knows how much data to expect, so no peer can make it allocate more. The server's first frame is an [`Admission`].

use std::io::{self, Read};
use std::net::{Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use crate::settings::printable;
use crate::{Error, ErrorKind, Result};

/// Changes with the format, so that ranks of two formats do not meet.
const MAGIC: [u8; 8] = *b"allhand3";
pub(super) const GREETING_BYTES: usize = 12;
pub(super) const HELLO_BYTES: usize = 24;
pub(super) const ADMISSION_BYTES: usize = 19;
const MOST_ERROR_CHARS: usize = 1024;
/// Room for an error's text, and for the tags and lengths around it or around data.
const MOST_EXTRA_BYTES: usize = 4 * MOST_ERROR_CHARS + 32;
/// The kinds of error that can be sent. Any other arrives as the first.
const ERROR_KINDS: [ErrorKind; 4] = [ErrorKind::Io, ErrorKind::TimedOut, ErrorKind::PeerLost, ErrorKind::Mismatch];

/// Who a client is.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    #[serde(with = "postcard::fixint::le")]
    job_digest: u128,
    #[serde(with = "postcard::fixint::le")]
    pub rank: u32,
    #[serde(with = "postcard::fixint::le")]
    pub size: u32,
}

/// What a server answers to the hello of one of its descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// The client is its child.
    Accepted,
    /// The next rank on the way to the client has not come yet.
    Later,
    /// That rank listens here. On a unix socket the address means nothing.
    Redirected(SocketAddr),
}

impl Admission {
    pub fn encode(self) -> Vec<u8> {
        let (kind, ip, port) = match self {
            Self::Accepted => (0, Ipv6Addr::UNSPECIFIED, 0),
            Self::Later => (1, Ipv6Addr::UNSPECIFIED, 0),
            Self::Redirected(SocketAddr::V4(address)) => (2, address.ip().to_ipv6_mapped(), address.port()),
            Self::Redirected(SocketAddr::V6(address)) => (2, *address.ip(), address.port()),
        };
        to_bytes(&(kind as u8, ip.octets(), port.to_le_bytes()))
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        match postcard::from_bytes::<(u8, [u8; 16], [u8; 2])>(bytes) {
            Ok((0, ..)) => Ok(Self::Accepted),
            Ok((1, ..)) => Ok(Self::Later),
            Ok((2, ip, port)) => {
                Ok(Self::Redirected((Ipv6Addr::from(ip).to_canonical(), u16::from_le_bytes(port)).into()))
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Frame<'a> {
    Data(&'a [u8]),
    Error { kind: usize, text: String },
}

/// It differs for each `server` of a job, since a relay may listen on a port at which others look for rank 0.
pub(super) fn greeting(identity: &Identity, server: usize) -> Vec<u8> {
    [&MAGIC[..], &(identity.short_digest() ^ server as u32).to_le_bytes()].concat()
}

impl Hello {
    pub fn encode(identity: &Identity) -> Vec<u8> {
        to_bytes(&Self { job_digest: identity.digest(), rank: identity.rank as u32, size: identity.size as u32 })
    }

    /// `None` unless the client belongs to the job of `identity`.
    pub fn decode(bytes: &[u8], identity: &Identity) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(|hello: &Self| hello.job_digest == identity.digest())
    }
}

/// The bytes that carry data, or an error in its place.
pub(super) fn frame(message: Result<&[u8], &Error>) -> Vec<u8> {
    let body = to_bytes(&match message {
        Ok(data) => Frame::Data(data),
        Err(error) => Frame::Error {
            kind: ERROR_KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0),
            text: error.to_string().chars().take(MOST_ERROR_CHARS).collect(),
        },
    });
    [&(body.len() as u64).to_le_bytes()[..], &body].concat()
}

/// Reads data of exactly `len` bytes, or the error that the other end sent instead.
pub(super) fn receive(mut source: impl Read, len: usize) -> io::Result<Result<Vec<u8>>> {
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    let mut prefix = [0; 8];
    source.read_exact(&mut prefix)?;
    let body_len = u64::from_le_bytes(prefix);
    if body_len > (len + MOST_EXTRA_BYTES) as u64 {
        return Err(invalid());
    }
    let mut body = vec![0; body_len as usize];
    source.read_exact(&mut body)?;
    match postcard::from_bytes(&body) {
        Ok(Frame::Data(data)) if data.len() == len => Ok(Ok(data.to_vec())),
        Ok(Frame::Error { kind, text }) => {
            Ok(Err(Error::new(*ERROR_KINDS.get(kind).ok_or_else(invalid)?, printable(&text))))
        }
        Ok(Frame::Data(_)) | Err(_) => Err(invalid()),
    }
}

fn to_bytes(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("these types can always be written to memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_has_one_size_whatever_its_numbers() {
        for rank in [0, u32::MAX as usize - 1] {
            let identity = Identity { rank, size: rank + 1, job: "a".into(), spans_hosts: false, first_host: None };
            let bytes = Hello::encode(&identity);
            assert_eq!(bytes.len(), HELLO_BYTES);
            assert_eq!(Hello::decode(&bytes, &identity).map(|hello| hello.rank), Some(rank as u32));
            assert!(Hello::decode(&bytes, &Identity { job: "b".into(), ..identity }).is_none());
        }
    }

    #[test]
    fn an_admission_survives_the_wire() {
        let addresses = ["10.1.2.3:65535", "[fd00::7]:1"].map(|text| Admission::Redirected(text.parse().unwrap()));
        for admission in [Admission::Accepted, Admission::Later].into_iter().chain(addresses) {
            assert_eq!(admission.encode().len(), ADMISSION_BYTES);
            assert_eq!(Admission::decode(&admission.encode()).unwrap(), admission);
        }
    }

    #[test]
    fn the_longest_error_fits_where_no_data_is_expected() {
        let sent = Error::new(ErrorKind::Mismatch, "\u{1f600}".repeat(5000));
        assert_eq!(receive(&frame(Err(&sent))[..], 0).unwrap().unwrap_err().kind(), ErrorKind::Mismatch);
    }

    #[test]
    fn data_of_another_length_and_garbage_are_refused() {
        for bytes in [frame(Ok(b"ab")), frame(Ok(b"abcd")), vec![0xff; 64]] {
            assert_eq!(receive(&bytes[..], 3).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
