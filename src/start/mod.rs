//! Start-up without MPI: the ranks find each other, and rank 0 relays the few exchanges that set a context up.
//!
//! `Context::from_env`, or a program that makes its own context, goes through three steps:
//!
//! 1. [`Identity::from_env`] reads the rank, the size and the job's name from the launcher's variables (`identity`,
//!    `conventions`, `hydra`).
//! 2. [`Rendezvous::meet`] derives an address from those (`place`). Rank 0 listens there (`server`), the others connect
//!    (`client`), and all return once every rank has come.
//! 3. `Context::new` calls [`Oob::allgather`] a few times, in the same order and with equal lengths on all ranks.
//!
//! Ranks of two jobs never join each other. Every wait for a peer ends within the start timeout, whatever signals
//! arrive (`timed`). A failure that rank 0 sees is passed to all ranks that have connected. No thread is started.

mod client;
mod conventions;
mod error;
mod hydra;
mod identity;
mod place;
mod server;
mod timed;
mod wire;

use client::Client;
pub use identity::Identity;
use place::Place;
use server::Server;

use crate::settings::Settings;
use crate::{Error, Oob, Result};

/// The ranks of a job, connected for setting contexts up.
///
/// On one host they meet at a unix socket that is named after the job, and that only the same user may use. Across
/// hosts they meet at `ALLHANDS_RENDEZVOUS`, the `host:port` of rank 0. Port 0 stands for the first free one of 16
/// ports that all ranks derive from the job's name.
///
/// ```
/// use allhands::{Config, Context, Identity, Rendezvous};
///
/// let config = Config::from_env(None, None)?;
/// let mut rendezvous = Rendezvous::meet(&Identity::from_env()?, &config.settings())?;
/// Context::new(&mut rendezvous, config)?.world().barrier()?;
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Debug)]
pub struct Rendezvous {
    rank: usize,
    size: usize,
    role: Role,
}

#[derive(Debug)]
enum Role {
    Server(Server),
    Client(Client),
}

impl Rendezvous {
    /// Waits until all ranks have come. After `ALLHANDS_START_TIMEOUT` it fails, and lists those that have not.
    pub fn meet(identity: &Identity, settings: &Settings) -> Result<Self> {
        let Identity { rank, size, .. } = *identity;
        let timeout = settings.start_timeout;
        if rank >= size || u32::try_from(size).is_err() {
            return Err(Error::invalid(format!("start-up failed: there is no rank {rank} in a job of {size}")));
        }
        let role = match rank {
            _ if size == 1 => Role::Server(Server::default()),
            0 => Role::Server(Server::open(&Place::of(identity, settings)?, identity, timeout)?),
            _ => Role::Client(Client::connect(&Place::of(identity, settings)?, identity, timeout)?),
        };
        Ok(Self { rank, size, role })
    }
}

impl Oob for Rendezvous {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        match &mut self.role {
            Role::Server(server) => server.allgather(mine),
            Role::Client(client) => client.allgather(mine, self.size),
        }
    }
}
