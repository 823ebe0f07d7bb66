//! What ranks say in a negotiation, and its encoding.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::Handle;
use allhands_cuda::nccl::Id;

use super::call::Blocks;
use crate::wire::{Reader, Writer};

const REASON_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Message {
    /// From the coordinator: it has device buffers, and wants offers.
    Hello,
    /// To the coordinator: the sender's input is ready, and it will now wait for the coordinator's word.
    Offer(Offer),
    /// From the coordinator to a worker.
    Prepare(WorkItem),
    /// To the coordinator: the worker can start.
    Ready,
    /// To the coordinator: the sender cannot take part.
    Unable(String),
    /// From the coordinator: all are ready. With NCCL, this is the communicator's call of that number.
    Go(u64),
    /// To the coordinator: the worker's share is done.
    Finished,
    /// From the coordinator: all shares are done.
    Done,
    /// From the coordinator: nothing has been touched, and the host's plan is to run.
    FallBack(String),
}

/// A rank's buffers, and what it can do with them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Offer {
    pub process: u64,
    pub gpu: u64,
    /// Its GPU as NCCL tells them apart, if NCCL may serve the call.
    pub nccl_gpu: Option<u64>,
    pub may_fuse: bool,
    pub epoch: u64,
    pub blocks: Blocks,
    pub exports: Vec<Export>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Export {
    pub id: u64,
    pub addresses: Range<usize>,
    pub handle: Handle,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum WorkItem {
    /// Launch one of several equal shares of each move.
    Fused {
        offers: Arc<[Offer]>,
        share: usize,
        shares: usize,
    },
    Nccl(Box<Id>),
}

impl Message {
    pub fn is_for_coordinator(&self) -> bool {
        matches!(self, Self::Offer(_) | Self::Ready | Self::Unable(_) | Self::Finished)
    }

    pub fn encode(&self, writer: Writer) -> Writer {
        match self {
            Self::Hello => writer.words([0]),
            Self::Offer(offer) => offer.encode(writer.words([1])),
            Self::Prepare(WorkItem::Fused { offers, share, shares }) => {
                let writer = writer.words([2, *share as u64, *shares as u64, offers.len() as u64]);
                offers.iter().fold(writer, |writer, offer| offer.encode(writer))
            }
            Self::Prepare(WorkItem::Nccl(id)) => writer.words([3]).bytes(&id.0),
            Self::Ready => writer.words([4]),
            Self::Unable(reason) => writer.words([5]).text(reason, REASON_BYTES),
            Self::Go(turn) => writer.words([6, *turn]),
            Self::Finished => writer.words([7]),
            Self::Done => writer.words([8]),
            Self::FallBack(reason) => writer.words([9]).text(reason, REASON_BYTES),
        }
    }

    pub fn decode(reader: &mut Reader) -> Option<Self> {
        Some(match reader.words()? {
            [0] => Self::Hello,
            [1] => Self::Offer(Offer::decode(reader)?),
            [2] => {
                let [share, shares] = reader.words().filter(|[share, shares]| share < shares)?.map(|n| n as usize);
                Self::Prepare(WorkItem::Fused { share, shares, offers: list(reader, Offer::decode)?.into() })
            }
            [3] => Self::Prepare(WorkItem::Nccl(Box::new(Id(reader.bytes()?)))),
            [4] => Self::Ready,
            [5] => Self::Unable(reader.text()?),
            [6] => Self::Go(reader.words::<1>()?[0]),
            [7] => Self::Finished,
            [8] => Self::Done,
            [9] => Self::FallBack(reader.text()?),
            _ => return None,
        })
    }
}

impl Offer {
    fn encode(&self, mut writer: Writer) -> Writer {
        let ends = |range: &Range<usize>| [range.start as u64, range.end as u64];
        let routes = u64::from(self.may_fuse) | u64::from(self.nccl_gpu.is_some()) << 1;
        writer = writer.words([self.process, self.gpu, self.nccl_gpu.unwrap_or(0), routes, self.epoch]);
        for blocks in &self.blocks {
            writer = writer.words([blocks.len() as u64]).words(blocks.iter().flat_map(ends));
        }
        self.exports.iter().fold(writer.words([self.exports.len() as u64]), |writer, export| {
            writer.words([export.id]).words(ends(&export.addresses)).bytes(&export.handle)
        })
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        let [process, gpu, nccl_gpu, routes, epoch] = reader.words()?;
        let blocks = [list(reader, range)?, list(reader, range)?];
        let exports = list(reader, |reader| {
            Some(Export { id: reader.words::<1>()?[0], addresses: range(reader)?, handle: reader.bytes()? })
        })?;
        let (may_fuse, nccl_gpu) = (routes & 1 != 0, (routes & 2 != 0).then_some(nccl_gpu));
        Some(Self { process, gpu, nccl_gpu, may_fuse, epoch, blocks, exports })
    }
}

fn range(reader: &mut Reader) -> Option<Range<usize>> {
    reader.words().filter(|[start, end]| start <= end).map(|[start, end]| start as usize..end as usize)
}

fn list<T>(reader: &mut Reader, item: impl Fn(&mut Reader) -> Option<T>) -> Option<Vec<T>> {
    let [len] = reader.words()?;
    (0..len).map(|_| item(reader)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_survive_the_wire_and_short_ones_are_refused() {
        let exports = vec![Export { id: 7, addresses: 16..64, handle: [9; 64] }];
        let blocks = [vec![16..32, 0..0], vec![32..48, 48..64]];
        let offer = Offer { process: 1, gpu: 2, nccl_gpu: Some(0), may_fuse: true, epoch: 3, blocks, exports };
        let fused = WorkItem::Fused { offers: [offer.clone(), Offer::default()].into(), share: 1, shares: 2 };
        let nccl = WorkItem::Nccl(Box::new(Id([5; 128])));
        for message in
            [Message::Offer(offer), Message::Prepare(fused), Message::Prepare(nccl), Message::FallBack("why".into())]
        {
            let bytes = message.encode(Writer::default()).0;
            assert_eq!(Message::decode(&mut Reader(&bytes)), Some(message));
            assert!((0..bytes.len()).all(|len| Message::decode(&mut Reader(&bytes[..len])).is_none()));
        }
    }
}
