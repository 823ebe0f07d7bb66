//! How the ranks of `perftest` and `tune` come to be: from a launcher such as `mpirun`, or from `--ranks`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use allhands::{Context, Identity, Rendezvous};
use allhands_cli::flags::number;
use allhands_core::settings::{Config, Placement};
use anyhow::{Result, ensure};
use clap::Args;

use crate::run::{self, MOST_RANKS, Stop, placement};
use crate::signals::Signals;

#[derive(Args)]
pub struct Ranks {
    /// Start this many ranks on this host; leave it out under mpirun or srun
    #[arg(long, value_name = "N", value_parser = number(1, MOST_RANKS))]
    ranks: Option<usize>,
    /// Pretend nodes, between which ranks use the network: 2, 3+1 or 0,1,0,1
    #[arg(long, value_name = "M", value_parser = placement)]
    nodes: Option<Placement>,
    /// The host of rank 0, where the ranks of several hosts meet [default: ask the launcher]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The TCP port at which they meet, or 0 for automatic [default: automatic, and none on one host]
    #[arg(long, value_name = "N", value_parser = number(0, u16::MAX.into()))]
    port: Option<usize>,
}

/// A rank that has not joined its job yet.
pub struct Member {
    pub identity: Identity,
    config: Config,
}

impl Ranks {
    /// Gives this process's place in the job, or `None` once it has run the whole job as its children.
    /// `check` gets the number of ranks, so that a mistake is reported once and before any rank starts.
    pub fn start(&self, check: impl FnOnce(usize) -> Result<()>) -> Result<Option<Member>> {
        let identity = self.identity()?;
        let config = self.config(&identity)?;
        let Some(ranks) = self.ranks.filter(|ranks| *ranks != identity.size) else {
            run::check_placement(identity.size, self.nodes.as_ref())?;
            return Ok(Some(Member { identity, config }));
        };
        ensure!(identity.size == 1, "a launcher has started {} ranks already; leave --ranks out", identity.size);
        allhands_cl::check_algorithm_names(&config.settings().tuning)?;
        check(ranks)?;
        let program = env::current_exe()?;
        let launcher = run::launcher(ranks, self.nodes.as_ref())?;
        let outcome = run::launch(launcher, Stop::Together, &mut Signals::catch()?, || {
            let mut command = Command::new(&program);
            command.arg0("allhands").args(&crate::invocation::arguments()[1..]);
            command
        })?;
        run::conclude(&outcome)?;
        Ok(None)
    }

    /// Gives all ranks of a new job, for threads of this process to be. `check` is as for [`start`](Self::start).
    pub fn members(&self, check: impl FnOnce(usize) -> Result<()>) -> Result<Vec<Member>> {
        let size = self.ranks.unwrap_or(1);
        let process = self.identity()?;
        ensure!(process.size == 1, "a launcher has started {} ranks already; leave --threads out", process.size);
        allhands_cl::check_algorithm_names(&self.config(&process)?.settings().tuning)?;
        check(size)?;
        run::check_placement(size, self.nodes.as_ref())?;
        let job = format!("{:032x}", u128::from_le_bytes(allhands_tl::os::random()?));
        let member = |rank| {
            let identity = Identity { rank, size, job: job.clone(), spans_hosts: false, first_host: None };
            Ok(Member { config: self.config(&identity)?, identity })
        };
        (0..size).map(member).collect()
    }

    /// Training clusters set `RANK` and `WORLD_SIZE` for a whole container, so `--ranks` overrules those two alone.
    fn identity(&self) -> Result<Identity> {
        let is_overruled = self.ranks.is_some() && env::var_os("TORCHELASTIC_RUN_ID").is_none();
        Ok(Identity::from_variables(
            |name| if is_overruled && name == "WORLD_SIZE" { None } else { env::var_os(name) },
        )?)
    }

    fn config(&self, identity: &Identity) -> Result<Config> {
        let mut config = Config::from_env(None, None)?;
        if let Some(nodes) = &self.nodes {
            config.set("ALLHANDS_NODES", &nodes.to_string())?;
        }
        let chosen = config.settings().rendezvous.unwrap_or_default();
        let (host, port) = chosen.rsplit_once(':').unzip();
        let host = match self.host.as_deref().or(host) {
            Some(host) => host.to_owned(),
            None if self.port.is_none() => return Ok(config),
            None if identity.spans_hosts => identity.find_first_host(config.settings().start_timeout)?,
            None => "127.0.0.1".to_owned(),
        };
        let port = self.port.map_or(port.unwrap_or("0").to_owned(), |port| port.to_string());
        config.set("ALLHANDS_RENDEZVOUS", &format!("{host}:{port}"))?;
        Ok(config)
    }
}

impl Member {
    /// Sets `shared_bytes` of address space aside for shared buffers.
    pub fn join(self, shared_bytes: usize) -> Result<Context> {
        let mut rendezvous = Rendezvous::meet(&self.identity, &self.config.settings())?;
        Ok(Context::with_shared_bytes(&mut rendezvous, self.config, shared_bytes)?)
    }
}
