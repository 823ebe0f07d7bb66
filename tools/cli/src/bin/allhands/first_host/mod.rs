//! Asks the launcher where rank 0 runs, so that a job on several hosts needs no settings.
//!
//! The library does not do this for every program, since a process may talk to its launcher only once, and one that
//! uses MPI too needs that for itself.

mod hydra;
mod pmix;

use std::env;

use allhands::Identity;
use anyhow::{Context, Result};

/// All ranks must call this.
pub fn find(identity: &Identity) -> Result<String> {
    let is_set = |name| env::var_os(name).is_some();
    let found = match &identity.first_host {
        Some(host) => Ok(host.clone()),
        None if is_set("OMPI_COMM_WORLD_RANK") => pmix::first_host(),
        None if is_set("MPI_LOCALNRANKS") => hydra::first_host(identity.rank),
        None => env::var("SLURM_STEP_NODELIST").map(|list| first_listed(&list)).context("SLURM_STEP_NODELIST"),
    };
    found.context("the launcher does not say where rank 0 is, so name its host with --host")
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
