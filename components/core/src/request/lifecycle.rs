//! The life of a request.
//!
//! The engine calls [`Requests::init`] or [`Requests::init_transfer`] once. For each post it calls [`Requests::start`], and progress then calls
//! [`Requests::poll`] and [`Requests::turn`] until that says finished. [`Requests::fail`] and [`Requests::withdraw`]
//! cancel a post, which can take time. [`Requests::finalize`] comes last. A request's status leaves "running" only once
//! nothing uses its buffers, and its callback is handed back to run after the engine's lock is released.

use std::sync::Arc;

use allhands_control::{Record, TeamKey};
use allhands_schedule::{CallId, Progress, Rank, Transport};
use allhands_settings::Level;
use allhands_tl::Router;

use super::packed::PackedBuffers;
use super::pool::{Pool, Slot};
use super::repetition::Repetition;
use super::scratch::Scratch;
use super::state::{RequestState, Work};
use super::status::{DONE, READY, RUNNING, RequestStatus, Status};
use super::transfer::Messages;
use crate::control::Control;
#[cfg(feature = "cuda")]
use crate::device::SharedDeviceState;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::operation::{Callback, Hooks, Operation};
use crate::packing::Packing;
use crate::plan::{PlanCache, Post};
use crate::point_to_point::PointToPoint;
use crate::tally::Tally;
use crate::team::{TeamState, TeamTable};
use crate::trace::{Observer, coll_trace};

/// The most rounds in which a request may move in one turn, so that the lock is never held for long.
const ROUNDS_IN_TURN: u32 = 32;

/// A callback that is to run once the lock is released.
pub(crate) struct PendingCallback {
    callback: Callback,
    code: i32,
}

impl PendingCallback {
    #[inline]
    pub fn run(self) {
        (self.callback.function)(self.callback.data, self.code);
    }
}

/// Who makes a pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    Caller,
    /// The progress thread.
    Thread,
    /// The progress thread, for a client that has not asked for thread safety. It only moves data, and never runs that
    /// client's code.
    ThreadOfSerialClient,
}

/// What one turn of a request came to.
pub(crate) enum Turn {
    Finished(Option<PendingCallback>),
    Moved,
    Blocked,
}

/// A context's requests, and what they run on. Each is known by its index.
pub(crate) struct Requests<Owner> {
    pub(super) job: Arc<Job>,
    pub(super) control: Control,
    /// Before the pool, so that it is dropped before any scratch that it may still use.
    pub(super) router: Router,
    pub(super) pool: Pool<Owner>,
    pub(super) scratch: Scratch,
    /// Made by the first call on GPU memory.
    #[cfg(feature = "cuda")]
    pub(super) devices: Option<SharedDeviceState>,
    pub(super) observer: Observer,
    pub tally: Tally,
    /// It is the caller outside a pass.
    pub driver: Driver,
}

impl<Owner> Requests<Owner> {
    pub fn new(job: Arc<Job>, control: Control, router: Router) -> Self {
        Self {
            observer: Observer::new(&job),
            job,
            control,
            pool: Pool::new(),
            scratch: Scratch::default(),
            #[cfg(feature = "cuda")]
            devices: None,
            router,
            tally: Tally::default(),
            driver: Driver::Caller,
        }
    }

    #[inline]
    pub fn state(&self, index: usize) -> &RequestState {
        &self.pool[index].state
    }

    #[inline]
    pub fn is_running(&self, index: usize) -> bool {
        self.pool[index].status.get() == Status::Running
    }

    /// Whether it is a running receive that no message has matched, and sends nothing.
    pub fn only_awaits_match(&self, index: usize) -> bool {
        let Work::Transfer(state) = &self.state(index).work else { return false };
        let receive = state.transfer.posted_match().filter(|_| self.is_running(index) && !state.transfer.is_sending());
        receive.is_some_and(|receive| self.router.is_unmatched(receive))
    }

    /// Whether the transport will itself report when a peer's data has run out.
    pub fn is_connected(&self, peer: Rank) -> bool {
        self.router.link().is_connected(peer)
    }

    /// Whether all of a peer's data has been read, and no more will come.
    pub fn has_lost(&self, peer: Rank) -> bool {
        self.router.has_lost(peer)
    }

    /// For a rank that closes: the peers whose hosts may still lack data that it has sent.
    pub fn undelivered(&mut self) -> Vec<Rank> {
        self.router.link_mut().undelivered()
    }

    /// Has the peers ring the doorbell, and says whether it will tell of all news.
    pub fn announce_sleep(&mut self) -> bool {
        let tells_all = self.router.link_mut().announce_sleep();
        self.poll_all();
        tells_all
    }

    pub fn announce_waking(&mut self) {
        self.router.link_mut().announce_waking();
    }

    /// Drops the messages for a team on which nothing more will be posted.
    pub fn close_team(&mut self, team: TeamKey) {
        self.router.close_team(team);
    }

    /// The same for a team that has been destroyed.
    pub fn remove_team(&mut self, team: TeamKey) {
        self.close_team(team);
        #[cfg(feature = "cuda")]
        self.retire_routes(team);
    }

    /// Moves the transport along, and wakes the tasks whose operations have ended.
    #[inline(never)]
    pub fn poll(&mut self) {
        self.router.poll();
        self.wake_tasks();
    }

    /// The same, at a cost that grows with the awaited peers, but overlooking none.
    pub fn poll_all(&mut self) {
        self.router.poll_all();
        self.wake_tasks();
    }

    #[inline]
    fn wake_tasks(&mut self) {
        while let Some(token) = self.router.next_completion() {
            self.pool.wake(token);
        }
    }

    /// Gives the new request's index.
    #[inline(always)]
    pub fn init(
        &mut self,
        owner: &Arc<Owner>,
        teams: &mut TeamTable,
        plans: &mut PlanCache,
        team: usize,
        operation: &Operation,
    ) -> Result<usize, Error> {
        let index = match self.load(owner, teams, plans, team, operation) {
            Ok(index) => index,
            Err(reason) => {
                self.decline(teams.state(team), operation, &reason);
                return Err(reason);
            }
        };
        let Slot { status, state } = &mut self.pool[index];
        state.set_team(teams.state(team), team);
        state.set_options(operation);
        let collective = state.work.collective();
        collective.identity = teams.sequence(team).identify(operation, collective.prepared.signature);
        status.set(READY);
        #[cfg(feature = "cuda")]
        if operation.may_be_on_device && allhands_cuda::is_loaded() {
            self.attach_device(index, operation)?;
        }
        #[cfg(feature = "cuda")]
        if self.devices.is_some() {
            self.attach_device_for_route(index);
        }
        teams.add_user(team);

        // Peers take a call that is recorded but not negotiated for one on host buffers, so this follows the above.
        let Slot { status, state } = &mut self.pool[index];
        let collective = state.work.collective();
        if let Some(id) = collective.identity.init_id() {
            teams.record(&state.team, Record { id, description: collective.prepared.description }, collective.site);
        }
        if !state.team.is_internal {
            self.tally.served[operation.collective as usize] += 1;
            if self.job.log.traces(Level::Info) {
                let on_device = state.device.as_ref().map(|device| device.describe(&collective.prepared));
                coll_trace::init(&self.job, &state.team, operation, &collective.prepared, status.address(), on_device);
            }
        }
        Ok(index)
    }

    /// What a request's handle holds.
    #[inline]
    pub fn status(&self, index: usize) -> &Arc<RequestStatus<Owner>> {
        &self.pool[index].status
    }

    pub fn init_transfer(
        &mut self,
        owner: &Arc<Owner>,
        teams: &mut TeamTable,
        team: usize,
        call: &PointToPoint,
    ) -> Result<Arc<RequestStatus<Owner>>, Error> {
        let messages = Messages::new(&self.job, teams.state(team), call)?;
        let index = self.pool.take_for_transfer(owner, teams.state(team));
        let Slot { status, state } = &mut self.pool[index];
        state.set_team(teams.state(team), team);
        state.will_wait = call.will_wait;
        state.timeout = call.timeout;
        state.callback = call.callback;
        state.work.transfer().messages = messages;
        status.set(READY);
        #[cfg(feature = "cuda")]
        if call.may_be_on_device && allhands_cuda::is_loaded() {
            self.attach_device_to_transfer(index, call)?;
        }
        teams.add_user(team);
        Ok(self.pool[index].status.clone())
    }

    /// Counts and traces a call that is not served.
    #[cold]
    pub fn decline(&mut self, team: &TeamState, operation: &Operation, reason: &Error) {
        self.tally.declined[operation.collective as usize] += 1;
        coll_trace::declined(&self.job, team, operation, reason);
        // The other members may have had the memory, and would wait for this one for ever.
        if reason.kind() == ErrorKind::OutOfMemory {
            self.control.abort(team, reason.kind(), &reason.to_string());
        }
    }

    pub fn set_hooks(&mut self, index: usize, hooks: Box<dyn Hooks>) {
        self.pool[index].state.hooks = Some(hooks);
    }

    pub fn set_packings(&mut self, index: usize, packings: [Option<Box<dyn Packing>>; 2]) {
        self.pool[index].state.work.collective().packed = Some(Box::new(PackedBuffers::new(packings)));
    }

    pub fn note_hand_over(&mut self, index: usize) {
        self.pool[index].state.is_handed_over = true;
    }

    /// Begins a post, as a new call if there is a `repetition`. Nothing moves before its first turn.
    #[inline]
    pub fn start(&mut self, index: usize, teams: &mut TeamTable, repetition: Option<&Repetition>) -> Result<(), Error> {
        if let Some(repetition) = repetition {
            let collective = self.pool[index].state.work.collective();
            collective.repeat(repetition);
            collective.identity = repetition.identify(teams.sequence(repetition.team_index), &mut self.tally);
        }
        #[cfg(feature = "cuda")]
        if self.devices.is_some() {
            self.attach_device_for_route(index);
        }
        let Slot { status, state } = &mut self.pool[index];
        if status.get() == Status::Running {
            return Err(Error::invalid("the request is still running"));
        }
        if let Some(error) = state.team.error() {
            self.router.close_team(state.team.key);
            state.team.announce_error(&self.job, error);
            return Err(error.clone());
        }
        if let Some(hooks) = &mut state.hooks
            && let Err(error) = hooks.before_start()
        {
            self.control.abort(&state.team, error.kind(), &error.to_string());
            return Err(error);
        }

        state.is_handed_over = false;
        let Work::Collective(collective) = &mut state.work else {
            start_transfer(state, teams, &mut self.router);
            status.set(RUNNING);
            return Ok(());
        };
        let (call, record) = collective.name_post(teams.sequence(state.team_index));
        state.record = record;
        collective.start(call);
        if let Some(device) = &mut state.device {
            device.start(collective.post(call, state.record, state.timeout));
        }
        // As at init, this follows the device's part.
        if repetition.is_some() || record.is_own_post() {
            teams.record(&state.team, record, collective.site);
        }
        status.set(RUNNING);

        if self.observer.is_active() && !state.team.is_internal {
            state.observation = self.observer.begin(
                &state.team,
                &collective.prepared,
                state.record,
                &collective.schedule,
                collective.site,
            );
            if self.job.log.traces(Level::Debug) {
                coll_trace::step("post", &self.job, &state.team, state.record, status.address());
            }
        }
        Ok(())
    }

    /// Moves a running request until it finishes, has had its share, or has polled `patience` times in vain.
    #[inline(always)]
    pub fn turn(&mut self, index: usize, may_take_fast_path: bool, patience: u32) -> Turn {
        let mut moves = 0;
        let mut patience_left = patience;
        loop {
            let state = &mut self.pool[index].state;
            let progress = match state.observation {
                None => state.advance(&mut self.router, may_take_fast_path, &mut patience_left),
                Some(_) => advance_observed(state, &mut self.router, &mut self.observer, may_take_fast_path),
            };
            match progress {
                Progress::Finished
                    if self.driver == Driver::ThreadOfSerialClient && state.needs_client_to_complete() =>
                {
                    return Turn::Blocked;
                }
                Progress::Finished => return Turn::Finished(self.complete(index)),
                Progress::Moved if moves == ROUNDS_IN_TURN => return Turn::Moved,
                Progress::Moved => {
                    moves += 1;
                    patience_left = patience;
                }
                Progress::Blocked if patience_left > 0 => patience_left -= 1,
                Progress::Blocked if state.is_cancelled => return self.conclude_if_drained(index),
                Progress::Blocked if moves > 0 && patience == 0 => return Turn::Moved,
                Progress::Blocked => return Turn::Blocked,
            }
            self.poll();
        }
    }

    /// Gives a running request its error. If that does not finish it, a later turn does.
    #[cold]
    pub fn fail(&mut self, index: usize, error: Error) -> Turn {
        let state = &mut self.pool[index].state;
        if !state.is_cancelled {
            state.cancel(&mut self.router);
            self.note_error(index, error);
            self.poll();
        }
        self.conclude_if_drained(index)
    }

    /// Cancels a running request whose handle is dropped. The other ranks would wait for it for ever.
    #[cold]
    pub fn withdraw(&mut self, index: usize) {
        let state = &mut self.pool[index].state;
        if let Some(observation) = state.observation.take() {
            self.observer.end(*observation, ErrorKind::Aborted.status_code());
        }
        state.cancel(&mut self.router);
        self.control.abort(&state.team, ErrorKind::Aborted, "it dropped a request that was still running");
        self.router.close_team(state.team.key);
    }

    /// Polls once, and says whether nothing uses the buffers of a withdrawn request any more.
    #[cold]
    pub fn drain(&mut self, index: usize) -> bool {
        self.poll();
        self.pool[index].state.is_drained(&mut self.router)
    }

    /// The requests that are withdrawn and not drained. They are in no queue.
    pub fn withdrawn(&self) -> Vec<usize> {
        (0..self.pool.len()).filter(|index| self.state(*index).is_cancelled).collect()
    }

    /// Why the latest post has failed.
    pub fn error(&self, index: usize) -> Option<Error> {
        self.state(index).error.clone()
    }

    #[inline]
    pub fn finalize(&mut self, index: usize, teams: &mut TeamTable) {
        let Slot { status, state } = &self.pool[index];
        if self.job.log.traces(Level::Debug) && !state.team.is_internal && matches!(state.work, Work::Collective(_)) {
            coll_trace::step("finalize", &self.job, &state.team, state.record, status.address());
        }
        if let Some(team) = teams.remove_user(state.team_index) {
            self.remove_team(team);
        }
        self.pool.give_back(index);
    }

    #[inline(always)]
    fn load(
        &mut self,
        owner: &Arc<Owner>,
        teams: &mut TeamTable,
        plans: &mut PlanCache,
        team: usize,
        operation: &Operation,
    ) -> Result<usize, Error> {
        let prepared = match operation.subset {
            None => plans.prepare(&self.job, &teams.state(team).layout, operation, &mut self.router)?,
            Some(subset) => {
                plans.prepare(&self.job, &teams.layout_of_subset(team, subset)?, operation, &mut self.router)?
            }
        };
        self.pool.take(owner, teams.state(team), prepared, operation)
    }

    /// Ends a post whose schedule has finished.
    #[inline(always)]
    fn complete(&mut self, index: usize) -> Option<PendingCallback> {
        let Slot { status, state } = &mut self.pool[index];
        if let Work::Transfer(transfer) = &state.work
            && let Some(receipt) = transfer.receipt(&state.team)
        {
            status.set_receipt(receipt);
        }
        // A peer that has failed since the post may have changed memory that this rank read in place.
        if let Some(error) = state.team.error().cloned() {
            return self.conclude_with(index, error);
        }
        if let Some(hooks) = &mut state.hooks
            && let Err(error) = hooks.after_finish()
        {
            return self.conclude_with(index, error);
        }
        self.conclude(index, DONE)
    }

    #[cold]
    fn conclude_with(&mut self, index: usize, error: Error) -> Option<PendingCallback> {
        let code = error.kind().status_code();
        self.note_error(index, error);
        self.conclude(index, code)
    }

    #[cold]
    fn conclude_if_drained(&mut self, index: usize) -> Turn {
        let state = &mut self.pool[index].state;
        if !state.is_drained(&mut self.router) {
            return Turn::Blocked;
        }
        let code = state.error.as_ref().expect("a request that has failed has its error").kind().status_code();
        Turn::Finished(self.conclude(index, code))
    }

    #[cold]
    fn note_error(&mut self, index: usize, error: Error) {
        let state = &mut self.pool[index].state;
        // The announcement may end the process, and the trace must show the failure.
        if let Some(observation) = state.observation.take() {
            self.observer.end(*observation, error.kind().status_code());
        }
        state.team.announce_error(&self.job, &error);
        state.error = Some(error);
    }

    /// The status comes last, as another thread may act on it at once.
    #[inline(always)]
    fn conclude(&mut self, index: usize, code: i32) -> Option<PendingCallback> {
        let Slot { status, state } = &mut self.pool[index];
        if let Some(observation) = state.observation.take() {
            self.observer.end(*observation, code);
        }
        status.set(code);
        state.callback.map(|callback| PendingCallback { callback, code })
    }
}

/// Its messages take their places in the order of matching now, even if a GPU has yet to produce the data.
#[inline(never)]
fn start_transfer(state: &mut RequestState, teams: &mut TeamTable, router: &mut Router) {
    let transfer = state.work.transfer();
    state.fault = transfer.start(router, state.device.is_none()).err();
    state.record = teams.record_point_to_point(&state.team, transfer.description());
    if let Some(device) = &mut state.device {
        let Messages { outgoing, incoming, .. } = state.work.transfer().messages;
        let regions = [outgoing.map(|outgoing| outgoing.data), incoming.map(|incoming| incoming.buffer)];
        device.start(Post {
            id: CallId { team: state.team.key, name: state.record.id, signature: 0 },
            record: state.record,
            prepared: None,
            regions: regions.map(Option::unwrap_or_default),
            channel: 0,
            timeout: state.timeout,
        });
    }
}

#[cold]
fn advance_observed(
    state: &mut RequestState,
    router: &mut Router,
    observer: &mut Observer,
    may_take_fast_path: bool,
) -> Progress {
    // The fast path does not show its stages.
    let follows_stages = state.observation.as_ref().is_some_and(|observation| observation.follows_stages());
    let before = observer.now();
    let has_own_stages = !state.device.as_ref().is_some_and(|device| device.may_run_other_plan());
    let progress = state.advance(router, may_take_fast_path && !follows_stages, &mut 0);
    if let Some(observation) = state.observation.as_mut().filter(|_| progress != Progress::Blocked && has_own_stages) {
        let collective = state.work.collective();
        observer.note_stages(observation, &collective.prepared.plan, &collective.schedule, before);
    }
    progress
}
