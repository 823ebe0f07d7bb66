//! Every rank's part in a negotiation: it offers its buffers, does the work that it is given, and waits for the end.
//!
//! The negotiation passes it the coordinator's messages, and calls `advance` for the steps that need none. From its
//! offer on, peers may use its buffers, so it leaves only when the coordinator says so or is known to have left.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use allhands_cuda::{Error, Gate};
use allhands_schedule::Fault;

use super::call_context::CallContext;
use super::error::PostError;
use super::message::{Export, Message, Offer};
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
    /// For Hello.
    Waiting,
    /// It offers as soon as its input is ready.
    Invited,
    Offered,
    Preparing(PreparedWork),
    Ready(PreparedWork),
    Working {
        work: PreparedWork,
        sequence: u64,
    },
    Finished {
        by_nccl: bool,
    },
    Done,
    /// The host's plan is to run, for this reason.
    Left(String),
}

impl Participant {
    pub fn on_message(&mut self, cx: &mut CallContext, message: Message) -> Result<(), PostError> {
        *self = match (std::mem::take(self), message) {
            (Self::Waiting, Message::Hello) => Self::Invited,
            (Self::Offered, Message::Prepare(item)) => match PreparedWork::prepare(cx, item) {
                Ok(work) => Self::Preparing(work),
                Err(PostError::Device(error)) => Self::decline(cx, &error),
                Err(fault) => return Err(fault),
            },
            (Self::Ready(work), Message::Go { sequence }) => Self::Working { work, sequence },
            (Self::Finished { by_nccl: true }, Message::Done) => {
                cx.state.usage.nccl += 1;
                Self::Done
            }
            (Self::Offered | Self::Finished { .. }, Message::Done) => {
                cx.state.usage.fused += 1;
                Self::Done
            }
            (Self::Invited | Self::Offered | Self::Preparing(_) | Self::Ready(_), Message::FallBack(reason)) => {
                Self::Left(reason)
            }
            (left @ Self::Left(_), _) => left,
            (unchanged, _) => {
                *self = unchanged;
                return Err(Fault::Garbled(cx.coordinator()).into());
            }
        };
        Ok(())
    }

    /// Does what needs no message from the coordinator, and says whether that was anything.
    pub fn advance(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        let (message, next) = match self {
            Self::Invited if cx.gate.map_or(Ok(true), Gate::is_reached)? => (Message::Offer(offer(cx)), Self::Offered),
            Self::Preparing(work) => match work.is_ready(cx.state) {
                Ok(false) => return Ok(false),
                Ok(true) => (Message::Ready, Self::Ready(std::mem::take(work))),
                Err(error) => {
                    *self = Self::decline(cx, &error);
                    return Ok(true);
                }
            },
            Self::Working { work, sequence } => match work.advance(cx, *sequence)? {
                true => (Message::Finished, Self::Finished { by_nccl: work.is_nccl() }),
                false => return Ok(false),
            },
            _ => return Ok(false),
        };
        cx.send(cx.coordinator(), message);
        *self = next;
        Ok(true)
    }

    /// Acts on the status of a coordinator that stays silent.
    pub fn on_peer_status(
        &mut self,
        cx: &mut CallContext,
        status: PeerStatus,
        query: &StatusQuery,
    ) -> Result<(), Fault> {
        let coordinator = cx.coordinator();
        let leaves = match self {
            Self::Waiting | Self::Invited => query.gives_up_on(status),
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
        if let Self::Working { work, .. } = self {
            work.abandon(state);
        }
    }

    fn decline(cx: &mut CallContext, error: &Error) -> Self {
        cx.send(cx.coordinator(), Message::Unable(format!("on context rank {}, {error}", cx.state.job.rank)));
        Self::Offered
    }
}

fn offer(cx: &mut CallContext) -> Offer {
    let CallContext { call, placement, .. } = *cx;
    let context = cx.state.workers[placement.caller_worker].context();
    let mut exports = Vec::new();
    for allocation in &placement.allocations {
        if call.kernel.is_some()
            && allocation.is_exportable
            && let Ok(handle) = cx.state.exports.handle(context, allocation)
        {
            let addresses = allocation.base..allocation.base + allocation.len;
            exports.push(Export { id: allocation.id, addresses, handle });
        }
    }
    let kernel_alignment = call.kernel.map_or(1, |kernel| kernel.element_bytes);
    let nccl_alignment = call.nccl.map_or(1, |function| function.element_bytes);
    let is_aligned = call.blocks.iter().all(|block| block.start.is_multiple_of(kernel_alignment.max(nccl_alignment)));
    let is_usable = is_aligned && !placement.has_host_blocks;
    // NCCL launches in the caller's context, which a held stream can block.
    let may_use_nccl = is_usable && call.nccl.is_some() && cx.gate.is_none();
    let gpu = digest_of(&context.uuid());
    Offer {
        process: *PROCESS,
        gpu,
        nccl_gpu: may_use_nccl.then(|| mix(gpu, *NCCL_HOST)),
        may_fuse: is_usable && call.kernel.is_some(),
        epoch: cx.state.exports.epoch(),
        blocks: call.blocks.clone(),
        exports,
    }
}
