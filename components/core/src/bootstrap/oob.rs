//! The caller's out-of-band exchange, and rounds on it in which all ranks succeed or fail together.

use allhands_tl::mpi::MessagePassing;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, printable_lines};
use crate::log;

/// The most that postcard takes for a 64-bit number, such as a length.
pub(super) const NUMBER_BYTES: usize = 10;
/// The text of a rank's error is cut off here.
const CAUSE_BYTES: usize = 800;

/// A slow but already working way for the ranks of a job to talk, used only to set a context up.
pub trait Oob {
    /// This process's number, from zero.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn size(&self) -> usize;

    /// Gives every rank's `mine` in rank order, back to back. All ranks pass the same length.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error>;

    /// The point-to-point calls of an MPI with these ranks, which may carry the data between nodes. All ranks or none
    /// have them.
    #[doc(hidden)]
    fn message_passing(&mut self) -> Option<Box<dyn MessagePassing>> {
        None
    }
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

/// Exchanges a record of up to `len` bytes from each rank. If any has an error instead, all get the first such error.
pub(super) fn agree<T: Serialize + DeserializeOwned>(
    oob: &mut dyn Oob,
    len: usize,
    mine: Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let outcomes: Vec<Result<T, ErrorKind>> = exchange(oob, 1 + len.max(1), &mine.as_ref().map_err(Error::kind))?;
    let Some((rank, &kind)) =
        outcomes.iter().enumerate().find_map(|(rank, outcome)| Some((rank, outcome.as_ref().err()?)))
    else {
        return Ok(outcomes.into_iter().flatten().collect());
    };
    let mut cause = mine.err().map_or(String::new(), |error| format!("on {}: {error}", log::host())).into_bytes();
    cause.truncate(CAUSE_BYTES);
    let causes: Vec<Vec<u8>> = exchange(oob, NUMBER_BYTES + CAUSE_BYTES, &cause)?;
    let cause = printable_lines(&String::from_utf8_lossy(&causes[rank]));
    Err(Error::blaming(kind, Some(rank), format!("set-up failed at rank {rank} {cause}")))
}

/// The same, for records whose lengths differ. It takes a round more.
pub(super) fn agree_on_any_length<T: Serialize + DeserializeOwned>(
    oob: &mut dyn Oob,
    mine: Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let len = mine.as_ref().map(|record| encode(record).len()).map_err(Error::clone);
    let longest = agree(oob, NUMBER_BYTES, len)?.into_iter().max().unwrap_or(0);
    agree(oob, longest, mine)
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(record).expect("a record has only plain data")
}

fn exchange<T: DeserializeOwned>(oob: &mut dyn Oob, len: usize, mine: &impl Serialize) -> Result<Vec<T>, Error> {
    let mut mine = encode(mine);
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
    let garbled =
        |_| Error::new(ErrorKind::Io, "the out-of-band exchange garbled its data, or ranks run different versions");
    all.chunks(len).map(|record| postcard::from_bytes(record).map_err(garbled)).collect()
}
