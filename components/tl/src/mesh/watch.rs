//! Notices that peers have gone.
//!
//! A watch is an idle connection, which ends when the peer does. Every rank watches the next one for as long as it
//! lives, and tells the whole job if that one dies. Other watches are opened only on peers that keep a call waiting.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allhands_schedule::Rank;
use socket2::Socket;

use super::hello::Purpose;
use super::service::Errand;
use super::{Mesh, reserve};
use crate::os;

/// How long one peer may hold up news for the others.
const NEWS_TIMEOUT: Duration = Duration::from_secs(1);
const COURIERS: usize = 8;
/// A service that is overrun drops its oldest callers, so a dropped call is worth repeating.
const ATTEMPTS: usize = 4;

/// What has become of a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It closed its context, or was already gone when it was first called.
    Left,
    /// Its process ended without closing its context.
    Died,
    /// It cannot be reached from here, for this reason.
    Unreachable(String),
}

impl Mesh {
    /// The peers that are known to have gone.
    pub fn fates(&self) -> BTreeMap<Rank, Fate> {
        self.state().fates.clone()
    }

    /// Sees to it that this peer's going is noticed.
    pub fn watch(self: &Arc<Self>, peer: Rank) {
        if self.state().watched.insert(peer) {
            self.dial_in_background(peer, Purpose::Watch, move |mesh, socket| {
                mesh.send_errand(Errand::Watch(peer, socket))
            });
        }
    }

    /// Takes charge of the next rank that is still there.
    pub fn watch_successor(self: &Arc<Self>) {
        let mut successors = (1..self.size).map(|steps| ((self.rank as usize + steps) % self.size) as Rank);
        let mut state = self.state();
        let ward = successors.find(|rank| !state.fates.contains_key(rank));
        state.ward = ward;
        drop(state);
        ward.into_iter().for_each(|ward| self.watch(ward));
    }

    /// Delivers a letter to each of `peers` that is still there, several at a time.
    pub fn tell(&self, peers: &[Rank], letter: &[u8]) {
        self.spread(peers, Purpose::Letter, letter);
    }

    /// Counts `peer` as dead from now on, and tells the whole job.
    pub fn write_off(&self, peer: Rank) {
        self.record(peer, Fate::Died);
        self.spread(&Vec::from_iter(0..self.size as Rank), Purpose::Obituary, &peer.to_le_bytes());
    }

    /// Takes note of what was seen at first hand.
    pub(super) fn learn(self: &Arc<Self>, peer: Rank, fate: Fate) {
        let is_ward = self.state().ward == Some(peer);
        let is_news = self.state().fates.get(&peer) != Some(&fate);
        self.record(peer, fate.clone());
        // Whoever sees a death first tells it, since the dead rank's own watcher may have died too.
        if (is_ward || is_news) && fate == Fate::Died {
            let mesh = self.clone();
            // Without the thread, those who wait for the dead rank still find out, and tell their teams.
            let _ = os::spawn_without_signals("allhands-news", move || mesh.write_off(peer));
        }
        // A ward that leaves is usually the start of the job's end, and following it would call every rank in turn.
        if is_ward && fate != Fate::Left {
            self.watch_successor();
        }
    }

    /// Death is the most certain news, so it replaces any other.
    pub(super) fn record(&self, peer: Rank, fate: Fate) {
        let fates = &mut self.state().fates;
        if (peer as usize) < self.size && (fate == Fate::Died || !fates.contains_key(&peer)) {
            fates.insert(peer, fate);
        }
    }

    pub(super) fn dial_in_background(
        self: &Arc<Self>,
        peer: Rank,
        purpose: Purpose,
        deliver: impl FnOnce(&Self, Socket) + Send + 'static,
    ) {
        if self.is_starved() {
            return;
        }
        let mesh = self.clone();
        let dial = move || {
            let attempt = || mesh.dial(peer, purpose, &[], None);
            let retry =
                |result: io::Result<_>, _| if result.as_ref().is_err_and(was_dropped) { attempt() } else { result };
            match (1..ATTEMPTS).fold(attempt(), retry).and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            {
                Ok(socket) => deliver(&mesh, socket),
                Err(error) => mesh.fail_to_reach(peer, purpose, &error),
            }
        };
        if let Err(error) = os::spawn_without_signals("allhands-dial", dial) {
            self.fail_to_reach(peer, purpose, &error);
        }
    }

    /// A shortage on this side says nothing about the peer, so a watch is just tried again when next wanted.
    fn fail_to_reach(self: &Arc<Self>, peer: Rank, purpose: Purpose, error: &io::Error) {
        let is_ward = self.state().ward == Some(peer);
        match error.kind() {
            // It went right after set-up, or together with its last watcher. Nobody else would tell the job.
            ErrorKind::ConnectionRefused if is_ward && purpose == Purpose::Watch => self.learn(peer, Fate::Died),
            ErrorKind::ConnectionRefused => self.learn(peer, Fate::Left),
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                self.learn(peer, Fate::Unreachable(error.to_string()));
            }
            _ if purpose == Purpose::Watch => drop(self.state().watched.remove(&peer)),
            _ if reserve::is_shortage(error) => self.reserve.spend(),
            _ => self.record(peer, Fate::Unreachable(error.to_string())),
        }
    }

    fn spread(&self, peers: &[Rank], purpose: Purpose, body: &[u8]) {
        let (gone, next) = (self.fates(), AtomicUsize::new(0));
        let courier = || {
            while let Some(&peer) = peers.get(next.fetch_add(1, Relaxed)) {
                if peer != self.rank && !gone.contains_key(&peer) {
                    let _ = self.dial(peer, purpose, body, Some(NEWS_TIMEOUT));
                }
            }
        };
        let couriers = if self.is_starved() { 1 } else { COURIERS.min(peers.len()) };
        std::thread::scope(|scope| {
            (1..couriers).for_each(|_| drop(os::thread_builder("allhands-news").spawn_scoped(scope, courier)));
            courier();
        });
    }
}

fn was_dropped(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
