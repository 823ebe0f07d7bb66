//! The first rank's part in a negotiation: it gathers the offers, picks the route, and keeps the workers in step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_cuda::nccl::{self, Id};
use allhands_schedule::{Fault, Rank};
use foldhash::HashSet;

use super::message::{Message, Offer, WorkItem};
use super::negotiation::{CallContext, Ranks};
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};
use crate::digest::digest_of;

/// Each takes hundreds of megabytes on every GPU.
const MAX_COMMUNICATORS: usize = 32;

/// The NCCL communicator of one group on one set of GPUs.
pub(super) struct CommunicatorEntry {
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

pub(super) struct Coordinator {
    step: Step,
    /// The members whose word this step still needs.
    pending: Ranks,
    ungreeted: Ranks,
    offers: Vec<Offer>,
    workers: Ranks,
    communicator: Option<u64>,
    /// If the choice chose the launcher: how long its kernel should take, and when it was told to go.
    trial: Option<(Duration, Instant)>,
}

impl Coordinator {
    pub fn open(cx: &mut CallContext) -> Self {
        let (members, mut ungreeted) = (cx.members(), Ranks::new());
        for member in members {
            match cx.state.absent_peers.contains(member) {
                true => ungreeted.push(*member),
                false => cx.send(*member, Message::Hello),
            }
        }
        let offers = vec![Offer::default(); members.len()];
        let (workers, communicator, trial) = Default::default();
        Self { step: Step::Gathering, pending: members.into(), ungreeted, offers, workers, communicator, trial }
    }

    pub fn awaited(&self, cx: &CallContext) -> Ranks {
        let is_awaited = |peer: &Rank| match self.step {
            Step::Closed => cx.state.channel.has_unsent(*peer) || cx.state.channel.is_in_transit(*peer),
            _ => self.pending.contains(peer),
        };
        cx.members()[1..].iter().copied().filter(is_awaited).collect()
    }

    pub fn on_message(&mut self, cx: &mut CallContext, from: Rank, message: Message) -> Result<(), Fault> {
        let member = cx.members().iter().position(|rank| *rank == from).ok_or(Fault::Garbled(from))?;
        match (self.step, message) {
            (Step::Closed, _) => return Ok(()),
            (Step::Gathering, Message::Offer(offer)) => self.offers[member] = offer,
            (Step::Preparing, Message::Ready) | (Step::Working, Message::Finished) => {}
            (Step::Preparing, Message::Unable(reason)) => {
                self.invalidate_communicator(cx.state);
                cx.state.launcher_choices.remove(&cx.prepared.layout.id);
                self.close(cx, Message::FallBack(reason));
                return Ok(());
            }
            _ => return Err(Fault::Garbled(from)),
        }
        self.pending.retain(|rank| *rank != from);
        if self.pending.is_empty() {
            self.take_next_step(cx);
        }
        Ok(())
    }

    pub fn on_peer_status(
        &mut self,
        cx: &mut CallContext,
        peer: Rank,
        status: PeerStatus,
        call: &StatusQuery,
    ) -> Result<(), Fault> {
        match (self.step, status) {
            (Step::Gathering, PeerStatus::Negotiating) if self.ungreeted.contains(&peer) => {
                self.ungreeted.retain(|rank| *rank != peer);
                cx.send(peer, Message::Hello);
            }
            (Step::Gathering, _) if call.gives_up_on(status) => {
                cx.state.absent_peers.insert(peer);
                self.close(cx, Message::FallBack(format!("context rank {peer} offered no device buffers")));
            }
            (_, PeerStatus::Gone) => return Err(Fault::Lost(peer)),
            _ => {}
        }
        Ok(())
    }

    pub fn abandon(self, state: &mut DeviceState) {
        self.invalidate_communicator(state);
    }

    fn take_next_step(&mut self, cx: &mut CallContext) {
        match self.step {
            Step::Gathering => {
                let offers: Arc<[Offer]> = std::mem::take(&mut self.offers).into();
                if !self.assign_nccl(cx, &offers) && !self.assign_launches(cx, &offers) {
                    return self.close(cx, Message::FallBack("no fast route suits the buffers of all ranks".into()));
                }
                self.step = Step::Preparing;
            }
            Step::Preparing => {
                let communicator = self.communicator.and_then(|key| cx.state.communicator_entries.get_mut(&key));
                if communicator.as_ref().is_some_and(|communicator| communicator.id.is_none()) {
                    return self.close(cx, Message::FallBack("the NCCL communicator has failed".into()));
                }
                let turn = communicator.as_ref().map_or(0, |communicator| communicator.turns);
                communicator.into_iter().for_each(|communicator| communicator.turns += 1);
                self.workers.iter().for_each(|worker| cx.send(*worker, Message::Go(turn)));
                self.trial = self.trial.map(|(expected, _)| (expected, Instant::now()));
                self.step = Step::Working;
            }
            Step::Working | Step::Closed => {
                if let Some(((expected, started), choice)) =
                    self.trial.zip(cx.state.launcher_choices.get_mut(&cx.prepared.layout.id))
                {
                    choice.record(started.elapsed(), expected, cx.prepared.layout.members().len());
                }
                return self.close(cx, Message::Done);
            }
        }
        self.pending.clone_from(&self.workers);
    }

    /// Processes that share a GPU take turns on it, so only one rank on each launches.
    fn assign_launches(&mut self, cx: &mut CallContext, offers: &Arc<[Offer]>) -> bool {
        if offers.iter().all(|offer| offer.may_fuse) {
            let is_first = |member: &usize| !offers[..*member].iter().any(|other| other.gpu == offers[*member].gpu);
            self.workers = (0..offers.len()).filter(is_first).map(|member| cx.members()[member]).collect();
        }
        let context = cx.state.workers[cx.placement.worker].context();
        // A private context is never the one that used the GPU last.
        if self.workers.len() == 1 && !context.is_private() {
            let bytes = offers.iter().flat_map(|offer| offer.blocks.iter().flatten()).map(|block| block.len()).sum();
            self.trial = Some((context.time_to_move(bytes), Instant::now()));
            self.workers[0] =
                cx.members()[cx.state.launcher_choices.entry(cx.prepared.layout.id).or_default().next(offers.len())];
        }
        for (share, worker) in self.workers.iter().enumerate() {
            cx.send(
                *worker,
                Message::Prepare(WorkItem::Fused { offers: offers.clone(), share, shares: self.workers.len() }),
            );
        }
        !self.workers.is_empty()
    }

    fn assign_nccl(&mut self, cx: &mut CallContext, offers: &[Offer]) -> bool {
        let Some(gpus) = offers.iter().map(|offer| offer.nccl_gpu).collect::<Option<Vec<_>>>() else { return false };
        let (key, communicator_entries) = (digest_of(&(cx.members(), &gpus)), &mut cx.state.communicator_entries);
        let has_room = communicator_entries.len() < MAX_COMMUNICATORS || communicator_entries.contains_key(&key);
        if !has_room || gpus.iter().collect::<HashSet<_>>().len() < gpus.len() {
            return false;
        }
        let Some(id) = communicator_entries
            .entry(key)
            .or_insert_with(|| CommunicatorEntry { id: nccl::new_id().ok(), turns: 0 })
            .id
        else {
            return false;
        };
        (self.communicator, self.workers) = (Some(key), cx.members().into());
        self.workers.iter().for_each(|worker| cx.send(*worker, Message::Prepare(WorkItem::Nccl(Box::new(id)))));
        true
    }

    fn invalidate_communicator(&self, state: &mut DeviceState) {
        if let Some(communicator) = self.communicator.and_then(|key| state.communicator_entries.get_mut(&key)) {
            communicator.id = None;
        }
    }

    fn close(&mut self, cx: &mut CallContext, last_word: Message) {
        self.step = Step::Closed;
        for member in cx.members().iter().filter(|member| !self.ungreeted.contains(member)) {
            cx.send(*member, last_word.clone());
        }
    }
}
