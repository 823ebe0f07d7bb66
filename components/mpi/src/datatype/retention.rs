//! Keeps a datatype and an op alive for a call that passes them to a user's function. The program may free both as soon
//! as the call has started.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::call::Call;
use crate::mpi::{Handle, Handles, Mpi, abi, pmpi};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Datatype,
    Op,
}

#[derive(Default)]
struct Uses {
    calls: usize,
    /// How often the program has freed it meanwhile. An MPI may give out one handle several times.
    frees: usize,
}

static RETAINED: Mutex<BTreeMap<(Kind, usize), Uses>> = Mutex::new(BTreeMap::new());

/// Dropping it may run the program's attribute callbacks.
pub struct Retained(Kind, Handle);

impl Retained {
    pub fn new(kind: Kind, handle: Handle) -> Self {
        retained().entry((kind, handle.0)).or_default().calls += 1;
        Self(kind, handle)
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        let Self(kind, handle) = *self;
        let mut all = retained();
        let uses = all.entry((kind, handle.0)).or_default();
        uses.calls -= 1;
        let frees = if uses.calls == 0 { all.remove(&(kind, handle.0)).unwrap_or_default().frees } else { 0 };
        drop(all);
        for mut handle in std::iter::repeat_n(handle, frees) {
            // SAFETY: this is the call that the program has made.
            let _ =
                unsafe { if kind == Kind::Op { pmpi!(Op_free(&mut handle)) } else { pmpi!(Type_free(&mut handle)) } };
        }
    }
}

/// `MPI_Type_free` and `MPI_Op_free`.
pub fn free(call: Call, kind: Kind) -> Option<c_int> {
    let mut all = retained();
    if all.is_empty() || call.word(0) == 0 {
        return None;
    }
    let mpi = Mpi::get().ok()?;
    // SAFETY: the argument points at one handle.
    let place = unsafe { Handles::new(mpi, call.word(0)) };
    all.get_mut(&(kind, place.get(0).0))?.frees += 1;
    drop(all);
    place.set(0, mpi.predefined(if kind == Kind::Op { abi::OP_NULL } else { abi::DATATYPE_NULL })?);
    Some(abi::SUCCESS)
}

fn retained() -> MutexGuard<'static, BTreeMap<(Kind, usize), Uses>> {
    RETAINED.lock().unwrap_or_else(PoisonError::into_inner)
}
