//! Makes a team's NCCL communicator.

use std::time::Instant;

use allhands_cuda as cuda;
use allhands_cuda::nccl::{self, Comm, Id};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Facts, Setup, Stop, TRIAL_TIMEOUT};
use crate::device::caller::beside_progress;
use crate::device::identity;
use crate::device::route::nccl::Nccl;

#[derive(Serialize, Deserialize)]
struct NcclId(#[serde(with = "serde_bytes")] Option<[u8; 128]>);

impl Setup<'_> {
    pub(super) fn nccl(&mut self, facts: &[Facts]) -> Result<Nccl, Stop> {
        if !facts.iter().all(|facts| facts.allows_nccl) {
            return Err(Stop::Unusable("UCC_TLS leaves nccl out".into()));
        }
        let gpus = self.exchange(Ok(identity::gpu_for_nccl(self.context)))?;
        if HashSet::from_iter(&gpus).len() < gpus.len() {
            return Err(Stop::Unusable("NCCL refuses ranks that share a GPU".into()));
        }
        let me = self.layout.me;
        let make_id = move || nccl::check_non_blocking().and_then(|()| (me == 0).then(nccl::new_id).transpose());
        let id = beside_progress(self.caller, make_id)?;
        let ids = self.exchange(id.map(|id| NcclId(id.map(|id| id.0))))?;
        let id = Id(ids[0].0.ok_or_else(|| Stop::Unusable("the first rank has no id for NCCL".into()))?);

        let context = self.context.clone();
        let team = self.team.clone();
        let ranks = facts.len();
        let started = Instant::now();
        let mut go_on = move || match team.error() {
            None if started.elapsed() < TRIAL_TIMEOUT => Ok(()),
            _ => Err(cuda::Error::Failed("NCCL's ranks did not find each other".into())),
        };
        let join = move || match Comm::join(&context, id, me, ranks) {
            Ok(mut comm) => (comm.settle(&mut go_on), Some(Nccl::new(comm))),
            Err(error) => (Err(error), None),
        };
        let (joined, nccl) = beside_progress(self.caller, join)?;
        Ok(self.exchange_about(nccl, joined)?.1.expect("all ranks have succeeded"))
    }
}
