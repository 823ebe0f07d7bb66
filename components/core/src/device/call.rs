//! What stays the same over all posts of a request: its blocks, and the fast routes of a plain post.

use std::ops::Range;
use std::sync::OnceLock;

use allhands_cuda::{Allocation, Error};
use allhands_schedule::{Region, Span};
use allhands_settings::Memory;

use super::ability::Ability;
use super::blocks::Blocks;
use super::image::extents_of;
use super::plain_routes::FastRoutes;
use crate::job::Job;
use crate::operation::Operation;
use crate::plan::Prepared;

#[derive(Default)]
pub(crate) struct DeviceCall {
    /// The addresses from the start of the input and of the output to the last byte that the call uses.
    extents: [Range<usize>; 2],
    /// Most posts on streams do without.
    blocks: OnceLock<Blocks>,
    /// Where the input and the output begin, if on a GPU.
    pub starts: [Option<Allocation>; 2],
    pub(super) routes: FastRoutes,
}

impl DeviceCall {
    /// `None` if the buffers are the host's.
    pub fn new(job: &Job, prepared: &Prepared, operation: &Operation, channel: u64) -> Result<Option<Self>, Error> {
        let extents = extents_of(prepared);
        let Some(call) = Self::at([(operation.src, extents[0]), (operation.dst, extents[1])])? else { return Ok(None) };
        let memory = memory_of(call.starts[0].or(call.starts[1]));
        Ok(Some(Self { routes: FastRoutes::of(job, prepared, Ability::of(prepared, channel, memory)), ..call }))
    }

    /// The same for the buffers of a send and a receive.
    pub fn of_messages(regions: [Region; 2]) -> Result<Option<Self>, Error> {
        Self::at(regions.map(|region| (region, region.len())))
    }

    fn at(buffers: [(Region, usize); 2]) -> Result<Option<Self>, Error> {
        let extents = buffers.map(|(region, len)| region.address()..region.address() + len);
        let mut starts = [None; 2];
        for (start, extent) in starts.iter_mut().zip(&extents).filter(|(_, extent)| !extent.is_empty()) {
            *start = Allocation::at(extent.start)?;
        }
        Ok(starts.iter().any(Option::is_some).then(|| Self { extents, starts, ..Self::default() }))
    }

    /// `prepared` is the request's, or `None` for a send or a receive. A call on host buffers has no blocks.
    pub(super) fn blocks(&self, prepared: Option<&Prepared>) -> &Blocks {
        self.blocks.get_or_init(|| match prepared {
            _ if self.starts == [None; 2] => Blocks::default(),
            None => Blocks { inputs: self.extents[..1].to_vec(), outputs: self.extents[1..].to_vec() },
            Some(prepared) => {
                let addresses = |span: Span| match span.len {
                    0 => 0..0,
                    _ => {
                        self.extents[span.slot as usize].start + span.offset
                            ..self.extents[span.slot as usize].start + span.end()
                    }
                };
                let spans = prepared.call.blocks(prepared.layout.me, prepared.layout.members().len());
                let [inputs, outputs] = spans.map(|spans| spans.into_iter().map(addresses).collect());
                Blocks { inputs, outputs }
            }
        })
    }

    /// Whether each buffer on a GPU lies within one allocation, and both are on the same GPU.
    pub fn is_within_its_allocations(&self) -> bool {
        let mut buffers = self.starts.iter().zip(&self.extents);
        let is_on_one_gpu = self.starts[0].zip(self.starts[1]).is_none_or(|(src, dst)| src.device == dst.device);
        is_on_one_gpu
            && buffers.all(|(start, extent)| start.is_none_or(|start| start.holds(extent.start, extent.len())))
    }
}

pub(super) fn memory_of(allocation: Option<Allocation>) -> Memory {
    allocation.map_or(Memory::Host, |found| if found.is_managed { Memory::CudaManaged } else { Memory::Cuda })
}
