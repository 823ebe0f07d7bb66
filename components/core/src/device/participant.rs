//! Every rank's part in a negotiation: it offers its buffers, does the work that it is given, and waits for the end.
//!
//! The negotiation passes it the coordinator's messages, and calls `advance` for the steps that need none. From its
//! offer on, peers may use its buffers, so it leaves only when the coordinator says so or is known to have left.

use allhands_cuda::{Error, Ticket};
use allhands_schedule::Fault;

use super::call_context::CallContext;
use super::error::PostError;
use super::handoff::Agreement;
use super::message::{Message, WorkItem};
use super::offering::offer;
use super::plain_routes::is_lasting;
use super::state::DeviceState;
use super::status_query::{PeerStatus, StatusQuery};
use super::work::PreparedWork;

#[derive(Default)]
pub(super) enum Participant {
    /// For Hello.
    #[default]
    Waiting,
    /// On an agreed route, where the coordinator may have yet to post the call.
    OfferedEarly,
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
    pub fn open(cx: &mut CallContext) -> Self {
        if cx.is_on_agreed_route() && !cx.state.absent_peers.contains(&cx.coordinator()) {
            let offer = offer(cx);
            cx.send(cx.coordinator(), Message::EarlyOffer(offer));
            return Self::OfferedEarly;
        }
        Self::Waiting
    }

    pub fn on_message(&mut self, cx: &mut CallContext, message: Message) -> Result<(), PostError> {
        if matches!(self, Self::OfferedEarly) {
            *self = Self::Offered;
        }
        *self = match (std::mem::take(self), message) {
            (Self::Waiting, Message::Hello)
            | (Self::Offered | Self::Preparing(_) | Self::Ready(_), Message::OfferAgain) => {
                let offer = offer(cx);
                cx.send(cx.coordinator(), Message::Offer(offer));
                Self::Offered
            }
            (Self::Offered, Message::Hello) => Self::Offered,
            (Self::Offered, Message::Prepare(WorkItem::Route)) => Self::commit(cx),
            (Self::Committed, Message::Go { .. }) => Self::Agreed,
            (Self::Offered, Message::Join(ticket)) => Self::Joining(Ticket(ticket)),
            (Self::Offered, Message::Prepare(item)) => Self::prepare(cx, item, Self::Preparing)?,
            (Self::Offered, Message::Run(node)) => Self::prepare(cx, WorkItem::Fused(node), |work| Self::go(work, 0))?,
            (Self::Ready(work) | Self::Finished(work), Message::Go { time }) if !work.is_done() => Self::go(work, time),
            (Self::Offered | Self::Finished(_), Message::Done(route)) => {
                cx.state.verdicts.confirm(&cx.prepared.layout, route);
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
                true => {
                    let finished = Message::Finished { took: work.time_in_round(), is_last: work.is_done() };
                    (finished, Self::Finished(std::mem::take(work)))
                }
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
        if let (Self::Waiting | Self::OfferedEarly | Self::Offered, PeerStatus::OnRoute(ticket)) = (&self, status) {
            cx.state.absent_peers.insert(coordinator);
            *self = Self::Joining(ticket);
        }
        let leaves = match self {
            Self::Waiting => query.gives_up_on(status, cx.patience),
            _ if status == PeerStatus::Gone => return Err(Fault::Lost(coordinator)),
            Self::OfferedEarly => matches!(status, PeerStatus::Absent | PeerStatus::OnHost),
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
        !matches!(self, Self::Waiting | Self::Done | Self::Committed | Self::Agreed | Self::Joining(_) | Self::Left(_))
    }

    /// Whether a launcher may be using its window, which none does before this rank has said Ready.
    pub fn has_said_ready(&self) -> bool {
        matches!(self, Self::Ready(_) | Self::Working(_) | Self::Finished(_))
    }

    pub fn abandon(self, state: &mut DeviceState) {
        if let Self::Working(work) = self {
            work.abandon(state);
        }
    }

    fn prepare(cx: &mut CallContext, item: WorkItem, next: fn(PreparedWork) -> Self) -> Result<Self, PostError> {
        match PreparedWork::prepare(cx, item) {
            Ok(work) => Ok(next(work)),
            Err(PostError::Device(error)) => Ok(Self::decline(cx, &error)),
            Err(fault) => Err(fault),
        }
    }

    fn go(mut work: PreparedWork, time: u64) -> Self {
        work.begin_round(time);
        Self::Working(work)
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
        cx.send(cx.coordinator(), Message::Unable { reason, is_lasting: is_lasting(error) });
        Self::Offered
    }
}
