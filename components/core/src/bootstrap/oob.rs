//! The caller's out-of-band exchange, and rounds on it in which all ranks succeed or fail together.

use crate::wire::{Reader, Writer};
use crate::{Error, ErrorKind, log};

const CAUSE_BYTES: usize = 400;

/// A slow but already working way for the ranks of a job to talk, used only to set a context up.
pub trait Oob {
    /// This process's number, from zero.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn size(&self) -> usize;

    /// Gives every rank's `mine` in rank order, back to back. All ranks pass the same length.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error>;
}

/// A job of one process.
#[derive(Clone, Copy, Debug)]
pub struct Solo;

impl Oob for Solo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(mine.to_vec())
    }
}

/// Exchanges up to `len` bytes from each rank. If any rank has an error instead, all get the first such error.
pub(crate) fn agree<T>(
    oob: &mut dyn Oob,
    len: usize,
    mine: Result<Writer, Error>,
    decode: impl Fn(&mut Reader) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let outcome = mine.as_ref().map_or_else(|error| 1 + error.kind() as u8, |_| 0);
    let payload = mine.as_ref().map_or(&[][..], |writer| &writer.0);
    let all = exchange(oob, 1 + len, Writer(vec![outcome]).bytes(payload))?;
    let garbled =
        || Error::new(ErrorKind::Io, "the out-of-band exchange garbled its data, or ranks run different versions");
    let Some((rank, failed)) = all.iter().enumerate().find(|(_, theirs)| theirs[0] != 0) else {
        return all.iter().map(|theirs| decode(&mut Reader(&theirs[1..])).ok_or_else(garbled)).collect();
    };
    let cause = mine.err().map_or(String::new(), |error| format!("on {}: {error}", log::host()));
    let causes = exchange(oob, 8 + CAUSE_BYTES, Writer::default().text(&cause, CAUSE_BYTES))?;
    let (kind, cause) = (ErrorKind::ALL.get(usize::from(failed[0] - 1)), Reader(&causes[rank]).text());
    let (kind, cause) = kind.zip(cause).ok_or_else(garbled)?;
    Err(Error::blaming(*kind, Some(rank), format!("set-up failed at rank {rank} {cause}")))
}

/// The same, for records whose lengths differ.
pub(crate) fn agree_on_any_length<T>(
    oob: &mut dyn Oob,
    mine: Writer,
    decode: impl Fn(&mut Reader) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let lengths = agree(oob, 8, Ok(Writer::default().words([mine.0.len() as u64])), |reader| reader.words())?;
    agree(oob, lengths.into_iter().max().map_or(0, |[longest]| longest as usize), Ok(mine), decode)
}

fn exchange(oob: &mut dyn Oob, len: usize, Writer(mut mine): Writer) -> Result<Vec<Vec<u8>>, Error> {
    assert!(mine.len() <= len, "a set-up record outgrew its round");
    mine.resize(len, 0);
    let all = oob.allgather(&mine)?;
    if all.len() != len * oob.size() {
        return Err(Error::invalid(format!(
            "the out-of-band allgather gave {} bytes instead of {}",
            all.len(),
            len * oob.size()
        )));
    }
    Ok(all.chunks(len).map(<[u8]>::to_vec).collect())
}
