//! Every rank's part in a negotiation: it offers its buffers, does the work that it is given, and waits for the end.
//!
//! The negotiation passes it the coordinator's messages, and calls `advance` for the steps that need none. From its
//! offer on, peers may use its buffers, so it leaves only when the coordinator says so or is known to have left.

use allhands_cuda::{Error, Ticket};
use allhands_schedule::Fault;

use super::call_context::CallContext;
use super::error::PostError;
use super::handoff::Agreement;
use super::identity::{self, PROCESS};
use super::message::{Export, Message, Offer, WorkItem};
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};
use super::work::PreparedWork;

#[derive(Default)]
pub(super) enum Participant {
    #[default]
    /// For Hello.
    Waiting,
    Offered,
    Preparing(PreparedWork),
    Ready(PreparedWork),
    Working(PreparedWork),
    /// With a round, and waiting for the others.
    Finished(PreparedWork),
    Done,
    /// The thread that has posted on a stream waits to set up a route.
    Committed,
    Agreed,
    Joining(Ticket),
    /// The host's plan is to run, for this reason.
    Left(String),
}

impl Participant {
    pub fn on_message(&mut self, cx: &mut CallContext, message: Message) -> Result<(), PostError> {
        *self = match (std::mem::take(self), message) {
            (
                Self::Waiting | Self::Offered | Self::Preparing(_) | Self::Ready(_),
                Message::Hello { allows_kernels },
            ) => {
                let offer = offer(cx, allows_kernels);
                cx.send(cx.coordinator(), Message::Offer(offer));
                Self::Offered
            }
            (Self::Offered, Message::Prepare(WorkItem::Route)) => Self::commit(cx),
            (Self::Committed, Message::Go { .. }) => Self::Agreed,
            (Self::Offered, Message::Join(ticket)) => Self::Joining(Ticket(ticket)),
            (Self::Offered, Message::Prepare(item)) => match PreparedWork::prepare(cx, item) {
                Ok(work) => Self::Preparing(work),
                Err(PostError::Device(error)) => Self::decline(cx, &error),
                Err(fault) => return Err(fault),
            },
            (Self::Ready(mut work) | Self::Finished(mut work), Message::Go { time }) if !work.is_done() => {
                work.agree_on_time(time);
                Self::Working(work)
            }
            (Self::Offered | Self::Finished(_), Message::Done(route)) => {
                cx.state.usage.count_plain(route, cx.prepared.uses_network);
                Self::Done
            }
            (unchanged, Message::RuledOut(route, reason)) => {
                cx.rule_out(route, &reason);
                unchanged
            }
            (Self::Offered | Self::Committed | Self::Preparing(_) | Self::Ready(_), Message::FallBack(reason)) => {
                Self::Left(reason)
            }
            (left @ (Self::Left(_) | Self::Joining(_)), _) => left,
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
            Self::Preparing(work) => match work.is_ready(cx.state) {
                Ok(false) => return Ok(false),
                Ok(true) => (Message::Ready { time: work.propose_time(cx) }, Self::Ready(std::mem::take(work))),
                Err(error) => {
                    *self = Self::decline(cx, &error);
                    return Ok(true);
                }
            },
            Self::Working(work) => match work.advance(cx)? {
                true => (Message::Finished, Self::Finished(std::mem::take(work))),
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
        if let (Self::Waiting | Self::Offered, PeerStatus::OnRoute(ticket)) = (&self, status) {
            cx.state.absent_peers.insert(coordinator);
            *self = Self::Joining(ticket);
        }
        let leaves = match self {
            Self::Waiting => query.gives_up_on(status, cx.patience),
            _ if status == PeerStatus::Gone => return Err(Fault::Lost(coordinator)),
            Self::Offered | Self::Committed | Self::Preparing(_) | Self::Ready(_) => {
                matches!(status, PeerStatus::Absent | PeerStatus::OnHost | PeerStatus::Unaware)
            }
            _ => false,
        };
        if leaves {
            cx.state.absent_peers.insert(coordinator);
            *self = Self::Left(format!("context rank {coordinator} offered no device buffers"));
        }
        Ok(())
    }

    /// Whether a launcher may be using its buffers.
    pub fn has_offered(&self) -> bool {
        matches!(self, Self::Offered | Self::Preparing(_) | Self::Ready(_) | Self::Working(_) | Self::Finished(_))
    }

    pub fn abandon(self, state: &mut DeviceState) {
        if let Self::Working(work) = self {
            work.abandon(state);
        }
    }

    fn commit(cx: &mut CallContext) -> Self {
        if !cx.handoff.is_some_and(|handoff| handoff.change_agreement(&[Agreement::Open], Agreement::Committed)) {
            return Self::decline(cx, &Error::Failed("the post has stopped waiting for the others".into()));
        }
        cx.send(cx.coordinator(), Message::Ready { time: 0 });
        Self::Committed
    }

    fn decline(cx: &mut CallContext, error: &Error) -> Self {
        let reason = format!("on context rank {}, {error}", cx.state.job.rank);
        let is_lasting = matches!(error, Error::Unavailable(_) | Error::Failed(_));
        cx.send(cx.coordinator(), Message::Unable { reason, is_lasting });
        Self::Offered
    }
}

fn offer(cx: &mut CallContext, allows_kernels: bool) -> Offer {
    let CallContext { call, placement: Some(placement), .. } = *cx else {
        let wants_route = cx.handoff.is_some_and(|handoff| handoff.agreement() == Agreement::Open);
        return Offer { wants_route, ..Offer::default() };
    };
    let mut routes = call.routes;
    if !allows_kernels {
        routes.kernel = None;
        routes.nccl = routes.nccl.filter(|_| !cx.avoids_callers_context());
    }
    let routes = cx.state.verdicts.filter(&cx.prepared.layout, routes);
    let context = cx.state.workers[placement.caller_worker].context();
    let blocks = call.blocks(Some(cx.prepared));
    let mut exports = Vec::new();
    for allocation in &placement.allocations {
        if routes.kernel.is_some()
            && allocation.is_exportable
            && let Ok(handle) = cx.state.exports.handle(context, allocation)
        {
            let addresses = allocation.base..allocation.base + allocation.len;
            exports.push(Export { id: allocation.id, addresses, handle });
        }
    }
    let kernel_alignment = routes.kernel.map_or(1, |kernel| kernel.element_bytes);
    let nccl_alignment = routes.nccl.map_or(1, |function| function.element_bytes);
    let is_aligned = blocks.iter().all(|block| block.start.is_multiple_of(kernel_alignment.max(nccl_alignment)));
    let is_usable = is_aligned && !placement.has_host_blocks;
    Offer {
        process: *PROCESS,
        gpu: identity::gpu(context),
        nccl_gpu: (is_usable && routes.nccl.is_some()).then(|| identity::gpu_for_nccl(context)),
        may_fuse: is_usable && routes.kernel.is_some(),
        wants_route: false,
        epoch: cx.state.exports.epoch(),
        blocks: blocks.clone(),
        exports,
    }
}
