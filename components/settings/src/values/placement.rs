//! Pretend nodes and sockets, for trying hierarchies on one machine.

use std::{fmt, str::FromStr};

use super::numbers::whole;
use crate::{Error, Invalid};

/// Which pretend node each rank is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    /// `2`: this many blocks of consecutive ranks, whose sizes differ by at most one.
    Blocks(u32),
    /// `3+1`: the number of consecutive ranks on each node.
    Counts(Vec<u32>),
    /// `0,1,0,1`: the node of each rank.
    Nodes(Vec<u32>),
}

impl Placement {
    /// The node of `rank` in a job of `size` ranks. If the placement does not fit the job, every rank gets an error.
    pub fn node_of(&self, rank: usize, size: usize) -> Result<u32, Error> {
        let node = match self {
            _ if rank >= size => None,
            &Self::Blocks(nodes) if (1..=size).contains(&(nodes as usize)) => {
                Some((rank as u128 * u128::from(nodes) / size as u128) as u32)
            }
            Self::Counts(counts) if running_totals(counts).last() == Some(size) => {
                running_totals(counts).position(|end| rank < end).map(|node| node as u32)
            }
            Self::Nodes(nodes) if nodes.len() == size => Some(nodes[rank]),
            _ => None,
        };
        node.ok_or_else(|| {
            let expected = format!(
                "a placement for rank {rank} of {size}: at most {size} nodes, counts that add up to {size}, or {size} nodes listed"
            );
            Invalid::new(&self.to_string(), expected).at("ALLHANDS_NODES")
        })
    }
}

fn running_totals(counts: &[u32]) -> impl Iterator<Item = usize> {
    counts.iter().scan(0usize, |total, &count| {
        *total = total.saturating_add(count as usize);
        Some(*total)
    })
}

impl FromStr for Placement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let list = |separator, least| text.split(separator).map(move |item| whole(item, least..=u32::MAX));
        let parsed = if text.contains('+') {
            list('+', 1).collect::<Result<_, _>>().map(Self::Counts)
        } else if text.contains(',') {
            list(',', 0).collect::<Result<_, _>>().map(Self::Nodes)
        } else {
            whole(text, 1..=u32::MAX).map(Self::Blocks)
        };
        parsed.map_err(|_| {
            Invalid::new(text, "a node count (2), the ranks on each node (3+1) or each rank's node (0,1,0,1)")
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |numbers: &[u32], separator| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(separator);
        match self {
            Self::Blocks(nodes) => write!(f, "{nodes}"),
            Self::Counts(counts) => f.write_str(&join(counts, "+")),
            Self::Nodes(nodes) => f.write_str(&join(nodes, ",")),
        }
    }
}

/// `2x4`. The bounds keep the factors' product within a `u32`.
pub(crate) fn topology(text: &str) -> Result<Option<Vec<u32>>, Invalid> {
    if text.is_empty() {
        return Ok(None);
    }
    match text.split(['x', 'X']).map(|factor| whole(factor, 1..=1024)).collect::<Result<Vec<_>, _>>() {
        Ok(factors) if factors.len() <= 3 => Ok(Some(factors)),
        _ => Err(Invalid::new(text, "one to three factors from 1 to 1024, such as 1, 2x4 or 2x2x4")),
    }
}
