//! Keeps the states of finalized requests, so that a call allocates nothing.

use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use allhands_schedule::Token;

use super::collective::CollectiveState;
use super::state::{RequestState, Work};
use super::status::RequestStatus;
use super::transfer::TransferState;
use crate::error::Error;
use crate::operation::Operation;
use crate::plan::Prepared;
use crate::team::TeamState;

/// The requests whose memory is taken at set-up, about 90 KiB. A page fault costs several times what a small call does.
const PREALLOCATED: usize = 128;
/// Idle states give their scratch and spare plans back once they hold this much together.
const MAX_SPARE_BYTES: usize = 64 << 20;

pub(super) struct Slot<Owner> {
    pub status: Arc<RequestStatus<Owner>>,
    pub state: RequestState,
}

pub(super) struct Pool<Owner> {
    slots: Vec<Slot<Owner>>,
    idle_collectives: Vec<usize>,
    idle_transfers: Vec<usize>,
    spare_bytes: usize,
    /// What a kept request has given up, for the next call.
    shed_scratch: Option<Vec<u8>>,
}

impl<Owner> Pool<Owner> {
    pub fn new() -> Self {
        let mut slots = Vec::with_capacity(PREALLOCATED);
        // The compiler would otherwise ask for zeroed pages, and leave them untouched.
        std::hint::black_box(slots.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
        Self { slots, idle_collectives: Vec::new(), idle_transfers: Vec::new(), spare_bytes: 0, shed_scratch: None }
    }

    /// Loads a collective into an idle slot, and gives its index.
    #[inline(always)]
    pub fn take(
        &mut self,
        owner: &Arc<Owner>,
        team: &Arc<TeamState>,
        prepared: &Arc<Prepared>,
        operation: &Operation,
    ) -> Result<usize, Error> {
        let new = |index| Work::Collective(CollectiveState::new(index, prepared.clone()));
        let index = self.idle_collectives.pop().unwrap_or_else(|| self.grow(owner, team, new));
        let collective = self.slots[index].state.work.collective();
        self.spare_bytes -= collective.spare_bytes();
        if let Some(scratch) = self.shed_scratch.take() {
            collective.adopt_scratch(scratch);
        }
        if let Err(error) = collective.load(prepared, operation) {
            self.give_back(index);
            return Err(error);
        }
        Ok(index)
    }

    /// A request that is kept does not come back for long, so it must not take an earlier call's scratch along.
    pub fn shed_spare_memory(&mut self, index: usize) {
        if let Some(scratch) = self.slots[index].state.work.collective().shed_spare_memory() {
            self.shed_scratch = Some(scratch);
        }
    }

    /// The index of an idle slot for a point-to-point call.
    #[inline]
    pub fn take_for_transfer(&mut self, owner: &Arc<Owner>, team: &Arc<TeamState>) -> usize {
        let new = |index| Work::Transfer(Box::new(TransferState::new(index)));
        self.idle_transfers.pop().unwrap_or_else(|| self.grow(owner, team, new))
    }

    #[inline(always)]
    pub fn give_back(&mut self, index: usize) {
        let state = &mut self.slots[index].state;
        state.unload();
        let Work::Collective(collective) = &mut state.work else { return self.idle_transfers.push(index) };
        if self.spare_bytes + collective.spare_bytes() > MAX_SPARE_BYTES {
            collective.drop_spare_memory();
        }
        self.spare_bytes += collective.spare_bytes();
        self.idle_collectives.push(index);
    }

    /// Passes a completion on to a schedule. A transfer looks for itself, and one that is no request's is dropped.
    #[inline]
    pub fn wake(&mut self, token: Token) {
        if let Some(slot) = self.slots.get_mut(token.owner as usize)
            && let Work::Collective(collective) = &mut slot.state.work
        {
            collective.schedule.wake(token);
        }
    }

    #[cfg(feature = "cuda")]
    pub fn collectives_in_use(&self) -> Vec<usize> {
        let idle = foldhash::HashSet::from_iter(&self.idle_collectives);
        let is_collective = |index: &usize| matches!(self.slots[*index].state.work, Work::Collective(_));
        (0..self.slots.len()).filter(|index| is_collective(index) && !idle.contains(index)).collect()
    }

    /// The number of slots, idle or not.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[cold]
    fn grow(&mut self, owner: &Arc<Owner>, team: &Arc<TeamState>, work: impl FnOnce(usize) -> Work) -> usize {
        let index = self.slots.len();
        let status = Arc::new(RequestStatus::new(owner.clone(), index));
        self.slots.push(Slot { status, state: RequestState::new(team.clone(), work(index)) });
        index
    }
}

impl<Owner> Index<usize> for Pool<Owner> {
    type Output = Slot<Owner>;

    #[inline]
    fn index(&self, index: usize) -> &Slot<Owner> {
        &self.slots[index]
    }
}

impl<Owner> IndexMut<usize> for Pool<Owner> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Slot<Owner> {
        &mut self.slots[index]
    }
}
