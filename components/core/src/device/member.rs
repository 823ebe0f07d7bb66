//! Every rank's part in a meeting: it offers its buffers, does the work that it is given, and waits for the end.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use allhands_cuda::{Error, Gate};
use allhands_schedule::Fault;

use super::Trouble;
use super::assignment::Assignment;
use super::fleet::Fleet;
use super::meeting::Room;
use super::note::{Export, Note, Offer};
use super::roll_call::{Presence, RollCall};
use crate::digest::{digest_of, mix};

/// Equal for the ranks that are threads of one process.
static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
/// NCCL takes ranks that differ in this for ranks of different hosts.
static NCCL_HOST: LazyLock<u64> = LazyLock::new(|| digest_of(&std::env::var_os("NCCL_HOSTID")));

#[derive(Default)]
pub(super) enum Member {
    #[default]
    Waiting,
    Greeted,
    Offered,
    Preparing(Assignment),
    Ready(Assignment),
    Working(Assignment, u64),
    Finished {
        by_nccl: bool,
    },
    Done,
    Left(String),
}

impl Member {
    pub fn hear(&mut self, room: &mut Room, note: Note) -> Result<(), Trouble> {
        *self = match (std::mem::take(self), note) {
            (Self::Waiting, Note::Hello) => Self::Greeted,
            (Self::Offered, Note::Prepare(duty)) => match Assignment::prepare(room, duty) {
                Ok(assignment) => Self::Preparing(assignment),
                Err(Trouble::Device(error)) => Self::decline(room, &error),
                Err(fault) => return Err(fault),
            },
            (Self::Ready(assignment), Note::Go(turn)) => Self::Working(assignment, turn),
            (Self::Finished { by_nccl: true }, Note::Done) => {
                room.fleet.usage.nccl += 1;
                Self::Done
            }
            (Self::Offered | Self::Finished { .. }, Note::Done) => {
                room.fleet.usage.fused += 1;
                Self::Done
            }
            (Self::Greeted | Self::Offered | Self::Preparing(_) | Self::Ready(_), Note::FallBack(reason)) => {
                Self::Left(reason)
            }
            (left @ Self::Left(_), _) => left,
            (state, _) => {
                *self = state;
                return Err(Fault::Garbled(room.members()[0]).into());
            }
        };
        Ok(())
    }

    /// Does what needs no word from the chair, and says whether that was anything.
    pub fn work(&mut self, room: &mut Room) -> Result<bool, Trouble> {
        let (note, next) = match self {
            Self::Greeted if room.gate.map_or(Ok(true), Gate::is_reached)? => (Note::Offer(offer(room)), Self::Offered),
            Self::Preparing(assignment) => match assignment.is_ready(room.fleet) {
                Ok(false) => return Ok(false),
                Ok(true) => (Note::Ready, Self::Ready(std::mem::take(assignment))),
                Err(error) => {
                    *self = Self::decline(room, &error);
                    return Ok(true);
                }
            },
            Self::Working(assignment, turn) => match assignment.carry_out(room, *turn)? {
                true => (Note::Finished, Self::Finished { by_nccl: assignment.is_nccl() }),
                false => return Ok(false),
            },
            _ => return Ok(false),
        };
        room.tell(room.members()[0], note);
        *self = next;
        Ok(true)
    }

    /// Acts on what the silent chair's mesh thread has said.
    pub fn note_presence(&mut self, room: &mut Room, presence: Presence, call: &RollCall) -> Result<(), Fault> {
        let chair = room.members()[0];
        let leaves = match self {
            Self::Waiting | Self::Greeted => call.gives_up_on(presence),
            _ if presence == Presence::Gone => return Err(Fault::Lost(chair)),
            Self::Offered | Self::Preparing(_) | Self::Ready(_) => {
                matches!(presence, Presence::Absent | Presence::Unaware)
            }
            _ => false,
        };
        if leaves {
            room.fleet.absentees.insert(chair);
            *self = Self::Left(format!("context rank {chair} offered no device buffers"));
        }
        Ok(())
    }

    pub fn abandon(self, fleet: &mut Fleet) {
        if let Self::Working(assignment, _) = self {
            assignment.abandon(fleet);
        }
    }

    fn decline(room: &mut Room, error: &Error) -> Self {
        room.tell(room.members()[0], Note::Unable(format!("on context rank {}, {error}", room.case.job.rank)));
        Self::Offered
    }
}

fn offer(room: &mut Room) -> Offer {
    let Room { call, site, .. } = *room;
    let Fleet { workers, exports: known, .. } = &mut *room.fleet;
    let (context, mut blocks) = (workers[site.home].context(), call.blocks.iter().flatten());
    let export = |allocation: &allhands_cuda::Allocation| {
        let (id, addresses) = (allocation.id, allocation.base..allocation.base + allocation.len);
        Some(Export { id, addresses, handle: known.handle(context, allocation).ok()? })
    };
    let exportable = site.allocations.iter().filter(|allocation| allocation.is_exportable && call.kernel.is_some());
    let exports = exportable.filter_map(export).collect();
    let element_bytes =
        call.kernel.map_or(1, |kernel| kernel.element_bytes).max(call.verb.map_or(1, |verb| verb.element_bytes));
    let is_usable = !site.has_host_blocks && blocks.all(|block| block.start.is_multiple_of(element_bytes));
    let gpu = digest_of(&context.uuid());
    // NCCL launches in the caller's context, which a held stream can block.
    let nccl_gpu = (is_usable && call.verb.is_some() && room.gate.is_none()).then(|| mix(gpu, *NCCL_HOST));
    let (may_fuse, blocks) = (is_usable && call.kernel.is_some(), call.blocks.clone());
    Offer { process: *PROCESS, gpu, nccl_gpu, may_fuse, epoch: known.epoch(), blocks, exports }
}
