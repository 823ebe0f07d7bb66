//! What other threads hand to the reactor, and what they share with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use allhands_control::{Config, DialError, Event, Participation, PeerState, TeamError, TeamKey};
use allhands_schedule::Rank;
use crossbeam_channel::Sender;
use socket2::Socket;

use super::address::Directory;
use crate::team::Registry;

pub(super) enum Command {
    /// An event for the control plane that needs no reply.
    Event(Event),
    Listen(Socket),
    Start {
        outcome: Sender<Result<(), DialError>>,
    },
    /// `done` is dropped once the neighbours have been told.
    Abort {
        team: TeamKey,
        error: TeamError,
        done: Sender<()>,
    },
    AskParticipation {
        peers: Vec<Rank>,
        team: TeamKey,
        call: u64,
        answers: Sender<(Rank, Participation)>,
    },
    Close,
}

pub(super) struct Common {
    pub job_id: u64,
    pub config: Config,
    pub directory: Directory,
    pub registry: Arc<Registry>,
    /// This rank's shared memory, for the peers that ask.
    pub arena: OnceLock<Arc<File>>,
    pub lost_peers: Mutex<BTreeMap<Rank, PeerState>>,
}

impl Common {
    pub fn lost_peers(&self) -> MutexGuard<'_, BTreeMap<Rank, PeerState>> {
        self.lost_peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
