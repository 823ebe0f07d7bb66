//! Start-up without MPI: rank 0 listens, the others call it, and it relays the few exchanges that set a context up.

mod conventions;
mod frame;
mod guest;
mod hub;
mod hydra;
mod identity;
mod place;

use guest::Guest;
use hub::Hub;
pub use identity::Identity;
use place::Place;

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
    Hub(Hub),
    Guest(Guest),
}

impl Rendezvous {
    /// Waits until all ranks have come. After `ALLHANDS_START_TIMEOUT` it fails, and lists those that have not.
    pub fn meet(identity: &Identity, settings: &Settings) -> Result<Self> {
        let (rank, size, patience) = (identity.rank, identity.size, settings.start_timeout);
        if rank >= size || u32::try_from(size).is_err() {
            return Err(Error::invalid(format!("start-up failed: there is no rank {rank} in a job of {size}")));
        }
        let role = match rank {
            _ if size == 1 => Role::Hub(Hub::alone()),
            0 => Role::Hub(Hub::open(&Place::of(identity, settings)?, identity, patience)?),
            _ => Role::Guest(Guest::call(&Place::of(identity, settings)?, identity, patience)?),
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
            Role::Hub(hub) => hub.allgather(mine),
            Role::Guest(guest) => guest.allgather(mine, self.size),
        }
    }
}
