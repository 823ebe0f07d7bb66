//! Which GPU a rank of the benchmark uses.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use allhands::Context;
use allhands_core::cuda;
use anyhow::{Result, ensure};
use clap::Args;

/// Creating a CUDA context takes long, so each GPU's is kept while buffers come and go.
static OPEN: Mutex<BTreeMap<usize, Arc<cuda::Context>>> = Mutex::new(BTreeMap::new());

#[derive(Args, Clone, Debug, Default)]
pub(super) struct Gpu {
    /// The GPU for -m cuda, or -1 to spread each node's ranks over all of its GPUs [default: -1]
    #[arg(long = "gpu", value_name = "ID", allow_negative_numbers = true)]
    id: Option<i64>,
}

impl Gpu {
    pub fn check(&self, is_used: bool) -> Result<()> {
        ensure!(is_used || self.id.is_none(), "--gpu needs -m cuda");
        if is_used { self.of_rank(0).map(drop) } else { Ok(()) }
    }

    pub fn open(&self, context: &Context) -> Result<Arc<cuda::Context>> {
        let node = context.node_of(context.rank());
        let place_on_node = (0..context.rank()).filter(|rank| context.node_of(*rank) == node).count();
        let opened = cuda::Context::primary(self.of_rank(place_on_node)?)?;
        Ok(OPEN.lock().unwrap_or_else(PoisonError::into_inner).entry(opened.device()).or_insert(opened).clone())
    }

    fn of_rank(&self, place_on_node: usize) -> Result<usize> {
        let count = cuda::device_count()?;
        let id = self.id.unwrap_or(-1);
        let last = count as i64 - 1;
        ensure!((-1..=last).contains(&id), "--gpu {id} is no GPU here; the choices are 0 to {last}, or -1 for all");
        Ok(usize::try_from(id).unwrap_or(place_on_node % count))
    }
}
