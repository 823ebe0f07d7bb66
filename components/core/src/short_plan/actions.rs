//! What the steps of a short plan do.

use allhands_kernels::{Reducer, Sink, Store};
use allhands_matching::{Obstacle, ShortLane};
use allhands_schedule::{Buffers, CallId, Region, Slot, Span};
use allhands_tl::Router;
use smallvec::SmallVec;

/// A fold of more operands is left to the schedule.
pub(super) const MAX_OPERANDS: usize = 16;
/// A message of one or two numbers.
const TINY_BYTES: usize = 16;

pub(super) trait Action: std::marker::Send + Sync {
    /// After an error nothing has changed.
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle>;
}

/// An action with one message.
pub(super) trait OnLane: Action {
    fn lane(&self) -> &ShortLane;
}

/// The start of an operand in a call's buffers.
#[derive(Clone, Copy)]
pub(super) struct Place {
    slot: Slot,
    offset: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Local(Place),
    Message(ShortLane),
}

pub(super) struct Send {
    pub lane: ShortLane,
    pub from: Place,
}

/// Sends what is too long for that, to one peer or more.
pub(super) struct Multicast {
    pub lanes: Box<[ShortLane]>,
    pub from: Place,
    pub len: usize,
}

pub(super) struct Receive {
    pub lane: ShortLane,
    pub to: Place,
}

/// The commonest fold: of a local operand and one message.
pub(super) struct FoldPair<const IS_LOCAL_FIRST: bool> {
    pub lane: ShortLane,
    pub local: Place,
    pub to: Place,
    pub reducer: Reducer,
}

pub(super) struct Fold {
    /// No two messages are from one peer.
    pub operands: Box<[Operand]>,
    pub to: Place,
    pub len: usize,
    pub reducer: Reducer,
    pub divisor: Option<u32>,
}

pub(super) struct CopyLocal {
    pub from: Place,
    pub to: Place,
    pub len: usize,
}

/// Leaves the rest to the schedule.
pub(super) struct Leave;

/// A second copy of an action's code, from which the compiler drops all that only longer messages need.
struct Tiny<A>(A);

pub(super) fn specialised(action: impl OnLane + 'static) -> Box<dyn Action> {
    if action.lane().bytes() <= TINY_BYTES { Box::new(Tiny(action)) } else { Box::new(action) }
}

impl Place {
    pub fn of(span: Span) -> Option<Self> {
        Some(Self { slot: span.slot, offset: span.offset.try_into().ok()? })
    }

    #[inline(always)]
    fn locate(self, buffers: &Buffers, len: usize) -> Region {
        buffers.part(self.slot, self.offset as usize, len)
    }

    #[inline(always)]
    fn sink(self, buffers: &Buffers, len: usize) -> Sink {
        Sink { at: self.locate(buffers, len).start(), store: Store::for_private_copy(len) }
    }
}

impl<A: OnLane> Action for Tiny<A> {
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        assert!(self.0.lane().bytes() <= TINY_BYTES);
        self.0.run(router, buffers, call)
    }
}

impl Action for Send {
    #[inline(always)]
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        router.send_on(&self.lane, call, self.from.locate(buffers, self.lane.bytes()))
    }
}

impl Action for Multicast {
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        router.multicast_on(&self.lanes, call, self.from.locate(buffers, self.len))
    }
}

impl Action for Receive {
    #[inline(always)]
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        router.receive_on(
            &self.lane,
            call,
            #[inline(always)]
            |payload| {
                let sink = self.to.sink(buffers, payload.len());
                // SAFETY: both have this length, and the payload lies apart from the buffers, whose makers vouched for them.
                unsafe { allhands_kernels::copy(payload.start(), sink, None, payload.len()) }
            },
        )
    }
}

impl<const IS_LOCAL_FIRST: bool> Action for FoldPair<IS_LOCAL_FIRST> {
    #[inline(always)]
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        router.receive_on(
            &self.lane,
            call,
            #[inline(always)]
            |payload| {
                let local = self.local.locate(buffers, payload.len());
                let output = self.to.locate(buffers, payload.len());
                let (left, right) = if IS_LOCAL_FIRST { (local, payload) } else { (payload, local) };
                // SAFETY: all have this length, and a plan's output is either exactly one of its inputs or apart from all.
                unsafe { self.reducer.fold_pair(left.start(), right.start(), output.start(), payload.len()) }
            },
        )
    }
}

impl Action for Fold {
    /// It takes no message until all have come.
    fn run(&self, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Obstacle> {
        let mut starts = SmallVec::<[*const u8; MAX_OPERANDS]>::new();
        for operand in &self.operands {
            starts.push(match operand {
                Operand::Local(place) => place.locate(buffers, self.len).start(),
                Operand::Message(lane) => router.peek_on(lane, call)?.start(),
            });
        }
        // SAFETY: as in a pair's fold. Each message is from another peer, and stays in place until it is consumed.
        unsafe { self.reducer.fold(&starts, self.to.sink(buffers, self.len), None, self.len, self.divisor) };
        for operand in &self.operands {
            if let Operand::Message(lane) = operand {
                router.consume_on(lane);
            }
        }
        Ok(())
    }
}

impl Action for CopyLocal {
    fn run(&self, _: &mut Router, buffers: &Buffers, _: &CallId) -> Result<(), Obstacle> {
        let from = self.from.locate(buffers, self.len);
        // SAFETY: both have this length, and a plan's output is either exactly its input or apart from it.
        unsafe { allhands_kernels::copy(from.start(), self.to.sink(buffers, self.len), None, self.len) };
        Ok(())
    }
}

impl Action for Leave {
    fn run(&self, _: &mut Router, _: &Buffers, _: &CallId) -> Result<(), Obstacle> {
        Err(Obstacle::Declined)
    }
}

impl OnLane for Send {
    #[inline(always)]
    fn lane(&self) -> &ShortLane {
        &self.lane
    }
}

impl OnLane for Receive {
    #[inline(always)]
    fn lane(&self) -> &ShortLane {
        &self.lane
    }
}

impl<const IS_LOCAL_FIRST: bool> OnLane for FoldPair<IS_LOCAL_FIRST> {
    #[inline(always)]
    fn lane(&self) -> &ShortLane {
        &self.lane
    }
}
