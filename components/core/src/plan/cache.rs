//! Finds the plan of a call that has been seen before, or of one that differs from it only in its counts.

use std::sync::Arc;

use allhands_cl::Resizer;
use allhands_schedule::Collective;
use allhands_tl::Router;
use foldhash::fast::RandomState;
use lru::LruCache;

use super::prepared::Prepared;
use crate::digest::{digest_of, mix};
use crate::error::Error;
use crate::job::Job;
use crate::operation::{Element, Operation};
use crate::team::Layout;

/// The plans that were used least recently go when all have this many tasks, or their layouts this many members.
const MAX_WEIGHT: usize = 1 << 16;

pub(crate) struct PlanCache {
    prepared: LruCache<Key, Arc<Prepared>, RandomState>,
    /// The latest call in each of a few classes, which spares most calls the hash table.
    recent: [Option<(Key, Arc<Prepared>)>; 32],
    weight: usize,
}

type Key = [u64; 4];

impl Default for PlanCache {
    fn default() -> Self {
        Self {
            prepared: LruCache::unbounded_with_hasher(RandomState::default()),
            recent: Default::default(),
            weight: 0,
        }
    }
}

impl PlanCache {
    /// If the result has a resizer, it may be for other counts.
    #[inline(always)]
    pub fn prepare(
        &mut self,
        job: &Job,
        layout: &Arc<Layout>,
        operation: &Operation,
        router: &mut Router,
    ) -> Result<&Arc<Prepared>, Error> {
        let key = key(layout, operation);
        let class = (key.into_iter().fold(0, u64::wrapping_add).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        let is_key = |known: &Key| known.iter().zip(key).all(|(known, wanted)| *known == wanted);
        if !self.recent[class].as_ref().is_some_and(|(known, prepared)| is_key(known) && prepared.serves(operation)) {
            let prepared = self.find_or_make(job, layout, operation, router, key)?;
            if let Some((displaced, _)) = self.recent[class].replace((key, prepared)) {
                self.prepared.promote(&displaced);
            }
        }
        Ok(&self.recent[class].as_ref().expect("it was just filled").1)
    }

    #[inline(never)]
    fn find_or_make(
        &mut self,
        job: &Job,
        layout: &Arc<Layout>,
        operation: &Operation,
        router: &mut Router,
        mut key: Key,
    ) -> Result<Arc<Prepared>, Error> {
        match self.prepared.get(&key) {
            Some(known) if known.serves(operation) => return Ok(known.clone()),
            Some(other) => key[3] = mix(key[3], pattern(other.resizer.as_deref(), operation)),
            None => {}
        }
        if let Some(known) = self.prepared.get(&key).filter(|known| known.serves(operation)) {
            return Ok(known.clone());
        }
        let prepared = Arc::new(Prepared::new(job, layout, operation, router)?);
        self.weight += weight(&prepared);
        if let Some(replaced) = self.prepared.put(key, prepared.clone()) {
            self.weight -= weight(&replaced);
        }
        while self.weight > MAX_WEIGHT
            && self.prepared.len() > 1
            && let Some((_, evicted)) = self.prepared.pop_lru()
        {
            self.weight -= weight(&evicted);
        }
        Ok(prepared)
    }
}

fn weight(prepared: &Prepared) -> usize {
    4 + prepared.plan.graph(0).tasks().len() + prepared.layout.members().len() / 16
}

/// Tells apart the plans of calls that have one key.
fn pattern(resizer: Option<&Resizer>, operation: &Operation) -> u64 {
    match resizer {
        Some(resizer) => resizer.pattern(operation.counts()).fold(0, |all, len| mix(all, len as u64)),
        None => digest_of(&(operation.bytes, operation.src_blocks, operation.dst_blocks)),
    }
}

#[inline(always)]
fn key(layout: &Layout, operation: &Operation) -> Key {
    let Operation { collective, root, aliasing, op, .. } = *operation;
    let element = match operation.element {
        Element::Builtin(datatype) => (datatype as u64) << 2,
        Element::Located(value) => (value as u64) << 2 | 1,
        Element::Bool => 2,
        Element::Custom(custom) => {
            (custom.size() as u64) << 4 | u64::from(custom.commutes()) << 3 | u64::from(custom.reduces()) << 2 | 3
        }
    };
    let kind = collective as u64 | (aliasing as u64) << 5 | (op as u64) << 8 | element << 12;
    let size = match collective {
        _ if !collective.is_uneven() => operation.bytes as u64,
        Collective::NeighborAlltoallv => {
            mix(digest_of(operation.neighbors), operation.counts().size_class(collective).number())
        }
        _ => operation.counts().size_class(collective).number(),
    };
    [layout.id, size, kind, root as u64]
}
