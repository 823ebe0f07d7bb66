//! The first rank's part in a meeting: it gathers the offers, picks the route, and keeps the workers in step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_cuda::nccl::{self, Id};
use allhands_schedule::{Fault, Rank};
use foldhash::HashSet;

use super::fleet::Fleet;
use super::meeting::{Ranks, Room};
use super::note::{Duty, Note, Offer};
use super::roll_call::{Presence, RollCall};
use crate::digest::digest_of;

/// Each takes hundreds of megabytes on every GPU.
const MAX_COMMUNICATORS: usize = 32;

/// The NCCL communicator of one group on one set of GPUs.
pub(super) struct Charter {
    /// `None` once it has failed.
    id: Option<Id>,
    turns: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Gathering,
    Preparing,
    Working,
    Closed,
}

pub(super) struct Chair {
    step: Step,
    /// The members whose word this step still needs.
    pending: Ranks,
    ungreeted: Ranks,
    offers: Vec<Offer>,
    workers: Ranks,
    charter: Option<u64>,
    /// If the rota chose the launcher: how long its kernel should take, and when it was told to go.
    trial: Option<(Duration, Instant)>,
}

impl Chair {
    pub fn open(room: &mut Room) -> Self {
        let (members, mut ungreeted) = (room.members(), Ranks::new());
        for member in members {
            match room.fleet.absentees.contains(member) {
                true => ungreeted.push(*member),
                false => room.tell(*member, Note::Hello),
            }
        }
        let offers = vec![Offer::default(); members.len()];
        let (workers, charter, trial) = Default::default();
        Self { step: Step::Gathering, pending: members.into(), ungreeted, offers, workers, charter, trial }
    }

    pub fn awaited(&self, room: &Room) -> Ranks {
        let is_awaited = |peer: &Rank| match self.step {
            Step::Closed => room.fleet.mailbox.has_unsent(*peer) || room.fleet.mailbox.is_in_transit(*peer),
            _ => self.pending.contains(peer),
        };
        room.members()[1..].iter().copied().filter(is_awaited).collect()
    }

    pub fn hear(&mut self, room: &mut Room, from: Rank, note: Note) -> Result<(), Fault> {
        let member = room.members().iter().position(|rank| *rank == from).ok_or(Fault::Garbled(from))?;
        match (self.step, note) {
            (Step::Closed, _) => return Ok(()),
            (Step::Gathering, Note::Offer(offer)) => self.offers[member] = offer,
            (Step::Preparing, Note::Ready) | (Step::Working, Note::Finished) => {}
            (Step::Preparing, Note::Unable(reason)) => {
                self.revoke_charter(room.fleet);
                room.fleet.rotas.remove(&room.prepared.layout.id);
                self.close(room, Note::FallBack(reason));
                return Ok(());
            }
            _ => return Err(Fault::Garbled(from)),
        }
        self.pending.retain(|rank| *rank != from);
        if self.pending.is_empty() {
            self.take_next_step(room);
        }
        Ok(())
    }

    pub fn note_presence(
        &mut self,
        room: &mut Room,
        peer: Rank,
        presence: Presence,
        call: &RollCall,
    ) -> Result<(), Fault> {
        match (self.step, presence) {
            (Step::Gathering, Presence::Attending) if self.ungreeted.contains(&peer) => {
                self.ungreeted.retain(|rank| *rank != peer);
                room.tell(peer, Note::Hello);
            }
            (Step::Gathering, _) if call.gives_up_on(presence) => {
                room.fleet.absentees.insert(peer);
                self.close(room, Note::FallBack(format!("context rank {peer} offered no device buffers")));
            }
            (_, Presence::Gone) => return Err(Fault::Lost(peer)),
            _ => {}
        }
        Ok(())
    }

    pub fn abandon(self, fleet: &mut Fleet) {
        self.revoke_charter(fleet);
    }

    fn take_next_step(&mut self, room: &mut Room) {
        match self.step {
            Step::Gathering => {
                let offers: Arc<[Offer]> = std::mem::take(&mut self.offers).into();
                if !self.assign_nccl(room, &offers) && !self.assign_launches(room, &offers) {
                    return self.close(room, Note::FallBack("no fast route suits the buffers of all ranks".into()));
                }
                self.step = Step::Preparing;
            }
            Step::Preparing => {
                let charter = self.charter.and_then(|key| room.fleet.charters.get_mut(&key));
                if charter.as_ref().is_some_and(|charter| charter.id.is_none()) {
                    return self.close(room, Note::FallBack("the NCCL communicator has failed".into()));
                }
                let turn = charter.as_ref().map_or(0, |charter| charter.turns);
                charter.into_iter().for_each(|charter| charter.turns += 1);
                self.workers.iter().for_each(|worker| room.tell(*worker, Note::Go(turn)));
                self.trial = self.trial.map(|(expected, _)| (expected, Instant::now()));
                self.step = Step::Working;
            }
            Step::Working | Step::Closed => {
                if let Some(((expected, started), rota)) =
                    self.trial.zip(room.fleet.rotas.get_mut(&room.prepared.layout.id))
                {
                    rota.note(started.elapsed(), expected, room.prepared.layout.members().len());
                }
                return self.close(room, Note::Done);
            }
        }
        self.pending.clone_from(&self.workers);
    }

    /// Processes that share a GPU take turns on it, so only one rank on each launches.
    fn assign_launches(&mut self, room: &mut Room, offers: &Arc<[Offer]>) -> bool {
        if offers.iter().all(|offer| offer.may_fuse) {
            let is_first = |member: &usize| !offers[..*member].iter().any(|other| other.gpu == offers[*member].gpu);
            self.workers = (0..offers.len()).filter(is_first).map(|member| room.members()[member]).collect();
        }
        let context = room.fleet.workers[room.site.worker].context();
        // A private context is never the one that used the GPU last.
        if self.workers.len() == 1 && !context.is_private() {
            let bytes = offers.iter().flat_map(|offer| offer.blocks.iter().flatten()).map(|block| block.len()).sum();
            self.trial = Some((context.time_to_move(bytes), Instant::now()));
            self.workers[0] =
                room.members()[room.fleet.rotas.entry(room.prepared.layout.id).or_default().next(offers.len())];
        }
        for (share, worker) in self.workers.iter().enumerate() {
            room.tell(
                *worker,
                Note::Prepare(Duty::Fused { offers: offers.clone(), share, shares: self.workers.len() }),
            );
        }
        !self.workers.is_empty()
    }

    fn assign_nccl(&mut self, room: &mut Room, offers: &[Offer]) -> bool {
        let Some(gpus) = offers.iter().map(|offer| offer.nccl_gpu).collect::<Option<Vec<_>>>() else { return false };
        let (key, charters) = (digest_of(&(room.members(), &gpus)), &mut room.fleet.charters);
        let has_room = charters.len() < MAX_COMMUNICATORS || charters.contains_key(&key);
        if !has_room || gpus.iter().collect::<HashSet<_>>().len() < gpus.len() {
            return false;
        }
        let Some(id) = charters.entry(key).or_insert_with(|| Charter { id: nccl::new_id().ok(), turns: 0 }).id else {
            return false;
        };
        (self.charter, self.workers) = (Some(key), room.members().into());
        self.workers.iter().for_each(|worker| room.tell(*worker, Note::Prepare(Duty::Nccl(Box::new(id)))));
        true
    }

    fn revoke_charter(&self, fleet: &mut Fleet) {
        if let Some(charter) = self.charter.and_then(|key| fleet.charters.get_mut(&key)) {
            charter.id = None;
        }
    }

    fn close(&mut self, room: &mut Room, last_word: Note) {
        self.step = Step::Closed;
        for member in room.members().iter().filter(|member| !self.ungreeted.contains(member)) {
            room.tell(*member, last_word.clone());
        }
    }
}
