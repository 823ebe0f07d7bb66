//! What exists between `MPI_Init` and `MPI_Finalize`, and how a wait keeps both the engine and the MPI moving.

use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use allhands_core::{Context, Error, Op, Request};

use crate::communicator::Communicator;
use crate::datatype::Datatypes;
use crate::mpi::{Handle, Mpi, abi};
use crate::point_to_point::PrivateWorld;
use crate::request::Requests;
use crate::sites::Sites;
use crate::table::Table;

/// A wait calls the MPI after so many polls in vain.
const POLLS_PER_MPI_PROGRESS: u32 = 16;
pub const POLLS_PER_FAILURE_CHECK: u32 = 4096;

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

pub struct Runtime {
    pub mpi: &'static Mpi,
    pub world: PrivateWorld,
    pub datatypes: &'static Datatypes,
    pub requests: Requests,
    pub communicators: Table<Arc<Communicator>>,
    pub sites: Sites,
    /// The return addresses at which the program has made communicators. Asking the loader whose code that is takes longer
    /// than making one.
    pub programs_constructors: Table<()>,
    /// The predefined handles, with `None` for those that reduce nothing.
    pub ops: Vec<(Handle, Option<Op>)>,
    pub background: Background,
    pub has_summary: bool,
    /// Last, so that it closes after its teams and requests.
    pub context: Context,
}

/// Which calls move, on every rank, while their callers are blocked in the MPI.
#[derive(Clone, Copy)]
pub struct Background {
    pub moves_calls: bool,
    /// A thread of ours must not call a user's function. That may wait for a lock, such as Python's, which the program
    /// holds while it waits for the MPI.
    pub moves_user_ops: bool,
}

impl Runtime {
    /// No thread may be in an MPI call during `MPI_Finalize`, so the result lasts as long as the call that asks.
    #[inline]
    pub fn get<'call>() -> Option<&'call Self> {
        // SAFETY: see above.
        unsafe { RUNTIME.load(Acquire).as_ref() }
    }

    pub fn install(self) {
        RUNTIME.store(Box::into_raw(Box::new(self)), Release);
    }

    /// # Safety
    /// Only `MPI_Finalize` may call this.
    pub unsafe fn take() -> Option<Box<Self>> {
        let runtime = RUNTIME.swap(std::ptr::null_mut(), AcqRel);
        // SAFETY: it came from `install`, and no other call is running.
        (!runtime.is_null()).then(|| unsafe { Box::from_raw(runtime) })
    }

    #[inline(never)]
    pub fn wait(&self, request: &Request, communicator: &Communicator) -> Result<(), Error> {
        request.wait_with(|idle_polls| {
            if idle_polls % POLLS_PER_MPI_PROGRESS == 0 {
                self.world.make_progress();
            }
            if idle_polls % POLLS_PER_FAILURE_CHECK == 0 {
                self.end_job_if_failed(request, communicator);
            }
        })
    }

    pub fn poll(&self) {
        self.context.progress();
        self.world.make_progress();
    }

    /// The MPI cannot cancel a send, so a call that has failed may never get its buffers back. A job that the error is
    /// going to end must not wait for that.
    #[cold]
    pub fn end_job_if_failed(&self, request: &Request, communicator: &Communicator) {
        if request.failure().is_some()
            && let Some(handle) = communicator.error_handle()
            && self.mpi.has_error_handler(handle, &[abi::ERRORS_ARE_FATAL, abi::ERRORS_ABORT])
        {
            self.mpi.call_error_handler(handle, self.mpi.number(abi::ERR_OTHER));
        }
    }
}
