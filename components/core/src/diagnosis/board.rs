//! What a rank can tell its peers about its teams, and the letters in which they ask and tell.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use allhands_tl::mesh::LETTER_BYTES;
use allhands_tl::os::coarse_clock;
use foldhash::HashMap;

use super::history::{History, Record};
use crate::device::OpenNegotiations;
use crate::wire::{Reader, Writer};
use crate::{Error, ErrorKind};

const QUESTION: u64 = 1;
const VERDICT: u64 = 2;
const ATTENDANCE: u64 = 3;
/// A rank that has finished may still be asked by one that has not.
const KEPT_DESTROYED_TEAMS: usize = 16;
const KEPT_EARLY_VERDICTS: usize = 64;
/// Each inquiry is a thread.
const MAX_INQUIRIES: usize = 16;
/// A rank that has not looked at its stalled call for this long will not report it either.
const STALL_MEMORY: Duration = Duration::from_secs(1);

/// The part of a team that other threads see.
#[derive(Default)]
pub(crate) struct TeamLog {
    /// Equal on all members, and different for every other team.
    pub key: u64,
    /// What messages call the team.
    pub label: u64,
    pub history: History,
    pub roll: Arc<OpenNegotiations>,
    /// Once set, every call on the team fails with it.
    pub verdict: OnceLock<Error>,

    stalled_until_millis: AtomicU64,
}

impl TeamLog {
    pub(super) fn note_stall(&self, now: Duration) {
        self.stalled_until_millis.store((now + STALL_MEMORY).as_millis() as u64, Relaxed);
    }

    fn is_stalled(&self) -> bool {
        coarse_clock().as_millis() < self.stalled_until_millis.load(Relaxed).into()
    }
}

/// A member's answer about one team.
#[derive(Clone, Debug, Default)]
pub(super) struct Testimony {
    pub has_team: bool,
    pub is_stalled: bool,
    /// Another team on which it is stalled.
    pub stalled_on: Option<u64>,
    pub records: Vec<Record>,
}

#[derive(Default)]
struct Teams {
    live: HashMap<u64, Arc<TeamLog>>,
    destroyed: VecDeque<Arc<TeamLog>>,
    /// For teams that do not exist here yet.
    early_verdicts: VecDeque<(u64, Error)>,
    under_inquiry: Vec<u64>,
}

impl Teams {
    fn find(&self, key: u64) -> Option<&Arc<TeamLog>> {
        self.live.get(&key).or_else(|| self.destroyed.iter().find(|log| log.key == key))
    }
}

#[derive(Default)]
pub(crate) struct Board(Mutex<Teams>);

impl Board {
    pub fn open(&self, key: u64, label: u64) -> Arc<TeamLog> {
        let (log, mut teams) = (Arc::new(TeamLog { key, label, ..TeamLog::default() }), self.teams());
        if let Some((_, verdict)) = teams.early_verdicts.iter().find(|(team, _)| *team == key) {
            log.verdict.get_or_init(|| verdict.clone());
        }
        teams.live.insert(key, log.clone());
        log
    }

    pub fn close(&self, key: u64) {
        let mut teams = self.teams();
        if let Some(log) = teams.live.remove(&key) {
            teams.destroyed.truncate(KEPT_DESTROYED_TEAMS - 1);
            teams.destroyed.push_front(log);
        }
    }

    /// Says whether the team may start an inquiry. It has one at a time.
    pub(super) fn open_inquiry(&self, key: u64) -> bool {
        let open = &mut self.teams().under_inquiry;
        let may_open = open.len() < MAX_INQUIRIES && !open.contains(&key);
        open.extend(may_open.then_some(key));
        may_open
    }

    pub(super) fn close_inquiry(&self, key: u64) {
        self.teams().under_inquiry.retain(|open| *open != key);
    }

    /// Runs on the mesh's thread. A letter that makes no sense gets an empty reply.
    pub fn answer(&self, letter: &[u8]) -> Vec<u8> {
        let mut reader = Reader(letter);
        match reader.words() {
            Some([QUESTION, key]) => return self.testify(key).encode(),
            Some([VERDICT, key]) => {
                decode_verdict(&mut reader).into_iter().for_each(|verdict| self.pronounce(key, verdict))
            }
            Some([ATTENDANCE, key]) => {
                let log = self.teams().find(key).cloned().unwrap_or_default();
                return reader.words().map(|[id]| log.roll.answer(&log.history, id)).unwrap_or_default();
            }
            _ => {}
        }
        Vec::new()
    }

    pub(super) fn testify(&self, key: u64) -> Testimony {
        let teams = self.teams();
        let stalled_on = teams.live.values().find(|log| log.key != key && log.is_stalled()).map(|log| log.label);
        match teams.find(key) {
            Some(log) => {
                Testimony { has_team: true, is_stalled: log.is_stalled(), stalled_on, records: log.history.latest() }
            }
            None => Testimony { stalled_on, ..Testimony::default() },
        }
    }

    fn pronounce(&self, key: u64, verdict: Error) {
        let mut teams = self.teams();
        if let Some(log) = teams.live.get(&key) {
            log.verdict.get_or_init(|| verdict);
        } else {
            teams.early_verdicts.truncate(KEPT_EARLY_VERDICTS - 1);
            teams.early_verdicts.push_front((key, verdict));
        }
    }

    fn teams(&self) -> MutexGuard<'_, Teams> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn question(key: u64) -> Vec<u8> {
    Writer::default().words([QUESTION, key]).0
}

pub(crate) fn attendance_question(key: u64, id: u64) -> Vec<u8> {
    Writer::default().words([ATTENDANCE, key, id]).0
}

pub(super) fn encode_verdict(key: u64, verdict: &Error) -> Vec<u8> {
    let rank = verdict.rank().map_or(0, |rank| rank as u64 + 1);
    Writer::default().words([VERDICT, key, verdict.kind() as u64, rank]).text(&verdict.to_string(), LETTER_BYTES - 64).0
}

fn decode_verdict(reader: &mut Reader) -> Option<Error> {
    let [kind, rank] = reader.words()?;
    Some(Error::blaming(*ErrorKind::ALL.get(kind as usize)?, (rank as usize).checked_sub(1), reader.text()?))
}

impl Testimony {
    fn encode(&self) -> Vec<u8> {
        let head =
            [self.has_team.into(), self.is_stalled.into(), self.stalled_on.map_or(0, |label| label.wrapping_add(1))];
        Writer::default().words(head).words(self.records.iter().flat_map(|record| record.words())).0
    }

    pub fn decode(reply: &[u8]) -> Option<Self> {
        let mut reader = Reader(reply);
        let [has_team, is_stalled, stalled_on] = reader.words()?;
        let records = std::iter::from_fn(|| reader.words().map(Record::from_words)).collect();
        Some(Self {
            has_team: has_team != 0,
            is_stalled: is_stalled != 0,
            stalled_on: stalled_on.checked_sub(1),
            records,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::mix;

    #[test]
    fn a_verdict_waits_for_its_team_and_stays_text() {
        let board = Board::default();
        board.answer(&encode_verdict(7, &Error::blaming(ErrorKind::Aborted, Some(2), "first\n\x1b[2Jsecond")));
        let verdict = board.open(7, 0).verdict.get().cloned().unwrap();
        assert_eq!((verdict.kind(), verdict.rank()), (ErrorKind::Aborted, Some(2)));
        assert!(verdict.to_string().starts_with("first\n") && !verdict.to_string().contains('\x1b'));
    }

    #[test]
    fn damaged_letters_and_replies_are_survived() {
        let board = Board::default();
        let log = board.open(7, 0);
        (0..3).for_each(|id| log.history.push(Record::from_words([id, mix(1, id), mix(2, id)])));
        let samples = [question(7), encode_verdict(8, &Error::closed()), board.answer(&question(7))];
        for seed in 0..20_000 {
            let mut bytes = samples[seed as usize % 3].clone();
            let place = mix(seed, 1) as usize % bytes.len();
            bytes[place] = mix(seed, 2) as u8;
            bytes.truncate(bytes.len() - mix(seed, 3) as usize % 2 * place);
            assert!(board.answer(&bytes).len() <= LETTER_BYTES);
            let records = Testimony::decode(&bytes).unwrap_or_default().records;
            assert!(records.iter().all(|record| !record.to_string().is_empty()));
        }
        assert!(board.teams().early_verdicts.len() <= KEPT_EARLY_VERDICTS);
    }
}
