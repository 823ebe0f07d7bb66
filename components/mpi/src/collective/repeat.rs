//! Serves a small blocking call with the request of an earlier one.
//!
//! A call with predefined datatypes and without arrays may have other buffers. An alltoallw must be the same throughout.

use allhands_core::{CallSite, Collective, Region, Repetition, Slot, cuda};

use super::arguments::Arguments;
use super::buffer::{callers_region, overlap};
use super::signature::Blocks;
use crate::mpi::abi;
use crate::recent::{Calls, KeptBuffers, Key, RecentCall};
use crate::request::Prepared;
use crate::runtime::Runtime;

/// A kept request holds its scratch, and a larger call gains little.
const MAX_BYTES: usize = 16 << 10;

/// `None` for a call that is never repeated.
#[inline(always)]
pub fn key(arguments: Arguments) -> Option<Key> {
    let (send, receive, collective) = (arguments.side(Slot::Src), arguments.side(Slot::Dst), arguments.collective());
    let form = std::ptr::from_ref(arguments.form).addr();
    match collective {
        _ if cuda::is_loaded() => None,
        Collective::Barrier => Some([0, form, 0, 0, 0, 0, 0]),
        Collective::Alltoallv if send.blocks == Blocks::Typed && !arguments.asks_for_in_place() => {
            Some([arguments.buffer(send), form, arguments.buffer(receive), 0, 0, 0, 0])
        }
        _ if collective.is_uneven() => None,
        _ => Some([
            (arguments.root().unwrap_or(0) as usize) << 1 | usize::from(arguments.asks_for_in_place()),
            form,
            arguments.count(send, 0) as usize,
            arguments.count(receive, 0) as usize,
            arguments.datatype(send, 0).0,
            arguments.datatype(receive, 0).0,
            if collective.reduces() { arguments.op().0 } else { 0 },
        ]),
    }
}

/// For a call with the earlier one's key. `None` if its buffers do not fit, or need a closer look.
#[inline(always)]
pub fn repetition(
    runtime: &Runtime,
    earlier: &RecentCall,
    arguments: Arguments,
    site: Option<CallSite>,
) -> Option<Repetition> {
    let buffers = match &earlier.buffers {
        KeptBuffers::Contiguous(lens) => Some(contiguous_buffers(arguments, *lens)?),
        KeptBuffers::Typed(blocks) if has_blocks(runtime, arguments, blocks) => None,
        KeptBuffers::Typed(_) => return None,
    };
    Some(Repetition { buffers, site })
}

/// Keeps a call that has ended, unless it has a handle that may be freed and come to mean something else.
#[inline(never)]
pub fn keep(runtime: &Runtime, recent: &mut Calls, key: Key, arguments: Arguments, prepared: Prepared) {
    let is_small = (1..=MAX_BYTES).contains(&prepared.bytes) || arguments.collective().is_dataless();
    if !is_small || prepared.retained.is_some() || !prepared.request.is_repeatable() {
        return;
    }
    let has_predefined_datatypes = |lens: &[usize; 2]| {
        [Slot::Src, Slot::Dst].into_iter().filter(|slot| lens[*slot as usize] > 0).all(|slot| {
            runtime
                .datatypes
                .get(arguments.datatype(arguments.side(slot), 0))
                .is_ok_and(|datatype| datatype.class.is_some())
        })
    };
    let buffers = if arguments.collective().is_uneven() {
        let blocks = |ranks| typed_blocks(runtime, arguments, ranks).collect::<Option<_>>();
        arguments.mpi.size(arguments.communicator()).ok().and_then(blocks).map(KeptBuffers::Typed)
    } else {
        prepared.direct_lens.filter(has_predefined_datatypes).map(KeptBuffers::Contiguous)
    };
    if let Some(buffers) = buffers {
        recent.keep(RecentCall { key, request: prepared.request, buffers, bytes: prepared.bytes });
    }
}

#[inline(always)]
fn contiguous_buffers(arguments: Arguments, lens: [usize; 2]) -> Option<[Region; 2]> {
    let region = |slot: Slot| match (arguments.buffer(arguments.side(slot)), lens[slot as usize]) {
        (_, 0) => Some(Region::default()),
        (address, _) if address == 0 || address == arguments.mpi.address(abi::IN_PLACE) => None,
        (address, len) => Some(callers_region(address, len)),
    };
    let regions = [region(Slot::Src)?, region(Slot::Dst)?];
    let [input, output] = regions.map(|region| region.address()..region.address().wrapping_add(region.len()));
    (!overlap(input, output)).then_some(regions)
}

#[inline(never)]
fn has_blocks(runtime: &Runtime, arguments: Arguments, blocks: &[[usize; 3]]) -> bool {
    typed_blocks(runtime, arguments, blocks.len() / 2).eq(blocks.iter().copied().map(Some))
}

/// Those of the input, and then those of the output. `None` stands for a bad argument.
fn typed_blocks(runtime: &Runtime, arguments: Arguments, ranks: usize) -> impl Iterator<Item = Option<[usize; 3]>> {
    let describe = move |side, block| match (!arguments.lacks_array(side)).then(|| arguments.count(side, block))? {
        0 => Some([0; 3]),
        count => {
            let datatype = runtime.datatypes.get(arguments.datatype(side, block)).ok()?;
            Some([count as usize, arguments.displacement(side, block) as usize, datatype.serial])
        }
    };
    [Slot::Src, Slot::Dst]
        .into_iter()
        .flat_map(move |slot| (0..ranks).map(move |block| describe(arguments.side(slot), block)))
}
