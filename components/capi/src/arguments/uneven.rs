//! Reads the v-forms, whose blocks are given by arrays of counts and displacements.

use std::ffi::{c_int, c_void};

use allhands_core::Collective::*;
use allhands_core::{Aliasing, Error, Extent, Operation, Region, Slot, Span};

use super::{Arguments, merge_equal_buffers, note_memory, region, too_large};
use crate::abi::InfoV;
use crate::datatype::{Resolved, resolve};
use crate::masks::CollFlags;
use crate::packing::Role;

impl Arguments {
    /// Reads the buffers of a v-form. The arrays are copied, since callers change or free them once init has returned.
    pub fn read_uneven<'a>(
        &mut self,
        operation: &mut Operation<'a>,
        lists: &'a mut [Vec<Span>; 2],
    ) -> Result<(), Error> {
        let collective = operation.collective;
        let buffers = collective.buffers(operation.root == self.me, self.flags.contains(CollFlags::IN_PLACE));
        operation.aliasing = if buffers.is_in_place { Aliasing::InPlace } else { Aliasing::Separate };
        let [src_list, dst_list] = lists;
        src_list.clear();
        dst_list.clear();
        match collective {
            ReduceScatter => return self.read_with_remainder(operation, src_list),
            ReduceScatterv => return self.read_reduce_scatterv(operation, src_list),
            _ => {}
        }
        match buffers.dst {
            Extent::Absent => {}
            Extent::One => operation.dst = self.vector(operation, Slot::Dst, Role::Output)?,
            Extent::PerRank => operation.dst = self.blocks(operation, Slot::Dst, dst_list)?,
        }
        match buffers.src {
            Extent::Absent => {}
            Extent::One => operation.src = self.vector(operation, Slot::Src, Role::Input)?,
            Extent::PerRank => operation.src = self.blocks(operation, Slot::Src, src_list)?,
        }
        operation.bytes = match (buffers.input, buffers.output) {
            (Extent::One, _) if buffers.is_in_place => dst_list[self.me].len,
            (Extent::One, _) => operation.src.len(),
            (_, Extent::One) if buffers.is_in_place => src_list[self.me].len,
            (_, Extent::One) => operation.dst.len(),
            _ => 0,
        };
        let is_same = |(src, dst): (&Span, &Span)| (src.offset, src.len) == (dst.offset, dst.len);
        if collective == Alltoallv && operation.src == operation.dst && src_list.iter().zip(&*dst_list).all(is_same) {
            operation.aliasing = Aliasing::InPlace;
        }
        operation.src_blocks = src_list;
        operation.dst_blocks = dst_list;
        Ok(())
    }

    /// An in-place reduce-scatter that [leaves a remainder](Self::leaves_remainder) runs as the v-form. As in UCC, the
    /// first ranks get one element more.
    fn read_with_remainder<'a>(&mut self, operation: &mut Operation<'a>, list: &'a mut Vec<Span>) -> Result<(), Error> {
        operation.dst = self.vector(operation, Slot::Dst, Role::Both)?;
        let size = operation.element.size();
        let count = operation.dst.len() / size;
        let start = |rank: usize| (rank * (count / self.ranks) + rank.min(count % self.ranks)) * size;
        list.extend((0..self.ranks).map(|rank| Span::new(Slot::Dst, start(rank), start(rank + 1) - start(rank))));
        operation.collective = ReduceScatterv;
        operation.bytes = list[self.me].len;
        operation.src_blocks = list;
        Ok(())
    }

    /// Its blocks lie back to back, and its displacements are never read.
    fn read_reduce_scatterv<'a>(
        &mut self,
        operation: &mut Operation<'a>,
        list: &'a mut Vec<Span>,
    ) -> Result<(), Error> {
        let dst = self.side(Slot::Dst);
        let in_place = self.flags.contains(CollFlags::IN_PLACE);
        // SAFETY: the output of this collective is described by counts.
        let InfoV { buffer, counts, datatype, mem_type, .. } = unsafe { (*dst).info_v };
        let size = contiguous(operation, datatype, mem_type)?;
        let mut total = 0usize;
        if !in_place {
            operation.src = self.vector(operation, Slot::Src, Role::Input)?;
        }
        for rank in 0..self.ranks {
            let len = self.block_bytes(counts, rank, size)?;
            list.push(Span::new(Slot::Src, total, len));
            total = total.checked_add(len).ok_or_else(too_large)?;
        }
        operation.bytes = list[self.me].len;
        operation.dst = region(buffer, if in_place { total } else { operation.bytes })?;
        merge_equal_buffers(operation);
        if operation.aliasing != Aliasing::Separate {
            for block in list.iter_mut() {
                block.slot = Slot::Dst;
            }
        }
        operation.src_blocks = list;
        Ok(())
    }

    /// One block for each rank. Displacements may be negative, or be addresses with a NULL buffer.
    fn blocks(&self, operation: &mut Operation, slot: Slot, list: &mut Vec<Span>) -> Result<Region, Error> {
        // SAFETY: the caller reads a side only where the call gives it a meaning.
        let info = unsafe { (*self.side(slot)).info_v };
        let size = contiguous(operation, info.datatype, info.mem_type)?;
        let mut first = usize::MAX;
        let mut end = 0;
        for rank in 0..self.ranks {
            let len = self.block_bytes(info.counts, rank, size)?;
            let displacement =
                if len == 0 { 0 } else { self.entry(info.displacements, rank, CollFlags::DISPLACEMENTS_64BIT)? };
            let address = (displacement as isize)
                .checked_mul(size as isize)
                .and_then(|bytes| (info.buffer as usize).checked_add_signed(bytes))
                .filter(|address| address.checked_add(len).is_some())
                .ok_or_else(too_large)?;
            list.push(Span::new(slot, address, len));
            if len > 0 {
                first = first.min(address);
                end = end.max(address + len);
            }
        }
        let first = first.min(end);
        for block in list.iter_mut() {
            block.offset = if block.len > 0 { block.offset - first } else { 0 };
        }
        region(std::ptr::with_exposed_provenance_mut(first), end - first)
    }

    fn block_bytes(&self, counts: *const c_void, rank: usize, size: usize) -> Result<usize, Error> {
        let count = self.entry(counts, rank, CollFlags::COUNT_64BIT)?;
        let count =
            usize::try_from(count).map_err(|_| Error::invalid(format!("the count for rank {rank} is {count}")))?;
        count.checked_mul(size).ok_or_else(too_large)
    }

    fn entry(&self, array: *const c_void, rank: usize, wide_flag: CollFlags) -> Result<i64, Error> {
        if array.is_null() {
            return Err(Error::invalid("an array of counts or displacements is NULL"));
        }
        // SAFETY: the array has an entry for each rank, as wide as the flag says.
        Ok(unsafe {
            if self.flags.contains(wide_flag) {
                array.cast::<i64>().add(rank).read_unaligned()
            } else {
                array.cast::<i32>().add(rank).read_unaligned().into()
            }
        })
    }
}

/// Takes note of a side's datatype, and gives its size.
fn contiguous(operation: &mut Operation, datatype: u64, memory: c_int) -> Result<usize, Error> {
    note_memory(operation, memory)?;
    // SAFETY: the datatype comes from a side that has a meaning.
    let Resolved::Contiguous(element) = (unsafe { resolve(datatype) })? else {
        return Err(Error::unsupported("a datatype with gaps cannot have a count for each rank"));
    };
    operation.element = element;
    Ok(element.size())
}
