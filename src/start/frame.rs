//! What rank 0 and its guests say to each other. Numbers are little-endian.
//!
//! Rank 0 speaks first, so a guest never writes to a stranger's port: the magic and the job's badge. The guest answers
//! with the job's digest, its rank and the size. After that come frames: a kind, a length and the body.

use std::fmt;
use std::io::{self, Read};

use allhands_tl::os;
use socket2::Socket;

use super::Identity;
use crate::settings::printable;
use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 8] = *b"allhand0";
pub(super) const GREETING_BYTES: usize = 12;
pub(super) const HELLO_BYTES: usize = 24;
const MAX_ERROR_BYTES: usize = 4096;
/// A frame's kind is zero for data, or one more than a place in this list.
const FAILURES: [ErrorKind; 4] = [ErrorKind::Io, ErrorKind::TimedOut, ErrorKind::PeerLost, ErrorKind::Mismatch];

pub(super) fn failure(kind: ErrorKind, cause: impl fmt::Display) -> Error {
    Error::new(kind, format!("start-up failed: {cause}"))
}

pub(super) fn refusal(cause: impl fmt::Display) -> Error {
    failure(ErrorKind::InvalidArgument, cause)
}

/// The error for a connection to `rank` that has failed.
pub(super) fn loss(rank: usize, cause: &io::Error) -> Error {
    use io::ErrorKind::*;
    match cause.kind() {
        WouldBlock | TimedOut => failure(ErrorKind::TimedOut, format!("rank {rank} came, but no longer answers")),
        InvalidData => failure(ErrorKind::Mismatch, format!("rank {rank} is at another step, or runs another version")),
        _ => failure(ErrorKind::PeerLost, format!("rank {rank} has died or given up")),
    }
}

pub(super) fn greeting(identity: &Identity) -> Vec<u8> {
    [&MAGIC[..], &identity.badge().to_le_bytes()].concat()
}

pub(super) fn hello(identity: &Identity) -> Vec<u8> {
    let [rank, size] = [identity.rank, identity.size].map(|number| (number as u32).to_le_bytes());
    [&identity.digest().to_le_bytes()[..], &rank, &size].concat()
}

/// The caller's rank and size, if it belongs to this job.
pub(super) fn parse_hello(bytes: &[u8], identity: &Identity) -> Option<[usize; 2]> {
    let (digest, numbers) = bytes.split_first_chunk()?;
    let ([rank, size], []) = numbers.as_chunks() else { return None };
    (u128::from_le_bytes(*digest) == identity.digest())
        .then(|| [rank, size].map(|word| u32::from_le_bytes(*word) as usize))
}

pub(super) fn send(socket: &Socket, message: Result<&[u8], &Error>) -> io::Result<()> {
    let (kind, text) = message.err().map_or((0, String::new()), |error| {
        (1 + FAILURES.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8, error.to_string())
    });
    let body = message.unwrap_or(&text.as_bytes()[..text.len().min(MAX_ERROR_BYTES)]);
    os::send_all(socket, &[&[kind][..], &(body.len() as u64).to_le_bytes(), body].concat())
}

/// Reads data of exactly `len` bytes, or the error that the other end sent instead.
pub(super) fn receive(mut socket: &Socket, len: usize) -> io::Result<Result<Vec<u8>>> {
    let mut head = [0; 9];
    socket.read_exact(&mut head)?;
    let [kind, announced @ ..] = head;
    let (announced, failure) =
        (u64::from_le_bytes(announced), kind.checked_sub(1).and_then(|at| FAILURES.get(usize::from(at))));
    if !(kind == 0 && announced == len as u64 || failure.is_some() && announced <= MAX_ERROR_BYTES as u64) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; announced as usize];
    socket.read_exact(&mut body)?;
    Ok(match failure {
        Some(kind) => Err(Error::new(*kind, printable(&String::from_utf8_lossy(&body)))),
        None => Ok(body),
    })
}

/// Makes reads and writes block, but not for ever.
pub(super) fn limit(socket: &Socket, patience: std::time::Duration) -> io::Result<()> {
    // Only TCP has this, and a timeout of zero would mean none.
    let (_, patience) = (socket.set_tcp_nodelay(true), Some(patience.max(std::time::Duration::from_millis(1))));
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(patience)?;
    socket.set_write_timeout(patience)
}
