//! Sends and receives over a link that delays and reorders, with any budget.

use std::collections::HashMap;

use allhands_matching::Endpoint;
use allhands_schedule::{
    Fault, Incoming, MAX_SHORT_BYTES, MatchKey, Outgoing, Progress, Rank, Region, Streaming, Transfer, Transport,
};
use allhands_sim::{Delivery, Protocol, SimulatedLink, Testbed};
use fastrand::Rng;

use crate::cases::*;

const LENGTHS: [usize; 6] = [0, 1, 900, MAX_SHORT_BYTES, MAX_SHORT_BYTES + 1, 300 * KIB];
const ROOM: usize = 400 * KIB;
const STREAMING: Streaming = Streaming { chunk: 64 * KIB, window: 2 };
/// Rounds without any move after which a job is stuck. The link's delays are far shorter.
const PATIENCE: usize = 3000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Send { to: Rank, tag: u64, len: usize },
    Receive { from: Option<Rank>, tag: u64 },
    WaitForAll,
}

struct Started {
    transfer: Transfer,
    tag: u64,
    /// That of a receive.
    buffer: Option<Region>,
    is_done: bool,
}

struct Process {
    endpoint: Endpoint<SimulatedLink>,
    program: std::vec::IntoIter<Step>,
    is_waiting: bool,
    started: Vec<Started>,
    /// The places in `started` of those that are not done.
    running: Vec<usize>,
}

struct Job {
    testbed: Testbed,
    processes: Vec<Process>,
    /// Each message's length and pattern, by sender, receiver and tag, in the order of their sends.
    sent: HashMap<(Rank, Rank, u64), Vec<(usize, u64)>>,
    patterns: u64,
}

impl Job {
    fn new(programs: Vec<Vec<Step>>, delivery: Delivery, seed: u64) -> Self {
        let testbed = Testbed::new(programs.len(), delivery, seed);
        let process = |(rank, program): (Rank, Vec<Step>)| Process {
            endpoint: testbed.endpoint(rank),
            program: program.into_iter(),
            is_waiting: false,
            started: Vec::new(),
            running: Vec::new(),
        };
        Self { processes: (0..).zip(programs).map(process).collect(), testbed, sent: HashMap::new(), patterns: 0 }
    }

    /// Gives the ranks turns in a random order. Says whether all have finished.
    fn run(&mut self, rng: &mut Rng) -> Result<bool, Fault> {
        let mut order = Vec::from_iter(0..self.processes.len() as Rank);
        let mut idle_rounds = 0;
        while idle_rounds < PATIENCE {
            rng.shuffle(&mut order);
            idle_rounds += 1;
            for &rank in &order {
                if self.turn(rank)? {
                    idle_rounds = 0;
                }
                self.testbed.pass_time().unwrap();
            }
            if self.processes.iter().all(|process| process.running.is_empty() && process.program.len() == 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn turn(&mut self, rank: Rank) -> Result<bool, Fault> {
        let process = &mut self.processes[rank as usize];
        process.is_waiting &= !process.running.is_empty();
        let step = if process.is_waiting { None } else { process.program.next() };
        if let Some(step) = step {
            self.start(rank, step)?;
        }
        let Process { endpoint, started, running, .. } = &mut self.processes[rank as usize];
        endpoint.poll();
        while endpoint.next_completion().is_some() {}
        let mut has_moved = step.is_some();
        for &place in running.iter() {
            let progress = started[place].transfer.advance(&mut Testbed::executor(endpoint))?;
            started[place].is_done = progress == Progress::Finished;
            has_moved |= progress != Progress::Blocked;
        }
        running.retain(|place| !started[*place].is_done);
        Ok(has_moved)
    }

    fn start(&mut self, rank: Rank, step: Step) -> Result<(), Fault> {
        let process = &mut self.processes[rank as usize];
        let (tag, outgoing, incoming) = match step {
            Step::WaitForAll => {
                process.is_waiting = true;
                return Ok(());
            }
            Step::Send { to, tag, len } => {
                let data = self.testbed.allocate(len);
                self.patterns += 1;
                self.testbed.fill(data, self.patterns);
                self.sent.entry((rank, to, tag)).or_default().push((len, self.patterns));
                (tag, Some(Outgoing { to, data, streaming: STREAMING }), None)
            }
            Step::Receive { from, tag } => {
                (tag, None, Some(Incoming { from, buffer: self.testbed.allocate(ROOM), element: 1 }))
            }
        };
        let scratch = self.testbed.allocate(2);
        self.testbed.fill(scratch, 0);
        let mut transfer = Transfer::new(process.started.len() as u32, scratch);
        transfer.start(&mut process.endpoint, MatchKey { team: 1, tag }, outgoing, incoming, true)?;
        process.running.push(process.started.len());
        process.started.push(Started { transfer, tag, buffer: incoming.map(|it| it.buffer), is_done: false });
        Ok(())
    }

    /// The receives that have matched one sender and tag hold its messages, in the order of their posts.
    fn assert_all_arrived_in_order(&self) {
        let mut expected: HashMap<_, _> = self.sent.iter().map(|(key, messages)| (*key, messages.iter())).collect();
        for (rank, process) in (0..).zip(&self.processes) {
            for Started { transfer, tag, buffer, .. } in &process.started {
                let (Some(buffer), Some(receipt)) = (buffer, transfer.receipt()) else { continue };
                let (len, pattern) = expected.get_mut(&(receipt.from, rank, *tag)).unwrap().next().unwrap();
                assert_eq!(receipt.len, *len);
                assert!(self.testbed.holds(buffer.part(0, *len), *pattern), "{receipt:?} on rank {rank}");
            }
        }
        assert!(expected.values().all(|rest| rest.len() == 0));
    }
}

fn random_delivery(rng: &mut Rng) -> Delivery {
    Delivery {
        budget: pick(rng, &[0, 100 * KIB, usize::MAX]),
        slots: pick(rng, &[1, 4, usize::MAX]),
        protocol: pick(rng, &[Protocol::Copy, Protocol::InPlace, Protocol::Rendezvous]),
        offers_send_buffers: rng.bool(),
        delays: rng.u8(..4) > 0,
    }
}

/// Receives with an odd tag take any source, so that none can take a message that another needs.
fn random_programs(rng: &mut Rng, ranks: Rank, messages: usize) -> Vec<Vec<Step>> {
    let mut programs = vec![Vec::new(); ranks as usize];
    for _ in 0..messages {
        let (from, tag) = (rng.u32(..ranks), pick(rng, &[0, 1, u64::MAX - 1, u64::MAX]));
        let to = (from + rng.u32(1..ranks)) % ranks;
        programs[from as usize].push(Step::Send { to, tag, len: pick(rng, &LENGTHS) });
        programs[to as usize].push(Step::Receive { from: Some(from).filter(|_| tag % 2 == 0), tag });
    }
    programs.iter_mut().for_each(|program| rng.shuffle(program));
    programs
}

#[track_caller]
fn assert_delivers(programs: Vec<Vec<Step>>, delivery: Delivery, rng: &mut Rng) -> Job {
    let mut job = Job::new(programs, delivery, rng.u64(..));
    assert_eq!(job.run(rng), Ok(true), "{delivery:?}");
    job.assert_all_arrived_in_order();
    job
}

#[test]
fn messages_arrive_whole_and_in_order() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let ranks = rng.u32(2..6);
        assert_delivers(random_programs(rng, ranks, 60), random_delivery(rng), rng);
    }
}

#[test]
fn so_they_do_among_thousands() {
    let rng = &mut Rng::with_seed(2);
    let delivery = Delivery { budget: 100 * MIB, delays: true, ..Delivery::PROMPT };
    assert_delivers(random_programs(rng, 4096, 10_000), delivery, rng);
}

#[test]
fn a_backlog_does_not_hide_the_message_that_is_awaited() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..30 {
        let send = |tag| Step::Send { to: 1, tag, len: 5000 };
        let from = pick(rng, &[Some(0), None]);
        let receive = |tag| Step::Receive { from, tag };
        let sender = [vec![send(0); 200], vec![send(1)]].concat();
        let receiver = [vec![receive(1), Step::WaitForAll], vec![receive(0); 200]].concat();
        assert_delivers(vec![sender, receiver], random_delivery(rng), rng);
    }
}

#[test]
fn a_sender_cannot_run_ahead_of_its_budget() {
    let rng = &mut Rng::with_seed(4);
    for len in [0, 1000] {
        let sender = [Step::Send { to: 1, tag: 0, len }, Step::WaitForAll].repeat(10_000);
        let receiver = vec![Step::Receive { from: Some(0), tag: 1 }];
        let mut job = Job::new(vec![sender, receiver], Delivery { budget: 100 * KIB, ..Delivery::PROMPT }, 0);
        assert_eq!(job.run(rng), Ok(false));
        assert!((10..2000).contains(&job.processes[0].started.len()), "{}", job.processes[0].started.len());
    }
}

#[test]
fn senders_take_turns_at_a_receive_from_any_source() {
    const SENDERS: usize = 5;
    let rng = &mut Rng::with_seed(5);
    let sender = [vec![Step::Send { to: 0, tag: 0, len: 8 }; 20], vec![Step::Send { to: 0, tag: 1, len: 8 }]].concat();
    let once_all_are_there = [Step::Receive { from: None, tag: 1 }, Step::WaitForAll].repeat(SENDERS);
    let receiver = [once_all_are_there, [Step::Receive { from: None, tag: 0 }, Step::WaitForAll].repeat(20 * SENDERS)];
    let job = assert_delivers([vec![receiver.concat()], vec![sender; SENDERS]].concat(), Delivery::PROMPT, rng);
    let sources: Vec<_> = job.processes[0].started.iter().map(|it| it.transfer.receipt().unwrap().from).collect();
    assert!(
        sources[SENDERS..].chunks(SENDERS).all(|round| (1..=5).all(|sender| round.contains(&sender))),
        "{sources:?}"
    );
}

#[test]
fn each_tag_has_its_own_turn() {
    let rng = &mut Rng::with_seed(7);
    let sender =
        |tag| [vec![Step::Send { to: 0, tag, len: 8 }; 20], vec![Step::Send { to: 0, tag: 9, len: 8 }]].concat();
    let receive = |tag| vec![Step::Receive { from: None, tag }, Step::WaitForAll];
    let receiver = [receive(9).repeat(3), [receive(1), receive(2)].concat().repeat(20), receive(1).repeat(20)].concat();
    let job = assert_delivers(vec![receiver, sender(1), sender(1), sender(2)], Delivery::PROMPT, rng);
    let with_tag_1 = job.processes[0].started.iter().filter(|it| it.tag == 1);
    let sources: Vec<_> = with_tag_1.map(|it| it.transfer.receipt().unwrap().from).collect();
    assert!(sources.windows(2).all(|pair| pair[0] != pair[1]), "{sources:?}");
}

#[test]
fn the_older_receive_matches_first_whether_or_not_it_names_its_source() {
    let rng = &mut Rng::with_seed(8);
    for sources in [[None, Some(1)], [Some(1), None]] {
        let mut receiver = sources.map(|from| Step::Receive { from, tag: 0 }).to_vec();
        receiver.push(Step::Send { to: 1, tag: 1, len: 0 });
        let mut sender = vec![Step::Receive { from: Some(0), tag: 1 }, Step::WaitForAll];
        sender.extend([10, 20].map(|len| Step::Send { to: 0, tag: 0, len }));
        assert_delivers(vec![receiver, sender], Delivery::PROMPT, rng);
    }
}

#[test]
fn a_message_that_is_too_long_is_a_mismatch() {
    let programs = vec![vec![Step::Send { to: 1, tag: 0, len: ROOM + 1 }], vec![Step::Receive { from: None, tag: 0 }]];
    assert_eq!(Job::new(programs, Delivery::PROMPT, 0).run(&mut Rng::with_seed(6)), Err(Fault::Mismatch(0)));
}

#[test]
fn a_cancel_at_any_time_gives_all_buffers_back() {
    let rng = &mut Rng::with_seed(7);
    for turns in 0..200 {
        let mut job = Job::new(random_programs(rng, 3, 12), random_delivery(rng), turns);
        for _ in 0..turns {
            job.turn(rng.u32(..3)).unwrap();
            job.testbed.pass_time().unwrap();
        }
        for Process { endpoint, started, running, .. } in &mut job.processes {
            running.iter().for_each(|place| started[*place].transfer.cancel(endpoint));
            endpoint.close_team(1);
        }
        for _ in 0..PATIENCE {
            for Process { endpoint, started, running, .. } in &mut job.processes {
                endpoint.poll();
                running.retain(|place| !started[*place].transfer.is_drained(endpoint));
            }
            job.testbed.pass_time().unwrap();
        }
        assert!(job.processes.iter().all(|process| process.running.is_empty()), "after {turns} turns");
    }
}
