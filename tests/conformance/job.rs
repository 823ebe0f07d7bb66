//! Plays all ranks of a job, and makes the checks that hold for every operation.
//!
//! - An operation is tested only when its token has come, so one that ends without a token is overdue.
//! - A receive that succeeds has its message's data. One that gives a chunk or a mismatch has written nothing.
//! - A buffer is overwritten as soon as its handle is back. A transport that still reads it then delivers wrong data,
//!   and one that still writes it is found out by `check_buffers`.

use std::time::{Duration, Instant};

use allhands_schedule::{
    Chunk, Destination, Fault, Header, Lane, Pending, Probe, Rank, Received, Region, SendBuffer, Sent, Source, Status,
    Tag, Token, Traffic,
};

use crate::outcomes::record;
use crate::rigs::{Node, Pattern, Platform};

/// Nothing that must happen may take longer.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The polls of each rank after which whatever is still pending is taken to stay so.
const SETTLING_POLLS: usize = 64;

const UNTOUCHED: Pattern = 0;
const OVERWRITTEN: Pattern = 1;

/// One message, as one of its ends describes it. Its data follows from its sender and its tag.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: Rank,
    pub to: Rank,
    pub header: Header,
    pub len: usize,
}

impl Message {
    /// Its answer, of the same length.
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    fn pattern(&self) -> Pattern {
        let Tag { team, call, fragment, lane, chunk } = self.header.tag;
        let parts = [team, call, fragment.into(), lane.into(), chunk.into(), self.from.into()];
        let hash = parts.iter().fold(0, |hash, part| (hash * 257 + part % 65521) % 65521);
        OVERWRITTEN + 1 + hash as Pattern
    }
}

/// How an operation has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Success {
    Sent,
    InDestination,
    Chunk,
}

pub type Outcome = Result<Success, Fault>;

/// An operation's number in its job.
#[derive(Clone, Copy)]
pub struct Id(usize);

/// One of the ways to post a send or a receive.
pub type Post = fn(&mut Job, Message) -> Id;

#[derive(Debug)]
enum State {
    Sending(Pending<Sent>),
    Receiving(Pending<Received>),
    /// A receive whose chunk the case will release.
    Holding(Chunk),
    Ended(Outcome),
    /// Its rank has gone.
    Abandoned,
}

#[derive(Debug)]
struct Operation {
    rank: Rank,
    message: Message,
    /// The memory that the transport was given, if it was the caller's.
    buffer: Option<Region>,
    holds_chunk: bool,
    is_cancelled: bool,
    state: State,
}

pub struct Job {
    /// Before the platform, whose memory they may use until they are dropped.
    nodes: Vec<Option<Box<dyn Node>>>,
    platform: Box<dyn Platform>,
    operations: Vec<Operation>,
    /// The operations whose buffers have been checked and freed.
    checked: usize,
    teams: u64,
    calls: u64,
    /// That link ends a cancelled operation only if the peer uses it too, and its ranks close together.
    pub is_on_mpi: bool,
}

impl Job {
    pub fn new(nodes: Vec<Box<dyn Node>>, platform: Box<dyn Platform>) -> Self {
        let nodes = nodes.into_iter().map(Some).collect();
        Self { nodes, platform, operations: Vec::new(), checked: 0, teams: 0, calls: 0, is_on_mpi: false }
    }

    pub fn node(&mut self, rank: Rank) -> &mut dyn Node {
        self.nodes[rank as usize].as_deref_mut().expect("the rank is still there")
    }

    /// A team that no message has had.
    pub fn new_team(&mut self) -> u64 {
        self.teams += 1;
        self.teams
    }

    /// A message with a new tag, on a team that is never closed.
    pub fn message(&mut self, from: Rank, to: Rank, len: usize) -> Message {
        self.message_on(0, from, to, len)
    }

    pub fn message_on(&mut self, team: u64, from: Rank, to: Rank, len: usize) -> Message {
        self.calls += 1;
        Message {
            from,
            to,
            len,
            header: Header { tag: Tag { team, call: self.calls, ..Tag::default() }, signature: 7 },
        }
    }

    /// Sends from memory that the peer may read in place.
    pub fn send(&mut self, message: Message) -> Id {
        let buffer = self.buffer(message.from, message.len, message.pattern());
        let is_single = self.node(message.from).prefers_single_copy(message.to, message.len, Traffic::Exchange);
        let source = if is_single { Source::SingleCopy(buffer) } else { Source::UntilReleased(buffer) };
        self.post_send(message, source, Some(buffer))
    }

    /// Sends from memory that must come back without a release.
    pub fn send_without_lending(&mut self, message: Message) -> Id {
        let buffer = self.buffer(message.from, message.len, message.pattern());
        self.post_send(message, Source::Host(buffer), Some(buffer))
    }

    /// A send buffer with the message's data.
    pub fn take_send_buffer(
        &mut self,
        message: Message,
        targets: &[Rank],
        is_required: bool,
    ) -> Result<Option<SendBuffer>, Fault> {
        let lanes: Vec<_> = targets.iter().map(|rank| Lane { rank: *rank, number: 0 }).collect();
        let taken = self.node(message.from).take_send_buffer(&lanes, message.len, is_required);
        record("take_send_buffer", &taken, |buffer| if buffer.is_some() { "Some" } else { "None" });
        if let Ok(Some(buffer)) = &taken {
            let memory = self.node(message.from).fill(buffer);
            assert_eq!(memory.bytes(), message.len);
            // SAFETY: it is used only here, while the buffer is taken.
            let region = unsafe { Region::new(memory.start(), memory.bytes()) };
            self.platform.fill(region, message.pattern());
        }
        taken
    }

    pub fn send_from(&mut self, message: Message, buffer: &SendBuffer) -> Id {
        self.post_send(message, Source::Buffer(buffer), None)
    }

    /// Receives into a destination.
    pub fn receive(&mut self, message: Message) -> Id {
        let buffer = self.buffer(message.to, message.len, UNTOUCHED);
        self.post_receive(message, Some(buffer), false)
    }

    /// Receives a chunk, and releases it at once.
    pub fn receive_chunk(&mut self, message: Message) -> Id {
        self.post_receive(message, None, false)
    }

    /// Receives a chunk, and keeps it until `release`.
    pub fn receive_and_hold(&mut self, message: Message) -> Id {
        self.post_receive(message, None, true)
    }

    /// Checks a chunk that is held, and gives it back.
    pub fn release(&mut self, id: Id) -> Outcome {
        let State::Holding(chunk) = self.take_state(id) else { panic!("no chunk is held") };
        let outcome = self.consume(self.operations[id.0].message, chunk);
        self.end(id, outcome);
        outcome
    }

    pub fn probe(&mut self, message: Message) -> Result<Probe, Fault> {
        let found = self.node(message.to).probe(message.from, &message.header, message.len);
        record("probe", &found, |found| match found {
            Probe::Arrived(_) => "Arrived",
            Probe::NotYet => "NotYet",
            Probe::MustPost => "MustPost",
        });
        found
    }

    /// Checks a chunk's data, and gives it back.
    pub fn consume(&mut self, message: Message, chunk: Chunk) -> Outcome {
        let memory = self.node(message.to).read(&chunk);
        // SAFETY: it is used only before the next call to the transport.
        let region = unsafe { Region::new(memory.start(), memory.bytes()) };
        let is_right = region.len() == message.len && self.platform.holds(region, message.pattern());
        let released = self.node(message.to).release(chunk);
        record("release", &released, |()| "Valid");
        assert!(is_right || released.is_err(), "a chunk has wrong data: {message:?}");
        released.map(|()| Success::Chunk)
    }

    /// Cancels an operation, unless it has ended, and waits for its end while no other rank polls.
    pub fn cancel(&mut self, id: Id) -> Outcome {
        let operation = &mut self.operations[id.0];
        let rank = operation.rank;
        let number = match &operation.state {
            State::Sending(handle) => handle.id(),
            State::Receiving(handle) => handle.id(),
            _ => return self.wait(id),
        };
        operation.is_cancelled = true;
        self.node(rank).cancel(number);
        let outcome = if self.is_on_mpi { self.wait_with_busy_peer(id) } else { self.wait_alone(id) };
        if outcome.is_ok() {
            record("cancel", &outcome, |success| if *success == Success::Sent { "Sent" } else { "Received" });
        }
        outcome
    }

    /// Drops a rank's transport as it is.
    pub fn leave(&mut self, rank: Rank) {
        self.nodes[rank as usize] = None;
        self.platform.note_exit(rank);
        for operation in self.operations.iter_mut().filter(|operation| operation.rank == rank) {
            if !matches!(operation.state, State::Ended(_)) {
                operation.state = State::Abandoned;
            }
        }
    }

    /// Polls one rank, and tests the operations whose tokens it gives.
    pub fn poll(&mut self, rank: Rank) {
        self.platform.pass_time();
        self.node(rank).poll();
        while let Some(token) = self.node(rank).next_completion() {
            let id = Id(token.task as usize);
            assert_eq!((token, rank), (token_of(id), self.operations[id.0].rank), "a token has changed");
            self.test(id);
            assert!(self.outcome(id).is_some(), "a token came early: {:?}", self.operations[id.0]);
        }
    }

    pub fn poll_all(&mut self) {
        for rank in 0..self.nodes.len() {
            if self.nodes[rank].is_some() {
                self.poll(rank as Rank);
            }
        }
    }

    /// Gives all that can happen the time to do so.
    pub fn settle(&mut self) {
        for _ in 0..SETTLING_POLLS {
            self.poll_all();
        }
    }

    /// Repeats a step until it gives something.
    #[track_caller]
    pub fn repeat<T>(&mut self, awaited: &str, mut step: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = step(self) {
                return found;
            }
            assert!(started.elapsed() < TIME_LIMIT, "this is overdue: {awaited}");
            std::thread::yield_now();
        }
    }

    /// `None` while it is pending.
    pub fn outcome(&self, id: Id) -> Option<Outcome> {
        match self.operations[id.0].state {
            State::Ended(outcome) => Some(outcome),
            State::Holding(_) => Some(Ok(Success::Chunk)),
            _ => None,
        }
    }

    /// Polls all ranks until an operation has ended.
    #[track_caller]
    pub fn wait(&mut self, id: Id) -> Outcome {
        self.wait_with(id, Self::poll_all)
    }

    /// Polls only an operation's own rank until it has ended.
    #[track_caller]
    pub fn wait_alone(&mut self, id: Id) -> Outcome {
        let rank = self.operations[id.0].rank;
        self.wait_with(id, |job| job.poll(rank))
    }

    /// Waits for operations that must succeed.
    #[track_caller]
    pub fn complete(&mut self, ids: impl IntoIterator<Item = Id>) {
        for id in ids {
            assert!(self.wait(id).is_ok(), "an operation has failed: {:?}", self.operations[id.0]);
        }
    }

    /// Gets a new message through in each direction between two ranks, which also connects them.
    #[track_caller]
    pub fn exchange(&mut self, first: Rank, second: Rank, len: usize) {
        let there = self.message(first, second, len);
        let back = there.reversed();
        let ids = [self.send(there), self.send(back), self.receive(there), self.receive(back)];
        self.complete(ids);
    }

    /// Asserts that all operations have ended and that nothing has written to their buffers since, and frees those.
    pub fn check_buffers(&mut self) {
        for operation in &self.operations[self.checked..] {
            match (&operation.state, operation.buffer) {
                (State::Ended(_), Some(buffer)) => {
                    assert!(self.platform.holds(buffer, OVERWRITTEN), "a buffer was written late: {operation:?}");
                }
                (State::Ended(_) | State::Abandoned, _) => {}
                _ => panic!("the case has left an operation: {operation:?}"),
            }
        }
        self.checked = self.operations.len();
        self.platform.free_all();
    }

    /// A rank looks at the network only while it waits for something there, so the receiver probes for a new message.
    #[track_caller]
    fn wait_with_busy_peer(&mut self, id: Id) -> Outcome {
        let Message { from, to, .. } = self.operations[id.0].message;
        let never_sent = self.message(from, to, 0);
        self.wait_with(id, |job| {
            job.poll_all();
            assert!(matches!(job.probe(never_sent), Ok(Probe::NotYet | Probe::MustPost)));
        })
    }

    #[track_caller]
    fn wait_with(&mut self, id: Id, poll: impl Fn(&mut Self)) -> Outcome {
        self.repeat(&format!("{:?}", self.operations[id.0]), |job| {
            job.outcome(id).or_else(|| {
                poll(job);
                None
            })
        })
    }

    fn buffer(&mut self, rank: Rank, len: usize, pattern: Pattern) -> Region {
        let buffer = self.platform.allocate(rank, len);
        self.platform.fill(buffer, pattern);
        buffer
    }

    fn add(&mut self, rank: Rank, message: Message, buffer: Option<Region>, holds_chunk: bool) -> Id {
        let state = State::Abandoned;
        self.operations.push(Operation { rank, message, buffer, holds_chunk, is_cancelled: false, state });
        Id(self.operations.len() - 1)
    }

    fn post_send(&mut self, message: Message, source: Source, buffer: Option<Region>) -> Id {
        let id = self.add(message.from, message, buffer, false);
        let status = self.node(message.from).post_send(message.to, &message.header, source, token_of(id));
        self.note_send(id, "post_send", status);
        id
    }

    fn post_receive(&mut self, message: Message, buffer: Option<Region>, holds_chunk: bool) -> Id {
        let id = self.add(message.to, message, buffer, holds_chunk);
        let destination = buffer.map_or(Destination::Chunk(message.len), Destination::Host);
        let status = self.node(message.to).post_receive(message.from, &message.header, destination, token_of(id));
        self.note_receive(id, "post_receive", status);
        id
    }

    fn take_state(&mut self, id: Id) -> State {
        std::mem::replace(&mut self.operations[id.0].state, State::Abandoned)
    }

    fn test(&mut self, id: Id) {
        let rank = self.operations[id.0].rank;
        match self.take_state(id) {
            State::Sending(handle) => {
                let status = self.node(rank).test_send(handle);
                self.note_send(id, "test_send", status);
            }
            State::Receiving(handle) => {
                let status = self.node(rank).test_receive(handle);
                self.note_receive(id, "test_receive", status);
            }
            ended => self.operations[id.0].state = ended,
        }
    }

    fn note_send(&mut self, id: Id, call: &'static str, status: Result<Status<Sent>, Fault>) {
        record(call, &status, |status| if matches!(status, Status::Pending(_)) { "Pending" } else { "Sent" });
        match status {
            Ok(Status::Pending(handle)) => self.operations[id.0].state = State::Sending(handle),
            Ok(Status::Complete(Sent)) => self.end(id, Ok(Success::Sent)),
            Err(fault) => self.end(id, Err(fault)),
        }
    }

    fn note_receive(&mut self, id: Id, call: &'static str, status: Result<Status<Received>, Fault>) {
        record(call, &status, |status| match status {
            Status::Pending(_) => "Pending",
            Status::Complete(Received::InDestination) => "InDestination",
            Status::Complete(Received::Chunk(_)) => "Chunk",
        });
        let Operation { message, buffer, holds_chunk, .. } = self.operations[id.0];
        if let (Some(buffer), Ok(Status::Complete(Received::Chunk(_))) | Err(Fault::Mismatch(_))) = (buffer, &status) {
            assert!(self.platform.holds(buffer, UNTOUCHED), "{status:?} has written to the destination of {message:?}");
        }
        match status {
            Ok(Status::Pending(handle)) => self.operations[id.0].state = State::Receiving(handle),
            Ok(Status::Complete(Received::Chunk(chunk))) => {
                self.operations[id.0].state = State::Holding(chunk);
                if !holds_chunk {
                    let _ = self.release(id);
                }
            }
            Ok(Status::Complete(Received::InDestination)) => {
                let buffer = buffer.expect("a receive without a destination gives a chunk");
                assert!(self.platform.holds(buffer, message.pattern()), "a destination has wrong data: {message:?}");
                self.end(id, Ok(Success::InDestination));
            }
            Err(fault) => self.end(id, Err(fault)),
        }
    }

    fn end(&mut self, id: Id, outcome: Outcome) {
        let operation = &mut self.operations[id.0];
        assert!(operation.is_cancelled || outcome != Err(Fault::Cancelled), "nobody has cancelled {operation:?}");
        operation.state = State::Ended(outcome);
        if let Some(buffer) = operation.buffer {
            self.platform.fill(buffer, OVERWRITTEN);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.settle();
            self.check_buffers();
        }
        if self.is_on_mpi && std::thread::panicking() {
            // One rank alone would never finish closing.
            std::mem::forget(std::mem::take(&mut self.nodes));
        } else if self.is_on_mpi {
            let threads: Vec<_> = self.nodes.drain(..).flatten().map(Node::close_in_background).collect();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
    }
}

fn token_of(id: Id) -> Token {
    Token { owner: 3, place: 5, task: id.0 as u32 }
}
