//! Serves a small blocking call with the request of an earlier one.
//!
//! A call with predefined datatypes and without arrays may have other buffers. An alltoallw must be the same throughout.

use std::num::NonZeroUsize;

use allhands_core::{Collective, Error, MAX_KEPT_BYTES, Region, RepeatedCall, Slot, cuda};

use super::arguments::Arguments;
use super::buffer::{callers_region, overlap};
use super::signature::Blocks;
use crate::call::Call;
use crate::communicator::Communicator;
use crate::recent::{KeptBuffers, Key, RecentCall};
use crate::request::Prepared;
use crate::runtime::Runtime;

/// `None` unless the blocking call is like one that is kept.
#[inline(always)]
pub fn run(runtime: &Runtime, communicator: &Communicator, arguments: Arguments) -> Option<Result<(), Error>> {
    let fits = |earlier: &RecentCall| match &earlier.buffers {
        KeptBuffers::Typed(blocks) if arguments.collective().is_uneven() => has_blocks(runtime, arguments, blocks),
        _ => true,
    };
    let key = key(arguments)?;
    // SAFETY: only a blocking collective on the communicator leads here.
    let earlier = unsafe { communicator.recent.get() }.find(|earlier| key.matches(&earlier.key) && fits(earlier))?;
    if let KeptBuffers::Contiguous { lens, addresses } = &mut earlier.buffers
        && let new = buffer_addresses(arguments)
        && (new[0] != addresses[0] || new[1] != addresses[1])
    {
        let [src, dst] = contiguous_buffers(runtime, new, *lens)?;
        earlier.call.set_buffers(src, dst);
        *addresses = new;
    }
    if earlier.return_address.map_or(0, NonZeroUsize::get) != arguments.call.return_address() {
        note_site(runtime, earlier, arguments.call);
    }
    communicator.count_served(earlier.bytes);
    Some(earlier.call.run(|request| runtime.wait(request, communicator)))
}

/// `None` for a call that is never repeated.
#[inline(always)]
fn key(arguments: Arguments) -> Option<Key> {
    let (send, receive, collective) = (arguments.side(Slot::Src), arguments.side(Slot::Dst), arguments.collective());
    let form = std::ptr::from_ref(arguments.form).addr();
    match collective {
        _ if cuda::is_loaded() => None,
        Collective::Barrier => Some(Key::new([form])),
        Collective::Alltoallv if send.blocks == Blocks::Typed && !arguments.asks_for_in_place() => {
            Some(Key::new([form, arguments.buffer(send), arguments.buffer(receive)]))
        }
        _ if collective.is_uneven() => None,
        _ => {
            let variant = (arguments.root().unwrap_or(0) as usize) << 1 | usize::from(arguments.asks_for_in_place());
            let (count, datatype) = (arguments.count(send, 0) as usize, arguments.datatype(send, 0).0);
            Some(match collective {
                Collective::Bcast => Key::new([form, variant, count, datatype]),
                _ if collective.reduces() => Key::new([form, variant, count, datatype, arguments.op().0]),
                _ => Key::new([
                    form,
                    variant,
                    count,
                    datatype,
                    arguments.count(receive, 0) as usize,
                    arguments.datatype(receive, 0).0,
                ]),
            })
        }
    }
}

/// Keeps a blocking call that has ended, unless it has a handle that may be freed and come to mean something else.
#[inline(never)]
pub fn keep(runtime: &Runtime, communicator: &Communicator, arguments: Arguments, prepared: Prepared) {
    let Some(key) = key(arguments) else { return };
    let is_small = (1..=MAX_KEPT_BYTES).contains(&prepared.bytes) || arguments.collective().is_dataless();
    if !is_small || prepared.retained.is_some() {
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
        let addresses = buffer_addresses(arguments);
        prepared.direct_lens.filter(has_predefined_datatypes).map(|lens| KeptBuffers::Contiguous { lens, addresses })
    };
    if let (Some(buffers), Some(call)) = (buffers, RepeatedCall::new(prepared.request)) {
        // SAFETY: only a blocking collective on the communicator leads here.
        let recent = unsafe { communicator.recent.get() };
        recent.add(RecentCall { key, call, buffers, bytes: prepared.bytes, return_address: None });
    }
}

#[inline(never)]
fn note_site(runtime: &Runtime, earlier: &mut RecentCall, call: Call) {
    earlier.call.set_site(runtime.sites.of(call));
    earlier.return_address = NonZeroUsize::new(call.return_address()).filter(|_| runtime.sites.is_direct(call));
}

#[inline(always)]
fn buffer_addresses(arguments: Arguments) -> [usize; 2] {
    match arguments.collective().is_dataless() {
        true => [0; 2],
        false => [arguments.buffer(arguments.side(Slot::Src)), arguments.buffer(arguments.side(Slot::Dst))],
    }
}

/// `None` if they need a closer look.
#[inline(always)]
fn contiguous_buffers(runtime: &Runtime, addresses: [usize; 2], lens: [usize; 2]) -> Option<[Region; 2]> {
    let is_valid = |side: usize| lens[side] == 0 || addresses[side] != 0 && addresses[side] != runtime.mpi.in_place;
    let range = |side: usize| addresses[side]..addresses[side].wrapping_add(lens[side]);
    let region = |side: usize| callers_region(addresses[side], lens[side]);
    (is_valid(0) && is_valid(1) && !overlap(range(0), range(1))).then(|| [region(0), region(1)])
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
