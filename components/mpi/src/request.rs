//! Our non-blocking and persistent calls.
//!
//! The handle of each is a persistent receive of the MPI's that is never started. So the MPI's own calls, and its Fortran
//! bindings, take it for an inactive request, and an array may go to the MPI as it is.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::communicator::Communicator;
use crate::datatype::retention::Retained;
use crate::mpi::{Code, Handle, pmpi};
use crate::point_to_point::{PrivateWorld, UNUSED_TAG};
use crate::table::Table;

/// A call that the engine has accepted.
pub struct Prepared {
    pub request: allhands_core::Request,
    /// What the summary counts for each start.
    pub bytes: usize,
    /// The lengths of the input and the output, if the engine uses both where they are.
    pub direct_lens: Option<[usize; 2]>,
    /// After the request, so that it is dropped later.
    pub retained: Option<Box<[Retained; 2]>>,
}

pub struct Request {
    pub prepared: Prepared,
    pub communicator: Arc<Communicator>,
    pub is_persistent: bool,
    /// From a start until the wait or test that reports its end.
    is_active: AtomicBool,
}

impl Request {
    pub fn new(prepared: Prepared, communicator: Arc<Communicator>, is_persistent: bool) -> Self {
        Self { prepared, communicator, is_persistent, is_active: (!is_persistent).into() }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    #[inline]
    pub fn set_active(&self, is_active: bool) {
        self.is_active.store(is_active, Relaxed);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.prepared.request.status() == allhands_core::Status::Running
    }
}

pub struct Requests {
    world: PrivateWorld,
    table: Table<Request, 16384>,
    /// They are never freed: Open MPI's Fortran `MPI_Alltoallw_init` writes into the request that it gets, as if it were
    /// one of its own collectives.
    spare_handles: Mutex<Vec<Handle>>,
}

impl Requests {
    pub fn new(world: PrivateWorld) -> Self {
        Self { world, table: Table::default(), spare_handles: Mutex::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Option<&Request> {
        self.table.get(handle.0)
    }

    pub fn add(&self, request: Request) -> Result<Handle, Code> {
        let spare = self.spare_handles().pop();
        let handle = spare.map_or_else(|| self.new_handle(), Ok)?;
        self.table.insert(handle.0, request);
        Ok(handle)
    }

    /// # Safety
    /// No reference to the request is used afterwards.
    pub unsafe fn remove(&self, handle: Handle) -> Option<Request> {
        // SAFETY: the caller's promise, and the standard lets only one thread at a time use a request.
        unsafe { self.table.remove(handle.0) }.inspect(|_| self.spare_handles().push(handle))
    }

    #[cold]
    fn new_handle(&self) -> Result<Handle, Code> {
        let PrivateWorld { mpi, communicator, rank, .. } = self.world;
        let mut handle = Handle::default();
        // SAFETY: the receive is empty.
        unsafe { pmpi!(Recv_init(0, 0, mpi.byte, rank, UNUSED_TAG, communicator, &mut handle)) }.map(|()| handle)
    }

    fn spare_handles(&self) -> MutexGuard<'_, Vec<Handle>> {
        self.spare_handles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
