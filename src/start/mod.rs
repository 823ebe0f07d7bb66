//! Start-up without MPI: the ranks find each other, and relay the few exchanges that set a context up along a tree.
//!
//! `Context::from_env`, or a program that makes its own context, goes through three steps:
//!
//! 1. [`Identity::from_env`] reads the rank, the size and the job's name from the launcher's variables (`identity`,
//!    `conventions`, `hydra`).
//! 2. [`Rendezvous::meet`] derives an address from those (`place`, `first_host`, `pmix`). Rank 0 listens there
//!    (`server`), the others connect (`client`) and take their places (`tree`), and all return once every rank has come.
//! 3. `Context::new` calls [`Oob::allgather`] a few times, in the same order and with equal lengths on all ranks.
//!
//! Ranks of two jobs never join each other. Every wait for a peer ends within the start timeout, whatever signals
//! arrive (`timed`). A failure that any rank sees is passed to all ranks that have connected. No thread is started.

mod client;
mod conventions;
mod error;
mod first_host;
mod hydra;
mod identity;
mod place;
mod pmix;
mod server;
mod timed;
mod tree;
mod wire;

use client::Client;
pub use identity::Identity;
use place::Place;
use server::Server;
use tree::Subtree;

use crate::settings::Settings;
use crate::{Error, Oob, Result};

/// The ranks of a job, connected for setting contexts up.
///
/// On one host they meet at a unix socket that is named after the job, and that only the same user may use. Across
/// hosts they meet at the host of rank 0, which they [ask the launcher for](Identity::find_first_host) unless
/// `ALLHANDS_RENDEZVOUS` gives a `host:port`. Port 0, the default, stands for the first free one of 16 ports that all ranks
/// derive from the job's name.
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
    /// Rank 0 has none.
    client: Option<Client>,
    server: Server,
}

impl Rendezvous {
    /// Waits until all ranks have come. After `ALLHANDS_START_TIMEOUT` it fails, and lists those that have not.
    pub fn meet(identity: &Identity, settings: &Settings) -> Result<Self> {
        let Identity { rank, size, .. } = *identity;
        let timeout = settings.start_timeout;
        if rank >= size || u32::try_from(size).is_err() {
            return Err(Error::invalid(format!("start-up failed: there is no rank {rank} in a job of {size}")));
        }
        let mut rendezvous = Self { rank, size, client: None, server: Server::default() };
        if size == 1 {
            return Ok(rendezvous);
        }
        let place = Place::of(identity, settings);
        hydra::finalize();
        let mut place = place?;
        if rank > 0 {
            let client = rendezvous.client.insert(Client::connect(&place, identity, timeout)?);
            place = place.for_relay(rank, &client.server.socket.local_addr()?, settings.port_range);
        }
        let is_leaf = Subtree::of(rank, size).is_leaf();
        let arrival = match is_leaf {
            true => Ok(()),
            false => rendezvous.server.await_subtree(&place, identity, timeout, rendezvous.client.as_ref()),
        };
        match (&rendezvous.client, arrival) {
            (Some(parent), Ok(())) if !is_leaf => rendezvous.server.broadcast(rendezvous.server.await_job(parent)),
            (_, arrival) => rendezvous.exchange(arrival.map(|()| Vec::new()), 0),
        }?;
        Ok(rendezvous)
    }

    /// Sends the data of this rank's subtree up the tree, and the `len` bytes of the whole job down.
    fn exchange(&self, own: Result<Vec<u8>>, len: usize) -> Result<Vec<u8>> {
        self.server.broadcast(match &self.client {
            Some(client) => client.exchange(own, len),
            None => own,
        })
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
        self.exchange(self.server.gather(mine), mine.len() * self.size)
    }
}
