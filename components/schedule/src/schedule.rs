//! The run state of a plan: the window of fragments in flight, and the gates that order their stages.
//!
//! A request calls `arm`, `start` and then `advance` until the run is finished, passing the transport's completions to
//! `wake`. To stop early it calls `cancel`, and polls until the schedule `is_drained`. No task runs before `start`, and
//! nothing of an earlier run survives `arm`. A fragment's place and scratch go to the next only once it has retired.

use std::cmp::Ordering;

use crate::cursor::{Counts, Cursor};
use crate::event::Event;
use crate::fast_path::{FastPath, Position, Stop};
use crate::fragment::Fragment;
use crate::{Buffers, CallId, Executor, Fault, Order, Plan, Rank, Token, Transport};

/// What one [`Schedule::advance`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing can move until a peer does.
    Blocked,
    /// Something moved, and more may.
    Moved,
    /// The collective is complete on this rank.
    Finished,
}

/// How far one stage of one fragment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageState {
    /// This rank has no task in it.
    Empty,
    /// None of its tasks has been released.
    Waiting,
    /// Some task has been released, and may be waiting for a peer.
    Running,
    /// All its tasks have finished.
    Finished,
}

/// A deliberate defect.
#[cfg(feature = "sabotage")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Fragments do not wait for schedule start.
    NoStartDependency,
    /// A repost keeps the counters of the run before.
    NoCounterReload,
}

/// How far one stage has come along the fragments.
#[derive(Clone, Copy, Debug, Default)]
struct Gate {
    /// The oldest fragment that has not passed.
    fragment: usize,
    is_open: bool,
}

/// Runs a plan, any number of times: [`arm`](Self::arm), [`start`](Self::start), then [`advance`](Self::advance)
/// until it is finished, all with the same plan. It keeps its memory between runs and plans.
#[derive(Debug, Default)]
pub struct Schedule {
    /// Fragment `i` runs in place `i % depth`. Places past the depth are spare.
    window: Vec<Fragment>,
    gates: Vec<Gate>,
    fast_path: FastPath,
    /// While this is set, the window is not in use.
    is_on_fast_path: bool,
    /// What the tokens of its operations carry.
    owner: u32,
    buffers: Buffers,
    call: CallId,
    is_started: bool,
    retired: usize,
    /// The defect to show, if any.
    #[cfg(feature = "sabotage")]
    pub sabotage: Option<Sabotage>,
}

impl Schedule {
    /// A schedule whose operations have tokens with this [`owner`](Token::owner).
    pub fn of(owner: u32) -> Self {
        Self { owner, ..Self::default() }
    }

    /// Resets everything and fills the window. No task runs before [`start`](Self::start).
    #[inline]
    pub fn arm(&mut self, plan: &Plan, buffers: Buffers) {
        self.buffers = buffers;
        self.is_started = false;
        self.retired = 0;
        if plan.has_fast_path {
            self.fast_path.tasks_done = 0;
            self.is_on_fast_path = true;
        } else {
            self.fill_window(plan);
        }
    }

    /// Publishes schedule start.
    #[inline]
    pub fn start(&mut self, plan: &Plan, call: CallId) {
        self.call = call;
        self.is_started = true;
        #[cfg(feature = "sabotage")]
        if self.sabotage == Some(Sabotage::NoStartDependency) {
            return;
        }
        if !plan.has_fast_path {
            for fragment in &mut self.window[..plan.pipeline().depth] {
                fragment.events.publish(plan.graph(fragment.index), Event::ScheduleStarted);
            }
        }
    }

    /// Right after [`start`](Self::start): skips what someone else has done of a plan that has a fast path.
    pub fn skip_to(&mut self, plan: &Plan, position: Position, transport: &mut impl Transport) -> Result<(), Fault> {
        assert!(self.is_on_fast_path && self.is_started);
        let stop = self.fast_path.take_over(&plan.body, &self.buffers, self.call, self.owner, position, transport)?;
        if stop == Stop::Leave {
            self.leave_fast_path(plan);
        }
        Ok(())
    }

    /// Like [`advance`](Self::advance), but runs a small plan straight through. That waits for one thing at a time,
    /// so a caller that stays blocked must go on to `advance`. Each poll in vain takes one from `patience`.
    #[inline(always)]
    pub fn advance_fast_path(
        &mut self,
        plan: &Plan,
        executor: &mut impl Executor,
        patience: &mut u32,
    ) -> Result<Progress, Fault> {
        if self.is_on_fast_path && self.is_started {
            match self.fast_path.run(&plan.body, &self.buffers, self.call, self.owner, executor, patience)? {
                Stop::Done => return Ok(Progress::Finished),
                Stop::Blocked => return Ok(Progress::Blocked),
                Stop::Leave => {}
            }
        }
        self.advance(plan, executor)
    }

    /// Gives every ready task one turn. After `Blocked`, only a [`wake`](Self::wake) lets anything move.
    #[inline(never)]
    pub fn advance(&mut self, plan: &Plan, executor: &mut impl Executor) -> Result<Progress, Fault> {
        if self.is_on_fast_path {
            if !self.is_started {
                return Ok(Progress::Blocked);
            }
            self.leave_fast_path(plan);
        }
        let mut moved = false;
        for place in 0..plan.pipeline().depth {
            let fragment = &mut self.window[place];
            if fragment.index >= plan.fragments() {
                continue;
            }
            let token = Token { owner: self.owner, place: place as u32, task: 0 };
            moved |= fragment.advance(plan.graph(fragment.index), self.call, token, executor)?;
            if !self.gates.is_empty() {
                moved |= self.open_gates(plan);
            }
            moved |= self.is_started && self.retire(plan, place);
        }
        Ok(match (self.retired == plan.fragments(), moved) {
            (true, _) => Progress::Finished,
            (false, true) => Progress::Moved,
            (false, false) => Progress::Blocked,
        })
    }

    /// Lets the task whose operation has ended go on. A token of an earlier run does no harm.
    #[inline]
    pub fn wake(&mut self, token: Token) {
        if let Some(fragment) = self.window.get_mut(token.place as usize) {
            fragment.events.wake(token.task);
        }
    }

    /// The peers that its tasks are waiting for, with repeats.
    pub fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.window.iter().flat_map(Fragment::awaited)
    }

    /// The buffers that it was armed with last.
    pub fn buffers(&self) -> Buffers {
        self.buffers
    }

    /// The call that was started last.
    pub fn call(&self) -> CallId {
        self.call
    }

    /// How many fragments have retired in this run.
    pub fn retired(&self) -> usize {
        self.retired
    }

    /// Where a stage of any fragment stands, for timelines.
    pub fn stage_state(&self, plan: &Plan, fragment: usize, stage: usize) -> StageState {
        if self.is_on_fast_path {
            return StageState::Waiting;
        }
        let place = &self.window[fragment % plan.pipeline().depth];
        let graph = plan.graph(fragment);
        match place.index.cmp(&fragment) {
            _ if graph.stage_tasks(stage).is_empty() => StageState::Empty,
            Ordering::Greater => StageState::Finished,
            Ordering::Equal if place.has_passed(graph, stage, Order::Sequential) => StageState::Finished,
            Ordering::Equal if place.has_passed(graph, stage, Order::Ordered) => StageState::Running,
            Ordering::Equal | Ordering::Less => StageState::Waiting,
        }
    }

    /// Stops a run for good. Its buffers are in use until it [`is_drained`](Self::is_drained).
    pub fn cancel(&mut self, transport: &mut impl Transport) {
        for cursor in self.cursors() {
            cursor.cancel(transport);
        }
        self.fast_path.cursor.counts = Counts::default();
    }

    /// Whether the transport has given back all that a cancelled run had posted.
    pub fn is_drained(&mut self, transport: &mut impl Transport) -> bool {
        self.cursors().fold(true, |are_drained, cursor| cursor.is_drained(transport) & are_drained)
    }

    fn cursors(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.window.iter_mut().flat_map(|fragment| &mut fragment.cursors).chain([&mut self.fast_path.cursor])
    }

    fn leave_fast_path(&mut self, plan: &Plan) {
        self.fill_window(plan);
        self.window[0].resume(&plan.body, &mut self.fast_path);
    }

    fn fill_window(&mut self, plan: &Plan) {
        self.is_on_fast_path = false;
        let depth = plan.pipeline().depth;
        if self.window.len() < depth {
            self.window.resize_with(depth, Fragment::default);
        }
        self.gates.clear();
        self.gates.resize(plan.gated_stages(), Gate::default());
        for fragment in 0..depth {
            self.launch(plan, fragment, fragment);
        }
    }

    #[inline]
    fn launch(&mut self, plan: &Plan, place: usize, index: usize) {
        let fragment = &mut self.window[place];
        let graph = plan.graph(index);
        fragment.rewind(graph, index);
        fragment.buffers =
            self.buffers.shifted(index * plan.pipeline().fragment_bytes, place * plan.scratch_per_fragment);
        #[cfg(feature = "sabotage")]
        if self.sabotage == Some(Sabotage::NoCounterReload) && !self.is_started && self.call != CallId::default() {
            return;
        }
        fragment.events.reload(graph);
        let is_started = self.is_started;
        #[cfg(feature = "sabotage")]
        let is_started = is_started || self.sabotage == Some(Sabotage::NoStartDependency);
        if is_started {
            fragment.events.publish(graph, Event::ScheduleStarted);
        }
    }

    /// Hands a finished fragment's place to the next fragment that is due there.
    #[inline]
    fn retire(&mut self, plan: &Plan, place: usize) -> bool {
        let fragment = &mut self.window[place];
        if !fragment.is_finished() || self.gates.iter().any(|gate| gate.fragment <= fragment.index) {
            return false;
        }
        self.retired += 1;
        fragment.index += plan.pipeline().depth;
        if fragment.index < plan.fragments() {
            let next = fragment.index;
            self.launch(plan, place, next);
        }
        true
    }

    fn open_gates(&mut self, plan: &Plan) -> bool {
        let pipeline = plan.pipeline();
        let mut moved = false;
        for (stage, gate) in self.gates.iter_mut().enumerate() {
            while gate.fragment < plan.fragments() {
                let fragment = &mut self.window[gate.fragment % pipeline.depth];
                let graph = plan.graph(gate.fragment);
                if fragment.index != gate.fragment {
                    break;
                }
                if !gate.is_open {
                    fragment.events.publish(graph, Event::GateOpened { stage });
                    gate.is_open = true;
                    moved = true;
                }
                if !fragment.has_passed(graph, stage, pipeline.order) {
                    break;
                }
                *gate = Gate { fragment: gate.fragment + 1, is_open: false };
                moved = true;
            }
        }
        moved
    }
}
