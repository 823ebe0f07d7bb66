//! Finds out who shares memory with whom, by trying. A rank for which it fails becomes a node of its own.

use std::fs::File;
use std::io;
use std::sync::Arc;

use allhands_schedule::Rank;
use allhands_tl::shm::{Arena, Heap, Shm};
use foldhash::HashMap;

use super::host::UNBOUND;
use super::oob::{Oob, agree};
use super::profile::Profile;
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

pub(super) struct NodeOptions {
    pub may_share: bool,
    pub heap_bytes: usize,
    pub unexpected_limit: usize,
}

pub(super) fn join(
    oob: &mut dyn Oob,
    control: &Control,
    profiles: &[Profile],
    options: &NodeOptions,
) -> Result<Node, Error> {
    let me = oob.rank();
    let expected = nodes(profiles, |rank| options.may_share && profiles[rank].address.unix_name.is_some());
    let local_ranks: Vec<_> = (0..profiles.len()).filter(|rank| expected[*rank] == expected[me]).collect();
    if local_ranks.len() == 1 && options.heap_bytes == 0 {
        all_succeeded(oob, true)?;
        let shares = all_succeeded(oob, true)?;
        return Ok(Node { of_rank: actual_nodes(&expected, &shares), shm: Shm::default(), heap: None, trouble: None });
    }
    let numa_node = Some(profiles[me].host.domains[1]).filter(|node| *node != UNBOUND);
    let own =
        create(local_ranks.len(), options.heap_bytes, numa_node).inspect(|(_, file)| control.offer_arena(file.clone()));
    let heap = own.as_ref().ok().map(|(arena, file)| Heap::new(arena.clone(), file.clone()));
    let offers = all_succeeded(oob, own.is_ok())?;
    let mapped = own.and_then(|(arena, file)| {
        let open = |rank: &usize| match *rank != me && offers[*rank] {
            true => Arena::open(&control.fetch_arena(*rank as Rank)?, local_ranks.len()).map(Arc::new),
            false => Ok(arena.clone()),
        };
        Ok((local_ranks.iter().map(open).collect::<io::Result<Vec<_>>>()?, file))
    });
    let shares = all_succeeded(oob, mapped.is_ok())?;
    let (shm, trouble) = match mapped {
        Ok((arenas, file)) => {
            let ranks = local_ranks.iter().map(|rank| shares[*rank].then_some(*rank as Rank));
            let index = local_ranks.partition_point(|rank| *rank < me);
            (Shm::new(ranks.zip(arenas).collect(), index, file, options.unexpected_limit), None)
        }
        Err(error) => (Shm::default(), Some(error).filter(|_| local_ranks.len() > 1)),
    };
    Ok(Node { of_rank: actual_nodes(&expected, &shares), shm, heap, trouble })
}

/// Where address space is limited, an arena without room for shared buffers is better than none.
fn create(ranks: usize, heap_bytes: usize, numa_node: Option<u32>) -> io::Result<(Arc<Arena>, Arc<File>)> {
    let (arena, file) = Arena::create(ranks, heap_bytes, numa_node).or_else(|_| Arena::create(ranks, 0, numa_node))?;
    Ok((Arc::new(arena), Arc::new(file)))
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
