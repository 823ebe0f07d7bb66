//! A whole job in virtual time, and the faults that a scenario can bring on it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use allhands_control::{Config, Event, Process, TeamError, TeamInfo, TeamKey, Time};
use allhands_schedule::Rank;

use crate::application::{Application, Step};
use crate::network::{Arrival, Cut, Filter, Network};
use crate::queue::Queue;
use crate::reactor::{Log, Reactor, Transport};

/// The team of all ranks, which is named "world".
pub const WORLD: TeamKey = 0;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub size: Rank,
    pub seed: u64,
    pub ranks_per_host: Rank,
    pub transport: Transport,
    pub longest_latency: Duration,
    pub link_timeout: Duration,
    pub stall_report: Option<Duration>,
}

impl Setup {
    /// The ranks that share a host with this one.
    pub fn host_of(&self, rank: Rank) -> Range<Rank> {
        let first = rank - rank % self.ranks_per_host;
        first..self.size.min(first + self.ranks_per_host)
    }

    pub fn process(&self, rank: Rank) -> Process {
        let host = rank / self.ranks_per_host;
        Process { host: format!("host{host}"), pid: 10_000 + rank, namespace: host.into() }
    }
}

struct RankProcess {
    reactor: Reactor,
    application: Application,
    is_stopped: bool,
    /// The earliest time for which it is in the queue of wake-ups.
    wakes_at: Option<Time>,
}

pub struct Job {
    pub setup: Setup,
    pub now: Time,
    /// For the scenario's own choices.
    pub random: fastrand::Rng,
    network: Network,
    processes: Vec<RankProcess>,
    wake_ups: Queue<Rank>,
    teams: Vec<TeamInfo>,
}

impl Job {
    /// A job whose ranks listen, but have not dialled yet.
    pub fn launch(setup: Setup) -> Self {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let Setup { link_timeout, stall_report, .. } = setup;
        let processes: Arc<[_]> = (0..setup.size).map(|rank| setup.process(rank)).collect();
        let process = |rank| RankProcess {
            reactor: Reactor::new(
                Config { rank, processes: processes.clone(), link_timeout, stall_report },
                setup.transport,
            ),
            application: Application::default(),
            is_stopped: false,
            wakes_at: None,
        };
        let mut job = Self {
            setup,
            now: Time::ZERO,
            network: Network::new(setup.size, setup.ranks_per_host, setup.longest_latency, random.fork()),
            random,
            processes: (0..setup.size).map(process).collect(),
            wake_ups: Queue::new(),
            teams: Vec::new(),
        };
        job.create_team(Some("world"), job.ranks());
        job
    }

    /// A job whose ranks have all started. The cost of that is not in their count of messages.
    pub fn start(setup: Setup) -> Self {
        let mut job = Self::launch(setup);
        for rank in job.ranks() {
            job.tell(rank, Event::Start);
        }
        job.pass(Duration::from_secs(1));
        for process in &mut job.processes {
            assert_eq!(process.reactor.log.started, Some(Ok(())));
            process.reactor.log.messages = 0;
        }
        job
    }

    pub fn ranks(&self) -> Range<Rank> {
        0..self.setup.size
    }

    pub fn create_team(&mut self, name: Option<&str>, members: impl IntoIterator<Item = Rank>) -> TeamKey {
        let key = self.teams.len() as TeamKey;
        let info = TeamInfo { key, id: key, name: name.map(str::to_owned), members: members.into_iter().collect() };
        for (team_rank, member) in info.members.iter().enumerate() {
            self.processes[*member as usize].reactor.registry.join(info.clone(), team_rank);
        }
        self.teams.push(info);
        key
    }

    /// Adds steps to each rank's program.
    pub fn run(&mut self, mut program: impl FnMut(Rank) -> Vec<Step>) {
        for rank in self.ranks() {
            self.run_on(rank, program(rank));
        }
    }

    pub fn run_on(&mut self, rank: Rank, steps: Vec<Step>) {
        self.processes[rank as usize].application.program.extend(steps);
        self.turn(rank);
    }

    /// Sets what each rank does when a call fails.
    pub fn on_error(&mut self, mut program: impl FnMut(Rank) -> Vec<Step>) {
        for rank in self.ranks() {
            self.processes[rank as usize].application.on_error = program(rank);
        }
    }

    /// Lets virtual time pass.
    pub fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            let network_time = self.network.next_time().unwrap_or(Time::MAX);
            let next = self.wake_ups.next_time().unwrap_or(Time::MAX).min(network_time);
            if next > end {
                break;
            }
            self.now = next;
            if next == network_time {
                if let Some((rank, arrival)) = self.network.step(next) {
                    self.deliver(rank, arrival);
                }
            } else if let Some(rank) = self.wake_ups.pop()
                && self.processes[rank as usize].wakes_at.take_if(|at| *at == next).is_some()
            {
                self.turn(rank);
            }
        }
        self.now = end;
    }

    /// Whether nothing will ever happen again: no packet is on its way, and no timer is set.
    pub fn is_idle(&self) -> bool {
        self.network.next_time().is_none() && self.processes.iter().all(|process| process.wakes_at.is_none())
    }

    pub fn tell(&mut self, rank: Rank, event: Event) {
        self.with_reactor(rank, |reactor, network, now| reactor.handle(event, network, now));
    }

    pub fn kill(&mut self, rank: Rank) {
        self.with_reactor(rank, Reactor::exit);
    }

    /// Ends a host and its ranks without a packet, as a loss of power does.
    pub fn power_off(&mut self, host: Range<Rank>) {
        self.cut(Cut::Around(host.clone()));
        for rank in host {
            self.kill(rank);
        }
    }

    /// As with SIGSTOP and SIGCONT.
    pub fn set_stopped(&mut self, rank: Rank, is_stopped: bool) {
        self.processes[rank as usize].is_stopped = is_stopped;
        self.turn(rank);
    }

    pub fn set_lack_of_descriptors(&mut self, rank: Rank, lacks: bool) {
        self.with_reactor(rank, |reactor, network, now| reactor.set_lack_of_descriptors(lacks, network, now));
    }

    pub fn cut(&mut self, cut: Cut) {
        self.network.cuts.push(cut);
    }

    /// Sets what all cuts do with packets. At first they drop them.
    pub fn set_filter(&mut self, filter: Filter) {
        self.network.filter = filter;
    }

    /// Ends all cuts.
    pub fn reconnect(&mut self) {
        self.network.cuts.clear();
    }

    /// Does something in a rank's reactor, unless the rank has exited.
    pub fn with_reactor(&mut self, rank: Rank, act: impl FnOnce(&mut Reactor, &mut Network, Time)) {
        let reactor = &mut self.processes[rank as usize].reactor;
        if !reactor.has_exited {
            act(reactor, &mut self.network, self.now);
            self.turn(rank);
        }
    }

    pub fn reactor(&self, rank: Rank) -> &Reactor {
        &self.processes[rank as usize].reactor
    }

    pub fn application(&self, rank: Rank) -> &Application {
        &self.processes[rank as usize].application
    }

    pub fn log(&self, rank: Rank) -> &Log {
        &self.reactor(rank).log
    }

    /// When and why the team has failed on this rank.
    pub fn failure(&self, rank: Rank, team: TeamKey) -> Option<&(Time, TeamError)> {
        self.reactor(rank).registry.teams[&team].failure.as_ref()
    }

    /// All that any rank has printed.
    pub fn reports(&self) -> Vec<&str> {
        self.ranks().flat_map(|rank| &self.log(rank).reports).map(|(_, text)| text.as_str()).collect()
    }

    fn deliver(&mut self, rank: Rank, arrival: Arrival) {
        let process = &mut self.processes[rank as usize];
        match arrival {
            Arrival::Socket(socket, readiness) => process.reactor.unread.push_back((socket, readiness)),
            Arrival::Chunk(chunk) => process.application.receive(chunk),
        }
        self.turn(rank);
    }

    /// Lets a process do all that it can now.
    fn turn(&mut self, rank: Rank) {
        let RankProcess { reactor, application, is_stopped, wakes_at } = &mut self.processes[rank as usize];
        if *is_stopped || reactor.has_exited {
            return;
        }
        while let Some(chunk) = reactor.read(&mut self.network, self.now) {
            application.receive(chunk);
        }
        let application_time = application.run(reactor, &mut self.network, self.now);
        if reactor.has_exited {
            return;
        }
        let reactor_time = reactor.handle_timeouts(&mut self.network, self.now);
        if let Some(at) = application_time.into_iter().chain(reactor_time).min()
            && wakes_at.is_none_or(|planned| at < planned)
        {
            *wakes_at = Some(at);
            self.wake_ups.push(at, rank);
        }
    }
}
