//! What ranks send each other in a negotiation.

use std::time::Duration;

use allhands_schedule::CallId;
use allhands_settings::printable;
use serde::{Deserialize, Serialize};

use super::node_work::NodeWork;
use super::offer::Offer;
use super::plain_routes::PlainRoute;

const MAX_REASON_CHARS: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message {
    /// From the coordinator: it wants an offer, unless one is on its way.
    Hello,
    /// To the coordinator: the sender's input is ready, and stays so until the negotiation ends.
    Offer(Offer),
    /// The same on an agreed route, without Hello.
    EarlyOffer(Offer),
    /// To the coordinator: the sender has left after an early offer.
    Withdraw,
    /// From the coordinator to each of several launchers.
    Prepare(WorkItem),
    /// From the coordinator to the only launcher: Prepare and Go in one.
    Run(NodeWork),
    /// To the coordinator: the launcher can start. It proposes this time in the launch order, or zero.
    Ready { time: u64 },
    /// To the coordinator: the launcher cannot, for a reason that lies in the call or that `is_lasting`.
    Unable { reason: String, is_lasting: bool },
    /// From the coordinator: all are ready for the next round. The time is the latest that any has proposed.
    Go { time: u64 },
    /// To the coordinator: the launcher's share of the round is done.
    Finished { took: Duration, is_last: bool },
    /// From the coordinator: all rounds are done, so this route is the group's.
    Done(PlainRoute),
    /// From the coordinator: the group is not to try this route again, for this reason.
    RuledOut(PlainRoute, String),
    /// From the coordinator: it wants new offers that heed those verdicts.
    OfferAgain,
    /// From the coordinator: nothing has been touched, and the host's plan is to run, for this reason.
    FallBack(String),
    /// From the coordinator: some rank has put the call on the team's route, with this ticket.
    Join(u32),
}

/// What one launcher is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WorkItem {
    /// Launch this GPU's share of the moves among all members.
    Fused(NodeWork),
    /// Take part in the hierarchy, with these ranks of its own node.
    Hierarchy(NodeWork),
    /// Make the call on the communicator with this id.
    Nccl(#[serde(with = "serde_bytes")] [u8; 128]),
    /// Set up the team's route for streams. The negotiation ends with Go.
    Route,
}

impl Message {
    pub fn is_for_coordinator(&self) -> bool {
        matches!(
            self,
            Self::Offer(_) | Self::EarlyOffer(_) | Self::Ready { .. } | Self::Unable { .. } | Self::Finished { .. }
        )
    }

    pub fn encode(&self, call: CallId) -> Vec<u8> {
        let bytes = Vec::with_capacity(512);
        postcard::to_extend(&(call.team, call.name, call.signature, self), bytes)
            .expect("a vector has room for any message")
    }

    /// `None` unless the bytes are a message that makes sense. Its text is safe to print.
    pub fn decode(bytes: &[u8]) -> Option<(CallId, Self)> {
        let (team, name, signature, mut message): (u64, u64, u64, Self) = postcard::from_bytes(bytes).ok()?;
        if let Self::Unable { reason, .. } | Self::RuledOut(_, reason) | Self::FallBack(reason) = &mut message {
            *reason = printable(&String::from_iter(reason.chars().take(MAX_REASON_CHARS)));
        }
        message.is_valid().then_some((CallId { team, name, signature }, message))
    }

    fn is_valid(&self) -> bool {
        match self {
            Self::Offer(offer) | Self::EarlyOffer(offer) => offer.is_valid(),
            Self::Run(work) | Self::Prepare(WorkItem::Fused(work) | WorkItem::Hierarchy(work)) => work.is_valid(),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::Blocks;
    use super::super::offer::{Access, Export};
    use super::*;

    const CALL: CallId = CallId { team: 3, name: u64::MAX, signature: 5 };

    fn offer() -> Offer {
        let access = Access::Direct(vec![Export { id: 7, addresses: 16..64, handle: [9; 64] }]);
        let blocks = Blocks { inputs: vec![16..32, 0..0], outputs: vec![32..48, 48..64] };
        Offer { route: Some(PlainRoute::Kernels), process: 1, gpu: 2, epoch: 3, blocks, access, ..Offer::default() }
    }

    fn work(offers: &[Offer]) -> NodeWork {
        NodeWork { offers: offers.into(), launchers: vec![0], slice_len: Some(512) }
    }

    #[test]
    fn messages_survive_the_wire_and_short_ones_are_refused() {
        let messages = [
            Message::Offer(offer()),
            Message::Prepare(WorkItem::Fused(work(&[offer(), Offer::default()]))),
            Message::Prepare(WorkItem::Nccl([5; 128])),
            Message::FallBack("why".into()),
        ];
        for message in messages {
            let bytes = message.encode(CALL);
            assert_eq!(Message::decode(&bytes), Some((CALL, message)));
            assert!((0..bytes.len()).all(|len| Message::decode(&bytes[..len]).is_none()));
        }
    }

    #[test]
    fn impossible_ranges_slices_and_launchers_are_refused() {
        let mut reversed = offer();
        reversed.blocks.outputs[1].end = 47;
        let messages = [
            Message::Offer(reversed.clone()),
            Message::Run(work(&[reversed.clone()])),
            Message::Prepare(WorkItem::Fused(work(&[reversed.clone()]))),
            Message::Prepare(WorkItem::Hierarchy(work(&[reversed]))),
            Message::Run(NodeWork { slice_len: Some(0), ..work(&[offer()]) }),
            Message::Run(NodeWork { launchers: vec![1], ..work(&[offer()]) }),
        ];
        for message in messages {
            assert_eq!(Message::decode(&message.encode(CALL)), None);
        }
    }

    #[test]
    fn a_peers_reason_cannot_forge_a_line() {
        let forms: [fn(String) -> Message; 2] = [
            |reason| Message::Unable { reason, is_lasting: true },
            |reason| Message::RuledOut(PlainRoute::Nccl, reason),
        ];
        for form in forms {
            assert_eq!(Message::decode(&form("a\nb".into()).encode(CALL)), Some((CALL, form(r"a\nb".into()))));
        }
    }
}
