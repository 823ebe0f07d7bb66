//! Asks the launcher where rank 0 runs, so that a job on several hosts needs no settings.
//!
//! A process may talk to `mpirun` only once. So the answer is kept, and a process that has an MPI leaves that talk to it.

use std::env;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allhands_tl::os;

use super::error::refusal;
use super::identity::Identity;
use super::{hydra, pmix};
use crate::Result;
use crate::processes::has_mpi;

impl Identity {
    /// The host of rank 0: [`first_host`](Self::first_host), or else what Slurm or `mpirun` says. All ranks must call this
    /// or none, since Hydra answers only when all have asked. It waits for that for at most `timeout`.
    ///
    /// [`Rendezvous::meet`](crate::Rendezvous::meet) does this by itself. An MPI cannot be started afterwards.
    pub fn find_first_host(&self, timeout: Duration) -> Result<String> {
        static KNOWN: Mutex<Option<String>> = Mutex::new(None);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(host) = self.first_host.as_ref().or(known.as_ref()) {
            return Ok(host.clone());
        }
        let is_open_mpi = env::var_os("OMPI_COMM_WORLD_RANK").is_some();
        let is_hydra = env::var_os("MPI_LOCALNRANKS").is_some();
        let found = if is_hydra && !self.spans_hosts {
            Ok(os::host_name())
        } else if (is_open_mpi || is_hydra) && has_mpi() {
            Err("only this program's MPI may ask the launcher".to_owned())
        } else if is_open_mpi {
            pmix::first_host().map_err(|cause| format!("PMIx fails: {cause}"))
        } else if is_hydra {
            hydra::first_host(self.rank, timeout).map_err(|cause| format!("Hydra fails: {cause}"))
        } else {
            env::var("SLURM_STEP_NODELIST")
                .map(|list| first_listed(&list))
                .or(Err("the launcher names none".to_owned()))
        };
        let advice = "set ALLHANDS_RENDEZVOUS to HOST:0, with the host of rank 0";
        let host = found.map_err(|cause| refusal(format!("the job spans hosts, and {cause}; {advice}")))?;
        Ok(known.insert(host).clone())
    }
}

/// The first name in one of Slurm's lists, such as `rack[1-2]-node[07,09],spare`.
fn first_listed(mut list: &str) -> String {
    let mut name = String::new();
    while let Some((plain, rest)) = list.split_once('[').filter(|(plain, _)| !plain.contains(',')) {
        let (ranges, rest) = rest.split_once(']').unwrap_or((rest, ""));
        name += plain;
        name += ranges.split([',', '-']).next().unwrap_or_default();
        list = rest;
    }
    name + list.split(',').next().unwrap_or_default()
}
