//! Follows the calls that make and free communicators, so that each has a key before its first collective.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::Call;
use crate::communicator::{Communicator, mix};
use crate::loader::Object;
use crate::mpi::{Code, Handle, Handles, abi, check, code_of, pmpi};
use crate::reentry::Inside;
use crate::runtime::Runtime;

/// Counts the keys that this rank has chosen for others.
static CHOSEN_KEYS: AtomicU64 = AtomicU64::new(0);

/// A blocking constructor that all members of its first argument call.
pub fn derive(call: Call, result: usize) -> Option<c_int> {
    let (runtime, parent) = parent(call)?;
    construct(runtime, call, result, parent.next_child_key())
}

/// `MPI_Comm_idup`. The MPIs give the new handle at once, but it cannot be used yet.
pub fn start_duplicate(call: Call, result: usize) -> Option<c_int> {
    let (runtime, parent) = parent(call)?;
    let key = parent.next_child_key();
    run(runtime, call, result, |_| Ok(key))
}

/// An MPI may ignore any hint.
pub fn idup_without_info(call: Call) -> Option<c_int> {
    // SAFETY: these are the caller's own arguments.
    Some(code_of(unsafe { pmpi!(Comm_idup(call.word(0), call.word(2), call.word(3))) }))
}

pub fn create_group(call: Call) -> Option<c_int> {
    construct(parent(call)?.0, call, 3, None)
}

pub fn merge(call: Call) -> Option<c_int> {
    construct(Runtime::get()?, call, 2, None)
}

pub fn set_name(call: Call) -> Option<c_int> {
    let (_, communicator) = parent(call)?;
    let code = call.run_in_mpi();
    communicator.update_name();
    Some(code)
}

/// The entry goes first, since another thread may get the same handle as soon as the MPI has freed it.
pub fn free(call: Call) -> Option<c_int> {
    let runtime = Runtime::get().filter(|_| call.word(0) != 0)?;
    // SAFETY: the argument points at one handle, which no other thread may use meanwhile.
    let (handle, communicator) = unsafe {
        let handle = Handles::new(runtime.mpi, call.word(0)).get(0);
        (handle, runtime.communicators.remove(handle.0)?)
    };
    communicator.set_freed(true);
    let code = call.run_in_mpi();
    if code == abi::SUCCESS {
        let _inside = Inside::enter();
        drop(communicator);
    } else {
        communicator.set_freed(false);
        runtime.communicators.insert(handle.0, communicator);
    }
    Some(code)
}

fn parent<'call>(call: Call) -> Option<(&'call Runtime, &'call Communicator)> {
    let runtime = Runtime::get()?;
    Some((runtime, runtime.communicators.get(runtime.mpi.handle(call.word(0)).0)?))
}

fn construct(runtime: &Runtime, call: Call, result: usize, key: Option<u64>) -> Option<c_int> {
    run(runtime, call, result, |handle| if key.is_some() { Ok(key) } else { agree_on_key(runtime, handle) })
}

fn run(
    runtime: &Runtime,
    call: Call,
    result: usize,
    key: impl FnOnce(Handle) -> Result<Option<u64>, Code>,
) -> Option<c_int> {
    if is_from_mpi(runtime, call) {
        return None;
    }
    let mpi = runtime.mpi;
    Some(code_of(check(call.run_in_mpi()).and_then(|()| {
        // SAFETY: the MPI has just written a handle there.
        let handle = unsafe { Handles::new(mpi, call.word(result)) }.get(0);
        if handle != mpi.comm_null {
            runtime.communicators.insert(handle.0, Arc::new(Communicator::new(mpi, handle, key(handle)?)));
        }
        Ok(())
    })))
}

/// MPI-IO makes collectives on its own communicators from within the MPI's progress, where we could not serve them on
/// every rank.
fn is_from_mpi(runtime: &Runtime, call: Call) -> bool {
    let address = call.return_address();
    if runtime.programs_constructors.get(address).is_some() {
        return false;
    }
    let is_from_mpi = Object::at(address).is_some_and(|caller| {
        caller.file_name().starts_with("mca_")
            || call.entry.route().mpi.is_some_and(|function| caller.holds(function.0))
    });
    if !is_from_mpi {
        runtime.programs_constructors.insert(address, ());
    }
    is_from_mpi
}

/// Members of another job may not have this library, so nothing is sent if there are any.
fn agree_on_key(runtime: &Runtime, communicator: Handle) -> Result<Option<u64>, Code> {
    if runtime.mpi.world_ranks(communicator)?.is_none() {
        return Ok(None);
    }
    let mut key = mix(!(runtime.world.rank as u64), CHOSEN_KEYS.fetch_add(1, Relaxed));
    // SAFETY: all members are here, and the buffer has this size.
    unsafe { pmpi!(Bcast(&mut key, size_of::<u64>(), runtime.mpi.byte, 0, communicator)) }?;
    Ok(Some(key))
}
