//! Asks a team's members what they did, and tells them the outcome. It all runs on threads of its own.

use std::collections::BTreeMap;

use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use allhands_schedule::Rank;
use allhands_tl::os::spawn_without_signals;

use super::board::{self, TeamLog, Testimony};
use super::history::{Description, Record};
use crate::bootstrap::Job;
use crate::layout::Layout;
use crate::{Error, report};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// The longest that silent members may hold an inquiry up, all together.
const SILENCE_BUDGET: Duration = Duration::from_secs(2);
/// How long a mismatch waits for more members to arrive, since it takes a majority to tell who is the odd one.
const QUORUM_WAIT: Duration = Duration::from_secs(1);
/// How long a rank leaves a timeout to a lower one that is stalled too.
const DEFERENCE: Duration = Duration::from_secs(1);
/// How long the others get to hear a verdict before this rank acts on it, perhaps by exiting.
const HEAD_START: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(20);

/// What an inquiry is to find out.
#[derive(Clone, Debug)]
pub(super) enum Concern {
    /// Whether these peers, who keep the call waiting, made another call.
    Silence(Vec<Rank>),
    /// Who is wrong, since this peer's message does not fit.
    Mismatch(Rank),
    /// Who is missing, for a report.
    Stall(Duration),
    /// Who is missing, for the error.
    Timeout(Duration),
}

/// Each member's answer, by context rank. One that gave none is not there.
pub(super) type Testimonies = BTreeMap<Rank, Testimony>;

/// A call on which ranks differ, and who passed what; the largest group first.
pub(super) struct Disagreement {
    pub id: u64,
    pub camps: Vec<(Description, Vec<Rank>)>,
}

/// A team, as diagnosis needs it.
#[derive(Clone)]
pub(crate) struct Case {
    pub job: Arc<Job>,
    pub log: Arc<TeamLog>,
    pub team: Arc<Layout>,
}

impl Case {
    /// Fails the team on every member: on the others first.
    pub fn conclude(&self, verdict: Error) {
        let (case, announced) = (self.clone(), verdict.clone());
        if spawn_without_signals("allhands-verdict", move || case.announce(announced)).is_err() {
            self.log.verdict.get_or_init(|| verdict);
        }
    }

    /// The same, but returns only once the team has failed here.
    pub fn announce(&self, verdict: Error) {
        if self.log.verdict.get().is_none() {
            let (case, letter, (told, wait)) =
                (self.clone(), board::encode_verdict(self.log.key, &verdict), mpsc::channel::<()>());
            let _ = spawn_without_signals("allhands-verdict", move || {
                case.job.mesh.tell(case.team.members(), &letter);
                drop(told);
            });
            let _ = wait.recv_timeout(HEAD_START);
            self.log.verdict.get_or_init(|| verdict);
        }
    }

    /// Starts an inquiry about `call` among `callers`, unless too many are going. Says whether it did.
    pub(super) fn inquire(&self, callers: &Arc<Layout>, call: Record, concern: Concern) -> bool {
        if !self.job.board.open_inquiry(self.log.key) {
            return false;
        }
        let (case, layout, asked) = (self.clone(), callers.clone(), concern.clone());
        let inquiry = move || {
            case.investigate(layout.members(), call, &asked).into_iter().for_each(|verdict| case.announce(verdict));
            case.job.board.close_inquiry(case.log.key);
        };
        if spawn_without_signals("allhands-inquiry", inquiry).is_err() {
            self.uninformed(call, &concern).into_iter().for_each(|verdict| drop(self.log.verdict.set(verdict)));
            self.job.board.close_inquiry(self.log.key);
        }
        true
    }

    fn investigate(&self, callers: &[Rank], call: Record, concern: &Concern) -> Option<Error> {
        match concern {
            Concern::Silence(peers) => drop(self.disagreement(&self.hear(peers))?),
            Concern::Mismatch(_) => {}
            Concern::Stall(_) if self.lower_rank_is_stalled(callers) => return None,
            Concern::Timeout(_) if self.lower_rank_is_stalled(callers) => self.await_verdict(DEFERENCE),
            Concern::Stall(_) | Concern::Timeout(_) => {}
        }
        let started = Instant::now();
        while self.log.verdict.get().is_none() {
            let heard = self.hear(callers);
            match (self.disagreement(&heard), concern) {
                (Some(found), _) if found.has_majority(callers.len()) || started.elapsed() > QUORUM_WAIT => {
                    return Some(self.mismatch(&found));
                }
                (Some(_), _) => sleep(PAUSE),
                (None, Concern::Timeout(limit)) => return Some(self.timeout(call, *limit, callers, &heard)),
                (None, Concern::Stall(waited)) => {
                    report(self.stall(call, *waited, callers, &heard));
                    break;
                }
                (None, _) => return self.uninformed(call, concern),
            }
        }
        None
    }

    /// The verdict, if one is due, when the members' histories add nothing.
    fn uninformed(&self, call: Record, concern: &Concern) -> Option<Error> {
        match concern {
            Concern::Mismatch(peer) => Some(self.misfit(call, *peer)),
            Concern::Timeout(limit) => Some(self.timeout(call, *limit, &[], &Testimonies::new())),
            Concern::Silence(_) | Concern::Stall(_) => None,
        }
    }

    /// The lowest stalled rank speaks for the team, so that there is one report and not one for each rank.
    fn lower_rank_is_stalled(&self, callers: &[Rank]) -> bool {
        let (mut lower, mut silence) = (callers.iter().take_while(|rank| **rank != self.job.rank), Duration::ZERO);
        lower.any(|rank| self.ask(*rank, &mut silence).is_some_and(|testimony| testimony.is_stalled))
    }

    fn await_verdict(&self, limit: Duration) {
        let started = Instant::now();
        while self.log.verdict.get().is_none() && started.elapsed() < limit {
            sleep(PAUSE);
        }
    }

    fn hear(&self, ranks: &[Rank]) -> Testimonies {
        let (own, mut silence) = ((self.job.rank, self.job.board.testify(self.log.key)), Duration::ZERO);
        let others = ranks.iter().filter(|rank| **rank != self.job.rank);
        others.filter_map(|rank| Some((*rank, self.ask(*rank, &mut silence)?))).chain([own]).collect()
    }

    fn ask(&self, rank: Rank, silence: &mut Duration) -> Option<Testimony> {
        let (asked, is_worth_it) = (Instant::now(), *silence < SILENCE_BUDGET && self.log.verdict.get().is_none());
        let reply = is_worth_it.then(|| self.job.mesh.ask(rank, &board::question(self.log.key), ANSWER_TIMEOUT))?;
        Testimony::decode(&reply.inspect_err(|_| *silence += asked.elapsed()).ok()?)
    }

    /// The oldest of this rank's calls that another member made differently.
    fn disagreement(&self, heard: &Testimonies) -> Option<Disagreement> {
        heard[&self.job.rank].records.iter().find_map(|own| {
            let mut camps = Vec::<(Description, Vec<Rank>)>::new();
            for rank in self.team.members() {
                let theirs =
                    heard.get(rank).and_then(|testimony| testimony.records.iter().find(|record| record.id == own.id));
                let Some(Record { description, .. }) = theirs else { continue };
                match camps.iter_mut().find(|(known, _)| known == description) {
                    Some((_, ranks)) => ranks.push(*rank),
                    None => camps.push((*description, vec![*rank])),
                }
            }
            camps.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
            (camps.len() > 1).then_some(Disagreement { id: own.id, camps })
        })
    }
}

impl Disagreement {
    fn has_majority(&self, ranks: usize) -> bool {
        2 * self.camps[0].1.len() > ranks || self.camps.iter().map(|(_, camp)| camp.len()).sum::<usize>() == ranks
    }
}
