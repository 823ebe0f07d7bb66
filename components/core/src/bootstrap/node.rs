//! Finds out who shares memory with whom, by trying. A rank for which it fails becomes a node of its own.
//!
//! The lowest rank of a node that can make the shared file hands it to the others, so each makes one connection.

use std::io;
use std::sync::Arc;

use allhands_schedule::Rank;
use allhands_tl::shm::{Heap, Layout, Segment, Shm};
use foldhash::HashMap;

use super::host::UNBOUND;
use super::oob::{Oob, agree};
use super::profile::{self, Profile};
use crate::control::Control;
use crate::error::Error;

pub(super) struct Node {
    /// For each rank, the lowest rank of its node.
    pub of_rank: Vec<u32>,
    pub shm: Shm,
    pub heap: Option<Arc<Heap>>,
    /// Why this rank does not share memory with those that it should.
    pub trouble: Option<io::Error>,
}

pub(super) fn join(oob: &mut dyn Oob, control: &Control, profiles: &[Profile], may_share: bool) -> Result<Node, Error> {
    let me = oob.rank();
    let expected = nodes(profiles, |rank| may_share && profiles[rank].address.unix_name.is_some());
    let local_ranks: Vec<_> = (0..profiles.len()).filter(|rank| expected[*rank] == expected[me]).collect();
    if local_ranks.len() == 1 && profiles[me].heap_bytes == 0 {
        all_succeeded(oob, true)?;
        let shares = all_succeeded(oob, true)?;
        return Ok(Node { of_rank: actual_nodes(&expected, &shares), shm: Shm::default(), heap: None, trouble: None });
    }

    // An empty file costs nothing, so every rank makes one, and no round is needed to find one that can.
    let layout = Layout::new(&local_ranks.iter().map(|rank| profiles[*rank].heap_bytes).collect::<Vec<_>>());
    let own = layout.create_file().map(Arc::new).inspect(|file| control.offer_segment(file.clone()));
    let offers = all_succeeded(oob, own.is_ok())?;
    let file = match local_ranks.iter().find(|rank| offers[**rank]) {
        Some(&owner) if owner != me => control.fetch_segment(owner as Rank).map(Arc::new),
        _ => own,
    };
    let index = local_ranks.partition_point(|rank| *rank < me);
    let numa_node = Some(profiles[me].host.domains[1]).filter(|node| *node != UNBOUND);
    let segment = file.and_then(|file| Segment::map(file, layout, index, numa_node));
    let shares = all_succeeded(oob, segment.is_ok())?;
    control.withdraw_segment();

    let of_rank = actual_nodes(&expected, &shares);
    let segment = match segment {
        Ok(segment) => segment,
        Err(error) => {
            let trouble = Some(error).filter(|_| local_ranks.len() > 1);
            return Ok(Node { of_rank, shm: Shm::default(), heap: None, trouble });
        }
    };
    let ranks: Vec<_> = local_ranks.iter().map(|rank| shares[*rank].then_some(*rank as Rank)).collect();
    let shm = Shm::new(&segment, &ranks, profile::unexpected_limit(profiles));
    if let Some(trimmer) = shm.trimmer() {
        control.keep_trimming(trimmer);
    }
    Ok(Node { of_rank, shm, heap: Some(Heap::new(segment)), trouble: None })
}

fn all_succeeded(oob: &mut dyn Oob, here: bool) -> Result<Vec<bool>, Error> {
    agree(oob, 1, Ok(here))
}

fn nodes(profiles: &[Profile], may_share: impl Fn(usize) -> bool) -> Vec<u32> {
    lowest_alike(profiles.len(), |rank| {
        may_share(rank).then(|| (profiles[rank].address.namespace, profiles[rank].pretend_node))
    })
}

fn actual_nodes(expected: &[u32], shares: &[bool]) -> Vec<u32> {
    lowest_alike(expected.len(), |rank| shares[rank].then_some(expected[rank]))
}

/// For each rank, the lowest one with the same key; itself if it has none.
fn lowest_alike<K: std::hash::Hash + Eq>(ranks: usize, key: impl Fn(usize) -> Option<K>) -> Vec<u32> {
    let mut lowest = HashMap::default();
    (0..ranks).map(|rank| key(rank).map_or(rank, |key| *lowest.entry(key).or_insert(rank)) as u32).collect()
}
