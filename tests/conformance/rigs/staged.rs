//! A transport that runs each send from GPU memory, and each receive into it, as a plan of one task on the real staging
//! executor. All else goes straight to the transport below.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use allhands_cuda::{Context, Copies, StagedExecutor, View, Worker};
use allhands_schedule::{
    Borrowed, Buffers, Builder, CallId, Chunk, Combine, Destination, Executor, Fault, Header, Lane, MAX_MESSAGE_BYTES,
    MAX_NETWORK_MESSAGE_BYTES, Operand, OperationId, Pending, Plan, Probe, Progress, Rank, Received, Region, Schedule,
    SendBuffer, Sent, Slot, Source, Span, Status, Streaming, Tag, Token, Transport,
};
use slab::Slab;

use super::gpu::Arena;
use super::{Node, host};

/// Marks the numbers of runs, in handles and as the owners of tokens.
const RUN: u32 = 1 << 31;
/// So little that a large message takes all pages, and runs evict each other's.
const STAGING_BYTES: usize = MAX_MESSAGE_BYTES;

/// An executor that only copies.
struct Copier<T>(T);

impl<T: Transport> Executor for Copier<T> {
    type Transport = T;

    fn transport(&mut self) -> &mut T {
        &mut self.0
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let [Operand::Local(input)] = pass.inputs else { panic!("a staged copy has one input, on the host") };
        let send_buffer = pass.send_buffer.map(|buffer| self.0.fill(buffer));
        // SAFETY: it is used only in this pass.
        let send_buffer = send_buffer.map(|memory| unsafe { Region::new(memory.start(), memory.bytes()) });
        for output in pass.output.into_iter().chain(send_buffer) {
            host::write(output, &host::read(*input));
        }
        Ok(())
    }
}

enum Phase {
    Running,
    Draining(Fault),
    Ended(Result<(), Fault>),
}

struct Run {
    plan: Plan,
    schedule: Schedule,
    buffer: Region,
    token: Token,
    phase: Phase,
}

pub struct Staged<T> {
    host: Copier<T>,
    worker: Worker,
    copies: Copies,
    arena: Rc<Arena>,
    runs: Slab<Run>,
    completions: VecDeque<Token>,
}

impl<T: Transport> Staged<T> {
    pub fn new(transport: T, context: &Arc<Context>, arena: Rc<Arena>) -> Self {
        let worker = Worker::new(context, STAGING_BYTES).unwrap();
        let copies = Copies::default();
        Self { host: Copier(transport), worker, copies, arena, runs: Slab::new(), completions: VecDeque::new() }
    }

    fn start(&mut self, header: &Header, buffer: Region, token: Token, task: impl FnOnce(&mut Builder, Span)) -> u32 {
        let Header { tag: Tag { team, call, .. }, signature } = *header;
        let mut builder = Builder::default();
        builder.begin_stage(String::new(), Streaming { chunk: MAX_NETWORK_MESSAGE_BYTES, window: 1 });
        task(&mut builder, Span::new(Slot::Dst, 0, buffer.len()));
        let plan = Plan::plain(builder.finish());
        let mut schedule = Schedule::of(RUN | self.runs.vacant_key() as u32);
        schedule.arm(&plan, Buffers::new(Region::default(), buffer, Region::default()));
        schedule.start(&plan, CallId { team, name: call, signature });
        let key = self.runs.insert(Run { plan, schedule, buffer, token, phase: Phase::Running });
        self.advance(key);
        RUN | key as u32
    }

    /// Takes a run as far as it goes without another token.
    fn advance(&mut self, key: usize) {
        let Self { host, worker, copies, .. } = self;
        let run = &mut self.runs[key];
        let owner = key as u64 + 1;
        let addresses = run.buffer.address()..run.buffer.address() + run.buffer.len();
        let view = View { owner, ranges: std::slice::from_ref(&addresses) };
        let outcome = loop {
            match run.phase {
                Phase::Running => {}
                Phase::Draining(fault) if run.schedule.is_drained(&mut host.0) => break Err(fault),
                Phase::Draining(_) | Phase::Ended(_) => return,
            }
            let mut executor = StagedExecutor { host, worker, view, copies, may_expose: true, error: None };
            let progress = run.schedule.advance(&run.plan, &mut executor);
            assert!(executor.error.is_none(), "{:?}", executor.error);
            match progress {
                Ok(Progress::Moved) => {}
                Ok(Progress::Blocked) => return,
                Ok(Progress::Finished) => {
                    worker.write_back(owner).unwrap();
                    break Ok(());
                }
                Err(fault) => {
                    run.schedule.cancel(&mut host.0);
                    run.phase = Phase::Draining(fault);
                }
            }
        };
        worker.forget(owner);
        worker.stream().synchronize().unwrap();
        run.phase = Phase::Ended(outcome);
        self.completions.push_back(run.token);
    }

    fn test<S>(&mut self, handle: Pending<S>, key: usize, success: S) -> Result<Status<S>, Fault> {
        let Phase::Ended(outcome) = self.runs[key].phase else { return Ok(Status::Pending(handle)) };
        self.runs.remove(key);
        outcome.map(|()| Status::Complete(success))
    }
}

fn key_of(number: u32) -> Option<usize> {
    number.checked_sub(RUN).map(|key| key as usize)
}

impl<T: Transport> Transport for Staged<T> {
    fn post_send(&mut self, to: Rank, header: &Header, source: Source, token: Token) -> Result<Status<Sent>, Fault> {
        match source {
            Source::Host(buffer) | Source::UntilReleased(buffer) if self.arena.contains(buffer) => {
                let number = self.start(header, buffer, token, |builder, span| builder.send(span, [to]));
                self.test_send(Pending::new(number))
            }
            _ => self.host.0.post_send(to, header, source, token),
        }
    }

    fn post_receive(
        &mut self,
        from: Rank,
        header: &Header,
        destination: Destination,
        token: Token,
    ) -> Result<Status<Received>, Fault> {
        match destination {
            Destination::Host(buffer) if self.arena.contains(buffer) => {
                let number = self.start(header, buffer, token, |builder, span| builder.recv(from, span));
                self.test_receive(Pending::new(number))
            }
            _ => self.host.0.post_receive(from, header, destination, token),
        }
    }

    fn probe(&mut self, from: Rank, header: &Header, len: usize) -> Result<Probe, Fault> {
        self.host.0.probe(from, header, len)
    }

    fn poll(&mut self) {
        self.host.0.poll();
        while let Some(token) = self.host.0.next_completion() {
            match key_of(token.owner) {
                Some(key) if self.runs.contains(key) => {
                    self.runs[key].schedule.wake(token);
                    self.advance(key);
                }
                Some(_) => {}
                None => self.completions.push_back(token),
            }
        }
    }

    fn next_completion(&mut self) -> Option<Token> {
        self.completions.pop_front()
    }

    fn test_send(&mut self, send: Pending<Sent>) -> Result<Status<Sent>, Fault> {
        match key_of(send.id()) {
            Some(key) => self.test(send, key, Sent),
            None => self.host.0.test_send(send),
        }
    }

    fn test_receive(&mut self, receive: Pending<Received>) -> Result<Status<Received>, Fault> {
        match key_of(receive.id()) {
            Some(key) => self.test(receive, key, Received::InDestination),
            None => self.host.0.test_receive(receive),
        }
    }

    fn cancel(&mut self, operation: OperationId) {
        let Some(key) = key_of(operation) else { return self.host.0.cancel(operation) };
        let run = &mut self.runs[key];
        if let Phase::Running = run.phase {
            run.schedule.cancel(&mut self.host.0);
            run.phase = Phase::Draining(Fault::Cancelled);
            self.advance(key);
        }
    }

    fn read(&self, chunk: &Chunk) -> Borrowed<'_> {
        self.host.0.read(chunk)
    }

    fn release(&mut self, chunk: Chunk) -> Result<(), Fault> {
        self.host.0.release(chunk)
    }

    fn take_send_buffer(
        &mut self,
        targets: &[Lane],
        len: usize,
        is_required: bool,
    ) -> Result<Option<SendBuffer>, Fault> {
        self.host.0.take_send_buffer(targets, len, is_required)
    }

    fn fill(&self, buffer: &SendBuffer) -> Borrowed<'_> {
        self.host.0.fill(buffer)
    }

    fn return_send_buffer(&mut self, buffer: SendBuffer) {
        self.host.0.return_send_buffer(buffer);
    }

    fn reaches_device_memory(&self, peer: Rank) -> bool {
        self.host.0.reaches_device_memory(peer)
    }

    fn close_team(&mut self, team: u64) {
        self.host.0.close_team(team);
    }
}

impl<T: Node> Node for Staged<T> {
    fn has_delivered(&mut self) -> bool {
        self.host.0.has_delivered()
    }
}
