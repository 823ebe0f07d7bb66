//! What a call is, in two words, so that recording it costs little.

use std::fmt;

use allhands_kernels::{Datatype, LOCATED_BYTES, Op};
use allhands_schedule::{Collective, Rank};
use serde::{Deserialize, Serialize};

const KIND_MASK: u64 = 0x1f;
/// The kinds from here on are the [`Side`]s.
const FIRST_SIDE: u64 = 29;
const ANY_SOURCE: Rank = Rank::MAX;

/// For a collective, the arguments that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Description {
    /// From the lowest bit: the kind (5 bits), the op (4), the datatype (7), a digest (16), and the root or the peer (32).
    packed: u64,
    /// The bytes, or the tag.
    number: u64,
}

/// One side of a point-to-point message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The sender's.
    Send,
    /// The receiver's.
    Receive,
    /// The receiver's, once it has matched the message and only waits for the rest of the data.
    MatchedReceive,
}

/// A send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointToPoint {
    /// See [`Side`].
    pub side: Side,
    /// The other side's rank in the job, or `None` for any source.
    pub peer: Option<Rank>,
    /// The user's tag.
    pub tag: u64,
}

impl Description {
    /// `reduction` is there for a predefined type. `detail` is a digest of whatever else must match.
    pub fn new(
        collective: Collective,
        root: u32,
        bytes: usize,
        reduction: Option<(Datatype, Op)>,
        detail: u64,
    ) -> Self {
        const { assert!(Collective::ALL.len() as u64 <= FIRST_SIDE) };
        let (datatype, op) = reduction.map_or((0x7f, 0xf), |(datatype, op)| (datatype as u64, op as u64));
        let packed = collective as u64 | op << 5 | datatype << 9 | (detail >> 48) << 16 | u64::from(root) << 32;
        Self { packed, number: bytes as u64 }
    }

    /// All its bits.
    #[inline]
    pub fn words(self) -> [u64; 2] {
        [self.packed, self.number]
    }

    pub(crate) fn from_words([packed, number]: [u64; 2]) -> Self {
        Self { packed, number }
    }

    pub(crate) fn name(self) -> &'static str {
        self.collective().map_or("a call", Collective::name)
    }

    pub(crate) fn point_to_point(self) -> Option<PointToPoint> {
        let side = (self.packed & KIND_MASK).checked_sub(FIRST_SIDE)?;
        let side = [Side::Send, Side::Receive, Side::MatchedReceive][side as usize];
        let peer = Some((self.packed >> 32) as Rank).filter(|peer| *peer != ANY_SOURCE);
        Some(PointToPoint { side, peer, tag: self.number })
    }

    pub(crate) fn takes_any_source(self) -> bool {
        self.point_to_point().is_some_and(|call| call.peer.is_none())
    }

    /// Whether each rank passes counts that no other rank sees.
    pub(crate) fn has_own_counts(self) -> bool {
        use Collective::*;
        matches!(self.collective(), Some(Alltoallv | Gatherv | Scatterv | NeighborAlltoallv))
    }

    fn collective(self) -> Option<Collective> {
        Collective::ALL.get((self.packed & KIND_MASK) as usize).copied()
    }

    fn reduction(self) -> Option<(Datatype, Op)> {
        let op = Op::ALL.get((self.packed >> 5) as usize & 0xf)?;
        let datatype = Datatype::ALL.get((self.packed >> 9) as usize & 0x7f)?;
        Some((*datatype, *op))
    }
}

impl From<PointToPoint> for Description {
    #[inline]
    fn from(PointToPoint { side, peer, tag }: PointToPoint) -> Self {
        Self { packed: (FIRST_SIDE + side as u64) | u64::from(peer.unwrap_or(ANY_SOURCE)) << 32, number: tag }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(call) = self.point_to_point() {
            return call.fmt(f);
        }
        f.write_str(self.name())?;
        match self.reduction() {
            Some((datatype, op)) => {
                let element = if matches!(op, Op::Minloc | Op::Maxloc) { LOCATED_BYTES } else { datatype.size() };
                write!(f, " of {} {datatype}, op {op}", self.number / element as u64)?;
            }
            None if self.number > 0 => write!(f, " of {} bytes", self.number)?,
            None => {}
        }
        if self.collective().is_some_and(Collective::is_rooted) {
            write!(f, ", root {}", self.packed >> 32)?;
        }
        Ok(())
    }
}

impl fmt::Display for PointToPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.side == Side::Send { "a send to " } else { "a receive from " })?;
        match self.peer {
            Some(peer) => write!(f, "rank {peer}")?,
            None => f.write_str("any rank")?,
        }
        write!(f, " with tag {}", self.tag)
    }
}
