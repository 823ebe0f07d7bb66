//! Calls that go to the MPI: what the summary counts for them, and the older function for one that the MPI lacks.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

use allhands_core::{Collective, Slot};

use super::arguments::{Arguments, Form, Mode};
use super::signature::{Blocks, Side};
use crate::call::Call;
use crate::failure::Failure;
use crate::mpi::{Code, Function, MAX_PARAMETERS, Mpi, Word, abi};

/// By the name of the function that the MPI lacks.
static OLDER_FORMS: Mutex<BTreeMap<&str, Option<Function>>> = Mutex::new(BTreeMap::new());
/// The narrowed arrays of the latest request with each handle. The MPI may read them until it has ended.
static ARRAYS: Mutex<BTreeMap<usize, Vec<Vec<c_int>>>> = Mutex::new(BTreeMap::new());

/// Each side with the number of its blocks on this rank, on any kind of communicator.
fn sides(arguments: Arguments) -> Result<[(Side, usize); 2], Code> {
    let (mpi, collective, communicator) = (arguments.mpi, arguments.collective(), arguments.communicator());
    let local_size = mpi.size(communicator)?;
    let remote_size = mpi.remote_size(communicator)?;
    let root = arguments.root();
    let is_root =
        root == Some(if remote_size.is_some() { mpi.number(abi::ROOT) } else { mpi.rank(communicator)? as c_int });
    let buffers = collective.buffers(is_root, arguments.asks_for_in_place());
    let peers = remote_size.filter(|_| !collective.reduces()).unwrap_or(local_size);
    let [sent, received] = [buffers.src, buffers.dst].map(|extent| extent.blocks(peers));
    let [sent, received] = match collective {
        Collective::NeighborAlltoallv => {
            let neighbors = mpi.neighbors(communicator)?.unwrap_or_default();
            [neighbors.targets.len(), neighbors.sources.len()]
        }
        _ if root == Some(mpi.number(abi::PROC_NULL)) => [0, 0],
        // The root of an intercommunicator has no block of its own.
        Collective::Scatter | Collective::Scatterv if is_root && remote_size.is_some() => [sent, 0],
        _ if is_root && remote_size.is_some() => [0, received],
        // Its counts are of the whole input.
        Collective::ReduceScatterv => [local_size, 0],
        _ => [sent, received],
    };
    Ok([(Slot::Src, sent), (Slot::Dst, received)].map(|(slot, blocks)| {
        let side = arguments.side(slot);
        (side, if arguments.lacks_array(side) { 0 } else { blocks })
    }))
}

/// The data in the larger of this rank's two buffers.
pub fn bytes(arguments: Arguments) -> Result<u64, Code> {
    let mut largest = 0;
    for (side, blocks) in sides(arguments)? {
        let mut bytes = 0u64;
        for block in 0..blocks {
            let (count, datatype) = (arguments.count(side, block), arguments.datatype(side, block));
            if count > 0 && datatype != arguments.mpi.datatype_null {
                bytes =
                    bytes.saturating_add((count as u64).saturating_mul(arguments.mpi.datatype_size(datatype)? as u64));
            }
        }
        largest = largest.max(bytes);
    }
    Ok(largest)
}

/// Uses the form with `int` counts, and for a persistent call Open MPI 4's name for it.
pub fn run_older_form(call: Call, form: &'static Form) -> Option<c_int> {
    let mpi = Mpi::get().ok()?;
    let function = older_form(call.entry.name)?;
    let arguments = Arguments { mpi, call, form };
    let mut words = call.words();
    let arrays = match if form.has_large_counts { narrow(arguments, &mut words) } else { Ok(Vec::new()) } {
        Ok(arrays) => arrays,
        Err(failure) => return Some(failure.raise(mpi, call.entry.name, arguments.communicator())),
    };
    // SAFETY: these are the caller's arguments, in the types of this form.
    let code = unsafe { function.call(words) };
    if form.mode != Mode::Blocking
        && code == abi::SUCCESS
        && let Some(request) = arguments.request()
    {
        ARRAYS.lock().unwrap_or_else(PoisonError::into_inner).insert(request.get(0).0, arrays);
    }
    Some(code)
}

fn older_form(name: &'static str) -> Option<Function> {
    *OLDER_FORMS.lock().unwrap_or_else(PoisonError::into_inner).entry(name).or_insert_with(|| {
        let stem = name.split_once('_')?.1.trim_end_matches("_c");
        ["PMPI", "PMPIX"].into_iter().find_map(|prefix| Function::find(&format!("{prefix}_{stem}")))
    })
}

/// Gives the arrays that `words` then points at. A count that fits is the same word in both forms.
fn narrow(arguments: Arguments, words: &mut [usize; MAX_PARAMETERS]) -> Result<Vec<Vec<c_int>>, Failure> {
    let to_int = |number: i64| {
        c_int::try_from(number).map_err(|_| Failure::new(abi::ERR_COUNT, format!("{number} is too large for this MPI")))
    };
    let mut arrays = Vec::new();
    for (side, blocks) in sides(arguments)?.into_iter().filter(|(_, blocks)| *blocks > 0) {
        let mut replace = |parameter: usize, entry: fn(Arguments, Side, usize) -> i64| {
            let array =
                (0..blocks).map(|block| to_int(entry(arguments, side, block))).collect::<Result<Vec<_>, _>>()?;
            words[parameter] = array.as_ptr().word();
            arrays.push(array);
            Ok::<(), Failure>(())
        };
        match side.blocks {
            Blocks::Equal | Blocks::Shared => drop(to_int(arguments.count(side, 0))?),
            Blocks::Counted | Blocks::Displaced | Blocks::Typed => replace(side.count, Arguments::count)?,
        }
        if side.blocks.has_displacements() && !arguments.form.always_has_large_displacements() {
            replace(side.count + 1, Arguments::displacement)?;
        }
    }
    Ok(arrays)
}
