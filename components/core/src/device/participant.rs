//! Every rank's part in a negotiation: it offers its buffers, does the work that it is given, and waits for the end.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use allhands_cuda::{Error, Gate};
use allhands_schedule::Fault;

use super::PostError;
use super::message::{Export, Message, Offer};
use super::negotiation::CallContext;
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};
use super::work::PreparedWork;
use crate::digest::{digest_of, mix};

/// Equal for the ranks that are threads of one process.
static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
/// NCCL takes ranks that differ in this for ranks of different hosts.
static NCCL_HOST: LazyLock<u64> = LazyLock::new(|| digest_of(&std::env::var_os("NCCL_HOSTID")));

#[derive(Default)]
pub(super) enum Participant {
    #[default]
    Waiting,
    Greeted,
    Offered,
    Preparing(PreparedWork),
    Ready(PreparedWork),
    Working(PreparedWork, u64),
    Finished {
        by_nccl: bool,
    },
    Done,
    Left(String),
}

impl Participant {
    pub fn on_message(&mut self, cx: &mut CallContext, message: Message) -> Result<(), PostError> {
        *self = match (std::mem::take(self), message) {
            (Self::Waiting, Message::Hello) => Self::Greeted,
            (Self::Offered, Message::Prepare(item)) => match PreparedWork::prepare(cx, item) {
                Ok(work) => Self::Preparing(work),
                Err(PostError::Device(error)) => Self::decline(cx, &error),
                Err(fault) => return Err(fault),
            },
            (Self::Ready(work), Message::Go(turn)) => Self::Working(work, turn),
            (Self::Finished { by_nccl: true }, Message::Done) => {
                cx.state.usage.nccl += 1;
                Self::Done
            }
            (Self::Offered | Self::Finished { .. }, Message::Done) => {
                cx.state.usage.fused += 1;
                Self::Done
            }
            (Self::Greeted | Self::Offered | Self::Preparing(_) | Self::Ready(_), Message::FallBack(reason)) => {
                Self::Left(reason)
            }
            (left @ Self::Left(_), _) => left,
            (unchanged, _) => {
                *self = unchanged;
                return Err(Fault::Garbled(cx.members()[0]).into());
            }
        };
        Ok(())
    }

    /// Does what needs no word from the coordinator, and says whether that was anything.
    pub fn work(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        let (message, next) = match self {
            Self::Greeted if cx.gate.map_or(Ok(true), Gate::is_reached)? => (Message::Offer(offer(cx)), Self::Offered),
            Self::Preparing(work) => match work.is_ready(cx.state) {
                Ok(false) => return Ok(false),
                Ok(true) => (Message::Ready, Self::Ready(std::mem::take(work))),
                Err(error) => {
                    *self = Self::decline(cx, &error);
                    return Ok(true);
                }
            },
            Self::Working(work, turn) => match work.carry_out(cx, *turn)? {
                true => (Message::Finished, Self::Finished { by_nccl: work.is_nccl() }),
                false => return Ok(false),
            },
            _ => return Ok(false),
        };
        cx.send(cx.members()[0], message);
        *self = next;
        Ok(true)
    }

    /// Acts on what the silent coordinator's mesh thread has said.
    pub fn on_peer_status(
        &mut self,
        cx: &mut CallContext,
        status: PeerStatus,
        call: &StatusQuery,
    ) -> Result<(), Fault> {
        let coordinator = cx.members()[0];
        let leaves = match self {
            Self::Waiting | Self::Greeted => call.gives_up_on(status),
            _ if status == PeerStatus::Gone => return Err(Fault::Lost(coordinator)),
            Self::Offered | Self::Preparing(_) | Self::Ready(_) => {
                matches!(status, PeerStatus::Absent | PeerStatus::Unaware)
            }
            _ => false,
        };
        if leaves {
            cx.state.absent_peers.insert(coordinator);
            *self = Self::Left(format!("context rank {coordinator} offered no device buffers"));
        }
        Ok(())
    }

    pub fn abandon(self, state: &mut DeviceState) {
        if let Self::Working(work, _) = self {
            work.abandon(state);
        }
    }

    fn decline(cx: &mut CallContext, error: &Error) -> Self {
        cx.send(cx.members()[0], Message::Unable(format!("on context rank {}, {error}", cx.case.job.rank)));
        Self::Offered
    }
}

fn offer(cx: &mut CallContext) -> Offer {
    let CallContext { call, placement, .. } = *cx;
    let DeviceState { workers, exports: known, .. } = &mut *cx.state;
    let (context, mut blocks) = (workers[placement.caller_worker].context(), call.blocks.iter().flatten());
    let export = |allocation: &allhands_cuda::Allocation| {
        let (id, addresses) = (allocation.id, allocation.base..allocation.base + allocation.len);
        Some(Export { id, addresses, handle: known.handle(context, allocation).ok()? })
    };
    let exportable =
        placement.allocations.iter().filter(|allocation| allocation.is_exportable && call.kernel.is_some());
    let exports = exportable.filter_map(export).collect();
    let element_bytes =
        call.kernel.map_or(1, |kernel| kernel.element_bytes).max(call.verb.map_or(1, |verb| verb.element_bytes));
    let is_usable = !placement.has_host_blocks && blocks.all(|block| block.start.is_multiple_of(element_bytes));
    let gpu = digest_of(&context.uuid());
    // NCCL launches in the caller's context, which a held stream can block.
    let nccl_gpu = (is_usable && call.verb.is_some() && cx.gate.is_none()).then(|| mix(gpu, *NCCL_HOST));
    let (may_fuse, blocks) = (is_usable && call.kernel.is_some(), call.blocks.clone());
    Offer { process: *PROCESS, gpu, nccl_gpu, may_fuse, epoch: known.epoch(), blocks, exports }
}
