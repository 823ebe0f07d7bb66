//! One rank's program, and the watchdog that reports its blocked calls.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use allhands_control::{
    Awaited, Config, Description, ErrorKind, Event, PointToPoint, Record, Side, TeamKey, Teams, Time, Trouble, Wait,
    aborted,
};
use allhands_kernels::{Datatype, Op};
use allhands_schedule::{Collective, Fault, Rank};

use crate::algorithms::{Algorithm, Round};
use crate::network::Network;
use crate::reactor::Reactor;

const BLOCKED_AFTER: Duration = Duration::from_millis(100);
const WATCHDOG_TICK: Duration = Duration::from_millis(50);
const FLUSH_POLL: Duration = Duration::from_millis(10);
/// That of all sends and receives. A rank may have only one message on its way to another.
const TAG: u64 = 7;

/// A program is a list of these. At its end the rank lives on and makes no more calls.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Compute(Duration),
    /// Posts a call and waits for it. Meanwhile all other calls get their turns too.
    Call(Call),
    /// Posts a call and goes on.
    Post(Call),
    /// Gives all calls one turn and goes on.
    Test,
    /// Waits for all calls that have been posted.
    WaitForAll,
    Abort(TeamKey, &'static str),
    /// Destroys the context and exits.
    Close,
    /// Exits with the context still open.
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub team: TeamKey,
    pub algorithm: Algorithm,
    /// The number of 4-byte elements.
    pub count: usize,
    pub timeout: Option<Duration>,
    /// How long the program computes between the post and the first test.
    pub untested_for: Duration,
}

impl Call {
    pub fn new(team: TeamKey, algorithm: Algorithm) -> Self {
        Self { team, algorithm, count: 100, timeout: None, untested_for: Duration::ZERO }
    }

    fn is_point_to_point(self) -> bool {
        matches!(self.algorithm, Algorithm::Send { .. } | Algorithm::Receive { .. })
    }

    fn takes_any_source(self) -> bool {
        self.algorithm == Algorithm::Receive { from: None }
    }

    fn description(self, members: &[Rank]) -> Description {
        let message = |side, peer: Option<usize>| PointToPoint { side, peer: peer.map(|peer| members[peer]), tag: TAG };
        let (collective, root, reduction) = match self.algorithm {
            Algorithm::Send { to } => return message(Side::Send, Some(to)).into(),
            Algorithm::Receive { from } => return message(Side::Receive, from).into(),
            Algorithm::RecursiveDoubling | Algorithm::Tree | Algorithm::FlatAllreduce => {
                (Collective::Allreduce, 0, Some((Datatype::Int32, Op::Sum)))
            }
            Algorithm::FlatBroadcast { root } => (Collective::Bcast, root, None),
            Algorithm::FlatGather { root } => (Collective::Gather, root, None),
        };
        Description::new(collective, root as u32, 4 * self.count, reduction, 0)
    }
}

/// A call's data from one rank to another.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub sender: Rank,
    team: TeamKey,
    call: Record,
}

struct Request {
    call: Call,
    record: Record,
    /// Whether the program goes on only when this call has ended.
    is_waited_for: bool,
    /// What is still to do.
    rounds: VecDeque<Round>,
    posted_at: Time,
    moved_at: Time,
    fault: Option<Fault>,
    reported_at: Option<Time>,
}

#[derive(Default)]
pub struct Application {
    pub program: VecDeque<Step>,
    /// Takes the program's place when a call fails.
    pub on_error: Vec<Step>,
    pub completed_calls: usize,
    /// The times in which the rank tested no call.
    pub absences: Vec<Range<Time>>,
    computes_until: Time,
    requests: Vec<Request>,
    /// By team, call and sender.
    received: BTreeMap<(TeamKey, u64, Rank), Description>,
}

impl Application {
    pub fn is_done(&self) -> bool {
        self.program.is_empty() && self.requests.is_empty()
    }

    pub fn receive(&mut self, chunk: Chunk) {
        self.received.insert((chunk.team, chunk.call.id, chunk.sender), chunk.call.description);
    }

    /// Runs as far as it can. Gives the time at which it goes on even if nothing arrives.
    pub fn run(&mut self, reactor: &mut Reactor, network: &mut Network, now: Time) -> Option<Time> {
        while now >= self.computes_until {
            if let Some(next_tick) = self.test(reactor, network, now) {
                return Some(next_tick);
            }
            match self.program.pop_front()? {
                Step::Compute(duration) => self.compute(duration, now),
                Step::Call(call) => self.post(call, true, reactor, network, now),
                Step::Post(call) => self.post(call, false, reactor, network, now),
                Step::Test => self.give_turns(reactor, network, now),
                Step::WaitForAll => self.requests.iter_mut().for_each(|request| request.is_waited_for = true),
                Step::Abort(team, reason) => {
                    let info = reactor.registry.info(team).expect("only members abort");
                    let error = aborted(&reactor.config, &info, ErrorKind::Aborted, reason);
                    reactor.handle(Event::Abort { team, error }, network, now);
                }
                Step::Close if !network.is_flushed(reactor.config.rank) => {
                    self.program.push_front(Step::Close);
                    self.computes_until = now + FLUSH_POLL;
                }
                Step::Close => {
                    reactor.handle(Event::Close, network, now);
                    reactor.exit(network, now);
                }
                Step::Exit => reactor.exit(network, now),
            }
        }
        Some(self.computes_until)
    }

    fn post(&mut self, call: Call, is_waited_for: bool, reactor: &mut Reactor, network: &mut Network, now: Time) {
        let description = call.description(&reactor.registry.teams[&call.team].info.members);
        let record = if call.is_point_to_point() {
            let serial = u64::from(reactor.config.rank) << 32 | self.absences.len() as u64;
            reactor.registry.record_point_to_point(call.team, description, serial)
        } else {
            reactor.registry.record(call.team, description)
        };
        let team = &reactor.registry.teams[&call.team];
        let rounds = call.algorithm.rounds(team.team_rank, team.info.members.len()).into();
        let mut request = Request {
            call,
            record,
            is_waited_for,
            rounds,
            posted_at: now,
            moved_at: now,
            fault: None,
            reported_at: None,
        };
        if team.failure.is_none() {
            request.advance(&mut self.received, reactor, network, now);
        }
        self.requests.push(request);
        self.compute(call.untested_for, now);
    }

    fn compute(&mut self, duration: Duration, now: Time) {
        self.computes_until = now + duration;
        self.absences.push(now..self.computes_until);
    }

    /// Gives all calls a turn, if the program waits for any. If it still does then, gives the time of the watchdog's
    /// next look.
    fn test(&mut self, reactor: &mut Reactor, network: &mut Network, now: Time) -> Option<Time> {
        let is_waiting = |requests: &[Request]| requests.iter().any(|request| request.is_waited_for);
        if !is_waiting(&self.requests) {
            return None;
        }
        self.give_turns(reactor, network, now);
        let next_reports = self.requests.iter().map(|request| request.next_report(&reactor.config));
        next_reports.min().filter(|_| is_waiting(&self.requests))
    }

    fn give_turns(&mut self, reactor: &mut Reactor, network: &mut Network, now: Time) {
        let has_failed = |request: &Request, reactor: &Reactor| reactor.registry.error(request.call.team).is_some();
        for request in &mut self.requests {
            if has_failed(request, reactor) {
                continue;
            }
            request.advance(&mut self.received, reactor, network, now);
            if !request.rounds.is_empty() && now >= request.next_report(&reactor.config) {
                request.reported_at = Some(now);
                reactor.handle(Event::Blocked(request.wait(reactor, now)), network, now);
            }
        }
        let failed: Vec<_> = self.requests.extract_if(.., |request| has_failed(request, reactor)).collect();
        if !failed.is_empty() {
            self.program = std::mem::take(&mut self.on_error).into();
        }
        for mut request in failed {
            request.note_move(reactor, network, now);
        }
        self.completed_calls += self.requests.extract_if(.., |request| request.rounds.is_empty()).count();
    }
}

impl Request {
    fn advance(
        &mut self,
        received: &mut BTreeMap<(TeamKey, u64, Rank), Description>,
        reactor: &mut Reactor,
        network: &mut Network,
        now: Time,
    ) {
        let members = reactor.registry.teams[&self.call.team].info.members.clone();
        let message = Record { id: TAG, description: PointToPoint { side: Side::Send, peer: None, tag: TAG }.into() };
        let call = if self.call.is_point_to_point() { message } else { self.record };
        let chunk = Chunk { sender: reactor.config.rank, team: self.call.team, call };
        if self.call.takes_any_source() {
            let first = received.range((chunk.team, TAG, 0)..=(chunk.team, TAG, Rank::MAX)).next();
            if let Some((&key, _)) = first {
                received.remove(&key);
                self.rounds.clear();
                self.note_move(reactor, network, now);
            }
            return;
        }
        while self.fault.is_none()
            && let Some(round) = self.rounds.front_mut()
        {
            let before = round.sends.len() + round.receives.len();
            round.sends.retain(|peer| !reactor.send_chunk(members[*peer], chunk, network, now));
            round.receives.retain(|peer| {
                let description = received.remove(&(chunk.team, chunk.call.id, members[*peer]));
                if description.is_some_and(|theirs| theirs != chunk.call.description) {
                    self.fault = Some(Fault::Mismatch(members[*peer]));
                }
                description != Some(chunk.call.description)
            });
            let mut awaited = round.sends.iter().chain(&round.receives).map(|peer| members[*peer]);
            for peer in awaited.clone() {
                reactor.need_data_link(peer, matches!(self.call.algorithm, Algorithm::Send { .. }), network, now);
            }
            self.fault = self.fault.or(awaited.find(|peer| reactor.has_lost_data_link(*peer)).map(Fault::Lost));
            let after = round.sends.len() + round.receives.len();
            if after < before {
                self.note_move(reactor, network, now);
            }
            if after > 0 {
                return;
            }
            self.rounds.pop_front();
        }
    }

    fn note_move(&mut self, reactor: &mut Reactor, network: &mut Network, now: Time) {
        self.moved_at = now;
        if self.reported_at.take().is_some() {
            reactor.handle(Event::Unblocked { team: self.call.team, call: self.record.id }, network, now);
        }
    }

    /// The ranks' watchdogs tick one after the other, which also spares the simulation many cache misses.
    fn next_report(&self, config: &Config) -> Time {
        let earliest = match self.reported_at {
            Some(at) => return at + WATCHDOG_TICK,
            None if self.fault.is_some() => return self.moved_at,
            None => self.moved_at + BLOCKED_AFTER,
        };
        let phase = WATCHDOG_TICK * config.rank / config.processes.len() as u32;
        phase + WATCHDOG_TICK * (earliest - phase).as_nanos().div_ceil(WATCHDOG_TICK.as_nanos()) as u32
    }

    fn wait(&self, reactor: &Reactor, now: Time) -> Wait {
        let callers = reactor.registry.teams[&self.call.team].info.members.clone();
        let round = &self.rounds[0];
        let unsent = round.sends.iter().filter(|peer| !round.receives.contains(peer));
        let peers = round.receives.iter().chain(unsent).map(|peer| callers[*peer]);
        let expired = self.call.timeout.filter(|limit| now >= self.posted_at + *limit);
        let is_connected =
            |rank| reactor.has_data_link(rank) && !(self.call.takes_any_source() && reactor.has_lost_data_link(rank));
        let names_its_peer = self.call.is_point_to_point() && !self.call.takes_any_source();
        Wait {
            team: self.call.team,
            call: self.record,
            blocked_for: now - self.moved_at,
            awaited: peers.clone().map(|rank| Awaited { rank, is_connected: is_connected(rank) }).collect(),
            trouble: self.fault.map(Trouble::Fault).or(expired.map(Trouble::TimedOut)),
            callers: if names_its_peer { peers.collect() } else { callers.clone() },
        }
    }
}
