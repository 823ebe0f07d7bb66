//! Finds the memory that one side of a call describes.

use std::ops::Range;

use allhands_core::{Region, Slot, Span};

use super::arguments::Arguments;
use super::signature::{Blocks, Side};
use crate::datatype::{Datatype, Datatypes, Layout};
use crate::failure::Failure;
use crate::mpi::abi;

pub enum Buffer {
    /// The engine can use it where it is.
    Direct(Region),
    /// The engine sees its data back to back.
    Scattered(Box<Layout>),
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self::Direct(Region::default())
    }
}

impl Buffer {
    /// The bytes that the engine sees.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Direct(region) => region.len(),
            Self::Scattered(layout) => layout.size(),
        }
    }

    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        match self {
            Self::Direct(region) => region.address()..region.address() + region.len(),
            Self::Scattered(layout) => layout.bounds().start as usize..layout.bounds().end as usize,
        }
    }

    pub fn into_layout(self) -> Layout {
        match self {
            Self::Direct(region) => Layout::contiguous(region.len()).shifted(region.address() as isize),
            Self::Scattered(layout) => *layout,
        }
    }

    /// Leaves out what lies between these blocks, which may be far more than they are, or no memory at all.
    pub fn narrow_to(&mut self, blocks: &mut [Span]) {
        let (Self::Direct(region), Some(first)) = (&*self, blocks.first()) else { return };
        let layout_of =
            |block: &Span| Layout::contiguous(block.len).shifted((region.address() + block.offset) as isize);
        let spans = back_to_back(first.slot, blocks.iter().map(|block| block.len));
        *self = Self::Scattered(Box::new(Layout::listed(blocks.iter().map(layout_of))));
        blocks.copy_from_slice(&spans);
    }

    #[inline]
    fn direct(address: usize, len: usize) -> Result<Self, Failure> {
        if address == 0 && len > 0 {
            return Err(Failure::new(abi::ERR_BUFFER, "a buffer that is not empty is NULL"));
        }
        Ok(Self::Direct(callers_region(address, len)))
    }

    #[inline]
    fn of_elements(origin: usize, count: usize, datatype: &Datatype) -> Result<Self, Failure> {
        let reach = count.checked_mul(datatype.size().max(datatype.extent.unsigned_abs()));
        if reach.is_none_or(|bytes| bytes > isize::MAX as usize) {
            return Err(too_large());
        }
        match datatype.start.or(datatype.layout.start().filter(|_| count == 1)) {
            Some(start) => Self::direct(origin.wrapping_add_signed(start), count * datatype.size()),
            None => Ok(Self::with_gaps(origin, count, datatype)),
        }
    }

    #[inline(never)]
    fn with_gaps(origin: usize, count: usize, datatype: &Datatype) -> Self {
        Self::Scattered(Box::new(datatype.layout.repeated(count, datatype.extent).shifted(origin as isize)))
    }
}

/// Reads one side.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    arguments: Arguments,
    datatypes: &'a Datatypes,
    slot: Slot,
    side: Side,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(arguments: Arguments, datatypes: &'a Datatypes, slot: Slot) -> Self {
        Self { arguments, datatypes, slot, side: arguments.side(slot) }
    }

    #[inline]
    pub fn count(self, block: usize) -> Result<usize, Failure> {
        if self.arguments.lacks_array(self.side) {
            return Err(Failure::new(abi::ERR_ARG, "an array of counts, displacements or datatypes is NULL"));
        }
        let count = self.arguments.count(self.side, block);
        count.try_into().map_err(|_| Failure::new(abi::ERR_COUNT, format!("a count is {count}")))
    }

    /// Whether its data has absolute addresses, from `MPI_BOTTOM`.
    pub fn is_absolute(self) -> bool {
        self.arguments.buffer(self.side) == 0
    }

    /// So many elements from the start of the buffer.
    #[inline]
    pub fn elements(self, count: usize) -> Result<Buffer, Failure> {
        if count == 0 {
            return Ok(Buffer::default());
        }
        Buffer::of_elements(self.origin()?, count, self.datatypes.get(self.arguments.datatype(self.side, 0))?)
    }

    /// So many blocks of one size.
    #[inline]
    pub fn equal_blocks(self, blocks: usize) -> Result<Buffer, Failure> {
        if blocks == 0 {
            return Ok(Buffer::default());
        }
        self.elements(self.count(0)?.checked_mul(blocks).ok_or_else(too_large)?)
    }

    /// The blocks with these numbers, and where the engine sees each.
    pub fn listed_blocks(self, numbers: impl Iterator<Item = usize>) -> Result<(Buffer, Vec<Span>), Failure> {
        let blocks = numbers.map(|number| self.block(number)).collect::<Result<Vec<_>, _>>()?;
        if blocks.iter().any(|block| matches!(block, Buffer::Scattered(_))) {
            let spans = back_to_back(self.slot, blocks.iter().map(Buffer::len));
            return Ok((
                Buffer::Scattered(Box::new(Layout::listed(blocks.into_iter().map(Buffer::into_layout)))),
                spans,
            ));
        }
        let filled = blocks.iter().map(Buffer::addresses).filter(|addresses| !addresses.is_empty());
        let all = filled.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default();
        let offset = |block: &Buffer| if block.len() == 0 { 0 } else { block.addresses().start - all.start };
        let spans = blocks.iter().map(|block| Span::new(self.slot, offset(block), block.len())).collect();
        Ok((Buffer::direct(all.start, all.len())?, spans))
    }

    /// An empty one may have any datatype, even none.
    fn block(self, number: usize) -> Result<Buffer, Failure> {
        let Self { arguments, side, .. } = self;
        let count = self.count(number)?;
        if count == 0 {
            return Ok(Buffer::default());
        }
        let datatype = self.datatypes.get(arguments.datatype(side, number))?;
        let (steps, step) = match side.blocks {
            Blocks::Equal => ((count as i64).saturating_mul(number as i64), datatype.extent),
            Blocks::Displaced => (arguments.displacement(side, number), datatype.extent),
            Blocks::Typed => (arguments.displacement(side, number), 1),
            Blocks::Shared => (0, 0),
            Blocks::Counted => unreachable!("a reduce-scatter's input is read as a whole"),
        };
        let offset = (steps as isize).checked_mul(step).ok_or_else(too_large)?;
        Buffer::of_elements(self.origin()?.wrapping_add_signed(offset), count, datatype)
    }

    #[inline]
    fn origin(self) -> Result<usize, Failure> {
        match self.arguments.buffer(self.side) {
            origin if origin != self.arguments.mpi.in_place => Ok(origin),
            _ => Err(Failure::new(abi::ERR_BUFFER, "MPI_IN_PLACE is not allowed for this buffer on this rank")),
        }
    }
}

/// A buffer of the caller's.
#[inline]
pub fn callers_region(address: usize, len: usize) -> Region {
    // SAFETY: the standard has the caller keep its buffers valid and untouched while a call runs.
    unsafe { Region::new(std::ptr::with_exposed_provenance(address), len) }
}

#[inline]
pub fn overlap(first: Range<usize>, second: Range<usize>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

pub fn back_to_back(slot: Slot, lens: impl Iterator<Item = usize>) -> Vec<Span> {
    lens.scan(0, |offset, len| Some(Span::new(slot, std::mem::replace(offset, *offset + len), len))).collect()
}

#[cold]
pub fn too_large() -> Failure {
    Failure::new(abi::ERR_COUNT, "a count or displacement reaches past the end of memory")
}
