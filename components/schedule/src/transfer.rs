//! The run state of a send, a receive, or one of each side by side.
//!
//! A request calls `start`, which settles the messages' places in the order of matching, and then `advance` until the
//! run is finished. To stop early it calls `cancel`, and polls until the transfer `is_drained`. The data of an offered
//! message moves as one task of a plan would.

use smallvec::SmallVec;

use crate::cursor::{Counts, Cursor};
use crate::stream::{Step, Stream, release_one};
use crate::{
    Buffers, CallId, Chunk, Combine, Executor, Fault, Input, Lane, MAX_SHORT_BYTES, MatchKey, Matched, Offer, Operand,
    OperationId, Pending, PointToPoint, Progress, Rank, Region, Slot, Span, Status, Streaming, Task, Token, Transport,
};

/// A message to send.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing {
    /// The receiver.
    pub to: Rank,
    /// The message.
    pub data: Region,
    /// How it is cut up, unless it goes as a short one.
    pub streaming: Streaming,
}

/// A message to receive.
#[derive(Clone, Copy, Debug)]
pub struct Incoming {
    /// The sender, or `None` for any.
    pub from: Option<Rank>,
    /// Where it goes. It may be shorter.
    pub buffer: Region,
    /// Its length must be a multiple of this.
    pub element: usize,
}

/// Who has sent a message, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The sender.
    pub from: Rank,
    /// The bytes.
    pub len: usize,
}

impl Incoming {
    /// Whether a message of this length can be received.
    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        len <= self.buffer.len() && len.is_multiple_of(self.element)
    }

    /// Stores a short message that [`fits`](Self::fits), and gives its chunk back.
    #[inline(always)]
    pub fn store(&self, chunk: Chunk, executor: &mut impl Executor) -> Result<Receipt, Fault> {
        let receipt = Receipt { from: chunk.from, len: executor.transport().read(&chunk).bytes() };
        let inputs = [Operand::Chunk(chunk)];
        let output = Some(self.buffer.part(0, receipt.len)).filter(|output| !output.is_empty());
        let stored =
            executor.combine(Combine { inputs: &inputs, output, send_buffer: None, divide: false, is_final: false });
        let [chunk] = inputs;
        stored.and(release_one(chunk, executor.transport())).map(|()| receipt)
    }
}

/// Runs any number of transfers, one after another. It keeps its memory between them.
#[derive(Debug)]
pub struct Transfer {
    token: Token,
    team: u64,
    sending: OneWay,
    /// The receive, until it has been matched.
    unmatched: Option<(Incoming, Pending<Matched>)>,
    receiving: OneWay,
    receipt: Option<Receipt>,
}

/// The stream of one direction.
#[derive(Debug)]
struct OneWay {
    /// Set while it runs.
    peer: Option<Rank>,
    name: u64,
    task: Task,
    buffers: Buffers,
    cursor: Cursor,
    /// The one byte that stands for an empty message.
    filler: Region,
}

impl Transfer {
    /// Its operations have tokens with this `owner`. `scratch` has two bytes, and lasts as long as the transfer.
    pub fn new(owner: u32, scratch: Region) -> Self {
        let lane = Lane { rank: 0, number: 0 };
        Self {
            token: Token { owner, ..Token::default() },
            team: 0,
            sending: OneWay::new(Box::new([lane]), scratch.part(0, 1)),
            unmatched: None,
            receiving: OneWay::new(Box::new([]), scratch.part(1, 1)),
            receipt: None,
        }
    }

    /// Unless the data `is_ready` and the host's, nothing reads it before [`advance`](Self::advance).
    #[inline]
    pub fn start(
        &mut self,
        transport: &mut impl PointToPoint,
        key: MatchKey,
        outgoing: Option<Outgoing>,
        incoming: Option<Incoming>,
        is_ready: bool,
    ) -> Result<(), Fault> {
        self.team = key.team;
        self.receipt = None;
        let sent = outgoing.map_or(Ok(()), |outgoing| self.start_send(transport, key, outgoing, is_ready));
        self.unmatched = incoming.map(|incoming| (incoming, transport.post_match(incoming.from, key, self.token)));
        sent
    }

    /// Puts other memory of the same lengths in place of the data and the buffer, before the first turn of a run
    /// whose data was not ready.
    pub fn replace_buffers(&mut self, [data, buffer]: [Region; 2]) {
        if self.is_sending() && !data.is_empty() {
            self.sending.buffers = Buffers::new(Region::default(), data, Region::default());
        }
        if let Some((incoming, _)) = &mut self.unmatched {
            incoming.buffer = buffer;
        }
    }

    /// Gives each direction one turn. A message that does not fit is a [`Fault::Mismatch`], and has a receipt.
    #[inline]
    pub fn advance(&mut self, executor: &mut impl Executor<Transport: PointToPoint>) -> Result<Progress, Fault> {
        let mut has_moved = self.sending.step(self.team, self.token, executor)?;
        has_moved |= self.test_match(executor)?;
        has_moved |= self.receiving.step(self.team, self.token, executor)?;
        let is_running = self.sending.peer.is_some() || self.unmatched.is_some() || self.receiving.peer.is_some();
        Ok(match (is_running, has_moved) {
            (false, _) => Progress::Finished,
            (true, true) => Progress::Moved,
            (true, false) => Progress::Blocked,
        })
    }

    /// What the receive has matched, once it has.
    #[inline]
    pub fn receipt(&self) -> Option<Receipt> {
        self.receipt
    }

    /// The receive's operation, until [`advance`](Self::advance) has seen it matched.
    pub fn posted_match(&self) -> Option<OperationId> {
        self.unmatched.as_ref().map(|(_, receive)| receive.id())
    }

    /// Whether the send has not finished.
    pub fn is_sending(&self) -> bool {
        self.sending.peer.is_some()
    }

    /// Whether the receive has not finished.
    pub fn is_receiving(&self) -> bool {
        self.unmatched.is_some() || self.receiving.peer.is_some()
    }

    /// Stops a run for good. Its buffers are in use until it [`is_drained`](Self::is_drained).
    pub fn cancel(&mut self, transport: &mut impl Transport) {
        if let Some((_, receive)) = &self.unmatched {
            transport.cancel(receive.id());
        }
        for way in [&mut self.sending, &mut self.receiving] {
            way.peer = None;
            way.cursor.cancel(transport);
        }
    }

    /// Whether the transport has given back all that a cancelled run had posted.
    pub fn is_drained(&mut self, transport: &mut impl PointToPoint) -> bool {
        if let Some((incoming, receive)) = self.unmatched.take() {
            match transport.test_match(receive) {
                Ok(Status::Pending(receive)) => self.unmatched = Some((incoming, receive)),
                Ok(Status::Complete(Matched::Short(chunk))) => drop(transport.release(chunk)),
                Ok(Status::Complete(Matched::Offered { .. })) | Err(_) => {}
            }
        }
        self.unmatched.is_none()
            & self.sending.cursor.is_drained(transport)
            & self.receiving.cursor.is_drained(transport)
    }

    #[inline]
    fn start_send(
        &mut self,
        transport: &mut impl PointToPoint,
        key: MatchKey,
        Outgoing { to, data, streaming }: Outgoing,
        is_ready: bool,
    ) -> Result<(), Fault> {
        let is_short = is_ready && data.len() <= MAX_SHORT_BYTES;
        match if is_short { transport.send_short(to, key, data, self.token)? } else { None } {
            Some(Status::Complete(_)) => {}
            Some(Status::Pending(send)) => {
                self.sending.start(to, 0, data, Streaming { chunk: MAX_SHORT_BYTES, window: 1 });
                self.sending.cursor.note_last_send(to, send);
            }
            None => {
                let name = transport.send_offer(to, key, Offer { len: data.len(), streaming });
                self.sending.start(to, name, data, streaming);
            }
        }
        Ok(())
    }

    /// Says whether the receive has just been matched.
    #[inline]
    fn test_match(&mut self, executor: &mut impl Executor<Transport: PointToPoint>) -> Result<bool, Fault> {
        let Some((incoming, receive)) = self.unmatched.take() else { return Ok(false) };
        match executor.transport().test_match(receive)? {
            Status::Pending(receive) => {
                self.unmatched = Some((incoming, receive));
                return Ok(false);
            }
            Status::Complete(Matched::Short(chunk)) => {
                let receipt = Receipt { from: chunk.from, len: executor.transport().read(&chunk).bytes() };
                if let Err(fault) = self.note_receipt(&incoming, receipt) {
                    let _ = executor.transport().release(chunk);
                    return Err(fault);
                }
                incoming.store(chunk, executor)?;
            }
            Status::Complete(Matched::Offered { from, name, offer }) => {
                self.note_receipt(&incoming, Receipt { from, len: offer.len })?;
                self.receiving.start(from, name, incoming.buffer.part(0, offer.len), offer.streaming);
            }
        }
        Ok(true)
    }

    #[inline]
    fn note_receipt(&mut self, incoming: &Incoming, receipt: Receipt) -> Result<(), Fault> {
        self.receipt = Some(receipt);
        if incoming.fits(receipt.len) { Ok(()) } else { Err(Fault::Mismatch(receipt.from)) }
    }
}

impl OneWay {
    /// It sends if it has a target, and otherwise receives.
    fn new(targets: Box<[Lane]>, filler: Region) -> Self {
        let task = Task {
            inputs: Box::new([Input::Local(Span::EMPTY)]),
            output: None,
            targets,
            len: 0,
            streaming: Streaming { chunk: 1, window: 1 },
            divide: false,
            successors: SmallVec::new(),
            trails: SmallVec::new(),
            trailers: SmallVec::new(),
        };
        Self { peer: None, name: 0, task, buffers: Buffers::default(), cursor: Cursor::default(), filler }
    }

    fn start(&mut self, peer: Rank, name: u64, message: Region, streaming: Streaming) {
        let message = if message.is_empty() { self.filler } else { message };
        let span = Span::new(Slot::Dst, 0, message.len());
        let lane = Lane { rank: peer, number: 0 };
        if let [target] = &mut self.task.targets[..] {
            *target = lane;
            self.task.inputs[0] = Input::Local(span);
        } else {
            self.task.inputs[0] = Input::Peer(lane);
            self.task.output = Some(span);
        }
        self.task.len = message.len();
        self.task.streaming = streaming;
        self.buffers = Buffers::new(Region::default(), message, Region::default());
        self.cursor.counts = Counts::default();
        self.name = name;
        self.peer = Some(peer);
    }

    /// Says whether it has moved.
    #[inline]
    fn step(&mut self, team: u64, token: Token, executor: &mut impl Executor) -> Result<bool, Fault> {
        if self.peer.is_none() {
            return Ok(false);
        }
        let Self { task, buffers, cursor, .. } = self;
        let call = CallId { team, name: self.name, signature: task.len as u64 };
        let step = Stream { executor, call, fragment: 0, token, buffers, task, cursor, limit: task.len }.step()?;
        if step == Step::Finished {
            self.peer = None;
        }
        Ok(step != Step::Blocked)
    }
}
