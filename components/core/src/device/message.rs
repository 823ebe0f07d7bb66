//! What ranks send each other in a negotiation.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::Handle;
use allhands_schedule::CallId;
use allhands_settings::printable;
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::plain_routes::PlainRoute;

const MAX_REASON_CHARS: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message {
    /// From the coordinator: it wants offers, or new ones after RuledOut or for another route than our kernels.
    Hello { allows_kernels: bool },
    /// To the coordinator: the sender's input is ready, and stays so until the negotiation ends.
    Offer(Offer),
    /// From the coordinator to a launcher.
    Prepare(WorkItem),
    /// To the coordinator: the launcher can start. With NCCL, it proposes this time in the launch order.
    Ready { time: u64 },
    /// To the coordinator: the launcher cannot, for a reason that lies in the call or that `is_lasting`.
    Unable { reason: String, is_lasting: bool },
    /// From the coordinator: all are ready for the next round. The time is the latest that any has proposed.
    Go { time: u64 },
    /// To the coordinator: the launcher's share of the round is done.
    Finished,
    /// From the coordinator: all rounds of this route are done.
    Done(PlainRoute),
    /// From the coordinator: the group is not to try this route again, for this reason.
    RuledOut(PlainRoute, String),
    /// From the coordinator: nothing has been touched, and the host's plan is to run, for this reason.
    FallBack(String),
    /// From the coordinator: some rank has put the call on the team's route, with this ticket.
    Join(u32),
}

/// A rank's buffers, and what it can do with them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Offer {
    pub process: u64,
    pub gpu: u64,
    /// Its GPU as NCCL tells them apart, if NCCL may serve the call.
    pub nccl_gpu: Option<u64>,
    pub may_fuse: bool,
    /// Whether it has posted on a stream, and is waiting to set up a route.
    pub wants_route: bool,
    /// See [`allhands_cuda::Exports::epoch`].
    pub epoch: u64,
    pub blocks: Blocks,
    pub exports: Vec<Export>,
}

/// An allocation that another process can map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Export {
    pub id: u64,
    pub addresses: Range<usize>,
    #[serde(with = "serde_bytes")]
    pub handle: Handle,
}

/// What one launcher is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WorkItem {
    /// Launch this GPU's share of the moves among all these offers.
    Fused(Arc<[Offer]>),
    /// Take part in the hierarchy. These are the offers of the rank's node.
    Hierarchy(Arc<[Offer]>),
    /// Make the call on the communicator with this id.
    Nccl(#[serde(with = "serde_bytes")] [u8; 128]),
    /// Set up the team's route for streams. The negotiation ends with Go.
    Route,
}

impl Message {
    pub fn is_for_coordinator(&self) -> bool {
        matches!(self, Self::Offer(_) | Self::Ready { .. } | Self::Unable { .. } | Self::Finished)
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
            Self::Offer(offer) => offer.is_valid(),
            Self::Prepare(WorkItem::Fused(offers) | WorkItem::Hierarchy(offers)) => offers.iter().all(Offer::is_valid),
            _ => true,
        }
    }
}

impl Offer {
    pub fn has(&self, route: PlainRoute) -> bool {
        match route {
            PlainRoute::Kernels => self.may_fuse,
            PlainRoute::Nccl => self.nccl_gpu.is_some(),
        }
    }

    /// The export that holds a block.
    pub fn export_of(&self, block: &Range<usize>) -> Option<&Export> {
        self.exports.iter().find(|export| export.addresses.start <= block.start && block.end <= export.addresses.end)
    }

    /// Whether another GPU or process can reach all its blocks.
    pub fn is_exported(&self) -> bool {
        self.blocks.iter().all(|block| block.is_empty() || self.export_of(block).is_some())
    }

    fn is_valid(&self) -> bool {
        let exported = self.exports.iter().map(|export| &export.addresses);
        self.blocks.iter().chain(exported).all(|range| range.start <= range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: CallId = CallId { team: 3, name: u64::MAX, signature: 5 };

    fn offer() -> Offer {
        let exports = vec![Export { id: 7, addresses: 16..64, handle: [9; 64] }];
        let blocks = Blocks { inputs: vec![16..32, 0..0], outputs: vec![32..48, 48..64] };
        Offer { process: 1, gpu: 2, nccl_gpu: Some(0), may_fuse: true, epoch: 3, blocks, exports, ..Offer::default() }
    }

    #[test]
    fn messages_survive_the_wire_and_short_ones_are_refused() {
        let messages = [
            Message::Offer(offer()),
            Message::Prepare(WorkItem::Fused([offer(), Offer::default()].into())),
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
    fn reversed_ranges_are_refused() {
        let mut reversed = offer();
        reversed.blocks.outputs[1].end = 47;
        let messages = [
            Message::Offer(reversed.clone()),
            Message::Prepare(WorkItem::Fused([reversed.clone()].into())),
            Message::Prepare(WorkItem::Hierarchy([reversed].into())),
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
