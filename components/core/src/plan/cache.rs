//! Finds the plan of a call that has been seen before.

use std::sync::Arc;

use foldhash::HashMap;

use super::prepared::Prepared;
use crate::digest::digest_of;
use crate::error::Error;
use crate::job::Job;
use crate::operation::{Element, Operation};
use crate::team::Layout;

/// The cache starts afresh when its plans have this many tasks, or its layouts this many members, in all.
const MAX_WEIGHT: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct PlanCache {
    prepared: HashMap<Key, Arc<Prepared>>,
    /// The latest call in each of a few classes, which spares most calls the hash table.
    recent: [Option<(Key, Arc<Prepared>)>; 32],
    weight: usize,
}

type Key = [u64; 4];

impl PlanCache {
    #[inline(always)]
    pub fn prepare(&mut self, job: &Job, layout: &Arc<Layout>, operation: &Operation) -> Result<&Arc<Prepared>, Error> {
        let key = key(layout, operation);
        let class = (key.into_iter().fold(0, u64::wrapping_add).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        let is_key = |known: &Key| known.iter().zip(key).all(|(known, wanted)| *known == wanted);
        if !self.recent[class]
            .as_ref()
            .is_some_and(|(known, prepared)| is_key(known) && prepared.has_blocks_of(operation))
        {
            let prepared = self.find_or_make(job, layout, operation, key)?;
            self.recent[class] = Some((key, prepared));
        }
        Ok(&self.recent[class].as_ref().expect("it was just filled").1)
    }

    #[inline(never)]
    fn find_or_make(
        &mut self,
        job: &Job,
        layout: &Arc<Layout>,
        operation: &Operation,
        key: Key,
    ) -> Result<Arc<Prepared>, Error> {
        if let Some(known) = self.prepared.get(&key).filter(|known| known.has_blocks_of(operation)) {
            return Ok(known.clone());
        }
        let prepared = Arc::new(Prepared::new(job, layout, operation)?);
        let weight = 4 + prepared.plan.graph(0).tasks().len() + prepared.layout.members().len() / 16;
        if self.weight + weight > MAX_WEIGHT {
            *self = Self::default();
        }
        self.weight += weight;
        self.prepared.insert(key, prepared.clone());
        Ok(prepared)
    }
}

#[inline(always)]
fn key(layout: &Layout, operation: &Operation) -> Key {
    let Operation { collective, root, aliasing, op, .. } = *operation;
    let element = match operation.element {
        Element::Builtin(datatype) => datatype as u64,
        Element::Custom(custom) => (custom.size() as u64) << 6 | u64::from(custom.reduces()) << 5 | 0x1f,
    };
    let blocks = if collective.is_uneven() { digest_of(&(operation.src_blocks, operation.dst_blocks)) } else { 0 };
    let kind = collective as u64 | (aliasing as u64) << 4 | (op as u64) << 8 | element << 12;
    [layout.id, operation.bytes as u64, kind, blocks ^ root as u64]
}
