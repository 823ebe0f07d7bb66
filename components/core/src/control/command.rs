//! What other threads hand to the reactor, and what they share with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_control::{Config, DialError, Event, Participation, PeerState, TeamError, TeamKey};
use allhands_schedule::Rank;
use allhands_tl::shm::Trimmer;
use crossbeam_channel::Sender;
use socket2::Socket;

use super::address::Directory;
use crate::team::Registry;

pub(super) enum Command {
    /// An event for the control plane that needs no reply.
    Event(Event),
    Listen(Socket),
    /// To be run now and then from now on.
    Trim(Trimmer),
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
    /// The node's shared memory, for the peers that ask.
    pub segment: Mutex<Option<Arc<File>>>,
    pub lost_peers: Mutex<BTreeMap<Rank, PeerState>>,
}

impl Common {
    pub fn segment(&self) -> MutexGuard<'_, Option<Arc<File>>> {
        self.segment.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lost_peers(&self) -> MutexGuard<'_, BTreeMap<Rank, PeerState>> {
        self.lost_peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
