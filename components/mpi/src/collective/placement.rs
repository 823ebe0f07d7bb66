//! Decides how the engine gets at a call's two buffers: where they are, packed as the data moves, or through a copy.
//!
//! Each rank decides for itself, since its peers see the same bytes in any case.

use allhands_core::{Error, Operation, Packing, Region, Request, Slot, Span, Team, cuda, stand_in};

use super::buffer::{Buffer, overlap};
use super::pair::Pair;
use super::staging::{Memory, Role, Staging};
use crate::datatype::HostData;

/// Smaller blocks are cheaper through a copy, which keeps the call on the engine's fast path.
const MIN_PACKED_BLOCK_BYTES: usize = 4 << 10;

/// What the engine needs of the elements.
#[derive(Clone, Copy)]
pub enum Need {
    Nothing,
    /// A user's function cannot read a GPU's memory.
    HostMemory,
    Located(Pair),
}

pub struct Buffers {
    pub src: Buffer,
    pub dst: Buffer,
    pub dst_role: Role,
    pub need: Need,
    /// Whether the input and the output may each lie partly in host memory and partly on a GPU.
    pub may_be_mixed: [bool; 2],
}

impl Buffers {
    /// Comes before [`init`](Self::init), whose operation has these blocks.
    pub fn narrow_those_to_copy(&mut self, src_blocks: &mut [Span], dst_blocks: &mut [Span]) {
        if self.may_be_mixed[0] || self.overlap() {
            self.src.narrow_to(src_blocks);
        }
        if self.may_be_mixed[1] {
            self.dst.narrow_to(dst_blocks);
        }
    }

    /// Completes the operation, and gives it to the engine.
    #[inline(always)]
    pub fn init(self, team: &Team, mut operation: Operation) -> Result<Request, Error> {
        let Some([src, dst]) = self.direct() else { return self.init_with_copies(team, operation) };
        (operation.src, operation.dst, operation.may_be_on_device) = (src, dst, true);
        team.init(&operation)
    }

    /// The input and the output, if the engine can use both where they are.
    #[inline(always)]
    pub fn direct(&self) -> Option<[Region; 2]> {
        match (&self.src, &self.dst, self.need) {
            (Buffer::Direct(src), Buffer::Direct(dst), Need::Nothing)
                if !self.overlap() && self.may_be_mixed == [false; 2] =>
            {
                Some([*src, *dst])
            }
            _ => None,
        }
    }

    /// Blocks of the two may lie between each other, as in a halo exchange. The MPIs also tolerate one buffer twice.
    #[inline]
    fn overlap(&self) -> bool {
        overlap(self.src.addresses(), self.dst.addresses())
    }

    #[inline(never)]
    fn init_with_copies(self, team: &Team, mut operation: Operation) -> Result<Request, Error> {
        let memories = [memory_of(&self.src, self.may_be_mixed[0])?, memory_of(&self.dst, self.may_be_mixed[1])?];
        let is_on_host = memories.iter().all(Memory::is_host);
        let largest_block = operation.src_blocks.iter().chain(operation.dst_blocks).map(|block| block.len).max();
        let may_pack = is_on_host
            && !operation.collective.reduces()
            && largest_block.unwrap_or(operation.bytes) >= MIN_PACKED_BLOCK_BYTES;
        let pair = if let Need::Located(pair) = self.need { Some(pair) } else { None };

        let overlap = self.overlap();
        let input = (Slot::Src, self.src, Role { is_read: true, is_written: false }, &mut operation.src);
        let output = (Slot::Dst, self.dst, self.dst_role, &mut operation.dst);
        let mut staging = Staging::default();
        let mut packings: [Option<Box<dyn Packing>>; 2] = [None, None];
        for ((slot, buffer, role, region), memory) in [input, output].into_iter().zip(memories) {
            let needs_copy = pair.is_some()
                || overlap && slot == Slot::Src
                || matches!(self.need, Need::HostMemory) && !memory.is_host()
                || matches!(memory, Memory::Mixed);
            *region = match buffer {
                Buffer::Direct(region) if !needs_copy => {
                    operation.may_be_on_device |= !memory.is_host();
                    region
                }
                // SAFETY: it is the caller's host memory, the call does not reduce, and the packing is set below.
                Buffer::Scattered(layout) if !needs_copy && may_pack => unsafe {
                    let region = stand_in(slot, layout.size());
                    packings[slot as usize] = Some(Box::new(HostData::new(*layout)));
                    region
                },
                _ => staging.add(buffer.into_layout(), memory, pair, role)?,
            };
        }
        let request = team.init(&operation)?;
        if !staging.is_empty() {
            request.set_hooks(Box::new(staging));
        }
        if packings.iter().any(Option::is_some) {
            request.set_packings(packings);
        }
        Ok(request)
    }
}

fn memory_of(buffer: &Buffer, may_be_mixed: bool) -> Result<Memory, Error> {
    match may_be_mixed {
        true => Ok(Memory::Mixed),
        false if buffer.len() > 0 && cuda::is_loaded() => Memory::at(buffer.addresses().start),
        false => Ok(Memory::Host),
    }
}
