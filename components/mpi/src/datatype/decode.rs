//! Works out a datatype's [`Layout`] from the arguments that made it.

use std::ffi::c_int;

use super::Layout;
use crate::failure::Failure;
use crate::mpi::abi;
use crate::mpi::{Contents, Handle, Mpi};

/// A datatype that another is made of.
struct Part {
    layout: Layout,
    extent: isize,
}

impl Part {
    fn block(&self, count: isize) -> Layout {
        self.layout.repeated(count as usize, self.extent)
    }
}

pub fn layout_of(mpi: &'static Mpi, datatype: Handle) -> Result<Layout, Failure> {
    use abi::*;
    let envelope = mpi.envelope(datatype)?;
    let is = |combiner: Number| envelope.combiner == mpi.number(combiner);
    if is(COMBINER_VALUE_INDEX) {
        return pair(mpi, datatype, mpi.datatype_size(mpi.contents(datatype, envelope)?.datatypes[1])?);
    } else if !mpi.is_derived(envelope) {
        // Only a pair with an `int` has a gap. Any other comes out whole.
        return pair(mpi, datatype, size_of::<c_int>());
    }
    let contents = &mut mpi.contents(datatype, envelope)?;
    let part_of = |part: &Handle| Ok(Part { layout: layout_of(mpi, *part)?, extent: mpi.extent(*part)? });
    let parts = contents.datatypes.iter().map(part_of).collect::<Result<Vec<_>, Failure>>()?;
    let Some(part) = parts.first() else { return Ok(Layout::default()) };
    let is_in_bytes =
        [COMBINER_HVECTOR, COMBINER_HINDEXED, COMBINER_HINDEXED_BLOCK, COMBINER_STRUCT].into_iter().any(is);
    let displacement =
        |contents: &mut Contents| if is_in_bytes { contents.address() } else { contents.count() * part.extent };

    if is(COMBINER_DUP) || is(COMBINER_RESIZED) {
        Ok(part.layout.clone())
    } else if is(COMBINER_CONTIGUOUS) {
        Ok(part.block(contents.count()))
    } else if is(COMBINER_VECTOR) || is(COMBINER_HVECTOR) {
        let count = contents.count() as usize;
        Ok(part.block(contents.count()).repeated(count, displacement(contents)))
    } else if is(COMBINER_INDEXED_BLOCK) || is(COMBINER_HINDEXED_BLOCK) {
        let count = contents.count();
        let block = part.block(contents.count());
        Ok(Layout::listed((0..count).map(|_| block.clone().shifted(displacement(contents)))))
    } else if is(COMBINER_INDEXED) || is(COMBINER_HINDEXED) || is(COMBINER_STRUCT) {
        let count = contents.count() as usize;
        let blocks = contents.several(count, Contents::count).into_iter().zip(parts.iter().cycle());
        Ok(Layout::listed(blocks.map(|(len, part)| part.block(len).shifted(displacement(contents)))))
    } else if is(COMBINER_SUBARRAY) {
        Ok(subarray(mpi, part, contents))
    } else if is(COMBINER_DARRAY) {
        Ok(distributed_array(mpi, part, contents))
    } else {
        Err(Failure::new(ERR_TYPE, format!("a datatype has the unknown combiner {}", envelope.combiner)))
    }
}

/// A value, and at the end an index.
fn pair(mpi: &Mpi, datatype: Handle, index_bytes: usize) -> Result<Layout, Failure> {
    let size = mpi.datatype_size(datatype)?;
    if size <= index_bytes {
        return Ok(Layout::contiguous(size));
    }
    let index = Layout::contiguous(index_bytes).shifted((mpi.true_extent(datatype)? - index_bytes) as isize);
    Ok(Layout::listed([Layout::contiguous(size - index_bytes), index]))
}

fn subarray(mpi: &Mpi, element: &Part, contents: &mut Contents) -> Layout {
    let dimensions = contents.integer() as usize;
    let [sizes, lens, starts] = [(); 3].map(|()| contents.several(dimensions, Contents::count));
    let is_c_order = contents.integer() == mpi.number(abi::ORDER_C);
    array(element, &sizes, is_c_order, |dimension, slice| {
        slice.block(lens[dimension]).shifted(starts[dimension] * slice.extent)
    })
}

/// Each distribution deals out blocks of some length in turn, to a grid of processes in C order.
fn distributed_array(mpi: &Mpi, element: &Part, contents: &mut Contents) -> Layout {
    let [_size, rank, dimensions] = [(); 3].map(|()| contents.integer());
    let sizes = contents.several(dimensions as usize, Contents::count);
    let [kinds, arguments, grid] = [(); 3].map(|()| contents.several(dimensions as usize, Contents::integer));
    let is_c_order = contents.integer() == mpi.number(abi::ORDER_C);
    array(element, &sizes, is_c_order, |dimension, slice| {
        let (size, processes) = (sizes[dimension], grid[dimension] as isize);
        let len = match kinds[dimension] {
            kind if kind == mpi.number(abi::DISTRIBUTE_NONE) => return slice.block(size),
            _ if arguments[dimension] != mpi.number(abi::DISTRIBUTE_DFLT_DARG) => arguments[dimension] as isize,
            kind if kind == mpi.number(abi::DISTRIBUTE_BLOCK) => ((size + processes - 1) / processes).max(1),
            _ => 1,
        };
        let coordinate = (rank / grid[dimension + 1..].iter().product::<c_int>()) as isize % processes;
        let (first, period) = (coordinate * len, processes * len);
        let whole_blocks = (size - first + period - len).max(0) / period;
        let rest = first + whole_blocks * period;
        Layout::listed([
            slice.block(len).repeated(whole_blocks as usize, period * slice.extent).shifted(first * slice.extent),
            slice.block((size - rest).max(0)).shifted(rest * slice.extent),
        ])
    })
}

/// `select` gets a dimension and what is taken at each of its indices, and gives what is taken along it.
fn array(element: &Part, sizes: &[isize], is_c_order: bool, select: impl Fn(usize, &Part) -> Layout) -> Layout {
    let mut slice = Part { layout: element.layout.clone(), extent: element.extent };
    for step in 0..sizes.len() {
        let dimension = if is_c_order { sizes.len() - 1 - step } else { step };
        slice = Part { layout: select(dimension, &slice), extent: slice.extent * sizes[dimension] };
    }
    slice.layout
}
