//! Finds out why a peer is silent. A rank with host buffers knows of no negotiation, but its mesh thread can say so.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use allhands_schedule::Rank;
use allhands_tl::os::spawn_without_signals;
use foldhash::HashSet;

use crate::diagnosis::{Case, History, attendance_question};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A peer that shows no sign of a call for this long may have made it, and forgotten it since.
const JOIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_THREADS: usize = 4;

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// A peer's part in one negotiation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerStatus {
    /// It has joined the negotiation, or will when it posts.
    Negotiating,
    /// It has made the call without the negotiation, or has left the negotiation.
    Absent,
    /// It has no record of the call.
    Unaware,
    /// It gave no answer.
    Silent,
    /// It has died or left the job.
    Gone,
}

/// The negotiations that this rank takes part in on one team, by the ids of their records.
#[derive(Default)]
pub(crate) struct OpenNegotiations(Mutex<HashSet<u64>>);

impl OpenNegotiations {
    /// Runs on the mesh's thread.
    pub fn answer(&self, history: &History, id: u64) -> Vec<u8> {
        let has_made_call = history.latest().iter().any(|record| record.is_at_or_after(id));
        let absence = if has_made_call { PeerStatus::Absent } else { PeerStatus::Unaware };
        vec![if self.ids().contains(&id) { PeerStatus::Negotiating } else { absence } as u8]
    }

    fn ids(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a negotiation among the open ones.
pub(super) struct Registration {
    open: Arc<OpenNegotiations>,
    pub id: u64,
}

impl Registration {
    pub fn new(case: &Case, id: u64) -> Self {
        case.log.roll.ids().insert(id);
        Self { open: case.log.roll.clone(), id }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.open.ids().remove(&self.id);
    }
}

/// Asks after silent peers, ever less often. It starts anew whenever the negotiation moves, so no answer is out of
/// date.
#[derive(Default)]
pub(super) struct StatusQuery {
    started: Option<Instant>,
    next: Duration,
    answers: Option<mpsc::Receiver<Vec<(Rank, PeerStatus)>>>,
}

impl StatusQuery {
    pub fn answers(&mut self) -> Vec<(Rank, PeerStatus)> {
        let answers = self.answers.as_ref().and_then(|answers| answers.try_recv().ok());
        answers.inspect(|_| self.answers = None).unwrap_or_default()
    }

    /// Whether to stop waiting for a peer that has not joined the negotiation. That is always safe, if perhaps slow.
    pub fn gives_up_on(&self, status: PeerStatus) -> bool {
        match status {
            PeerStatus::Negotiating => false,
            PeerStatus::Absent | PeerStatus::Gone => true,
            PeerStatus::Unaware | PeerStatus::Silent => {
                self.started.is_some_and(|started| started.elapsed() > JOIN_TIMEOUT)
            }
        }
    }

    pub fn ask_if_due(&mut self, case: &Case, id: u64, peers: &[Rank], expects_absence: bool) {
        if self.started.is_none() {
            self.next = if expects_absence { Duration::ZERO } else { FIRST_PAUSE };
        }
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();
        if waited < self.next || self.answers.is_some() || peers.is_empty() || THREADS.load(Relaxed) >= MAX_THREADS {
            return;
        }
        self.next = waited + waited.clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let case = case.clone();
        let peers = peers.to_vec();
        let (reply, answers) = mpsc::channel();
        THREADS.fetch_add(1, Relaxed);
        let inquire = move || {
            let answers = peers.iter().map(|peer| (*peer, ask(&case, id, *peer))).collect();
            THREADS.fetch_sub(1, Relaxed);
            let _ = reply.send(answers);
        };
        match spawn_without_signals("allhands-status", inquire) {
            Ok(_) => self.answers = Some(answers),
            Err(_) => drop(THREADS.fetch_sub(1, Relaxed)),
        }
    }
}

fn ask(case: &Case, id: u64, peer: Rank) -> PeerStatus {
    let mesh = &case.job.mesh;
    match mesh.ask(peer, &attendance_question(case.log.key, id), ANSWER_TIMEOUT).as_deref() {
        Ok([code]) if *code == PeerStatus::Negotiating as u8 => PeerStatus::Negotiating,
        Ok([code]) if *code == PeerStatus::Absent as u8 => PeerStatus::Absent,
        Ok([_]) => PeerStatus::Unaware,
        _ if mesh.fates().contains_key(&peer) => PeerStatus::Gone,
        _ => {
            mesh.watch(peer);
            PeerStatus::Silent
        }
    }
}
