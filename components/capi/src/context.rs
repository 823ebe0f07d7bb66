//! The context handle.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use allhands_core::{Context, Error, ErrorKind, Oob, Options, Solo};

use crate::abi::{ContextAttr, ContextParams, OK, Status};
use crate::config::ConfigHandle;
use crate::guard::{borrow, export, export_quietly, non_null, on_failure};
use crate::library::Library;
use crate::masks::ContextParamFields;
use crate::oob::CallerOob;

const CONTEXT_EXCLUSIVE: c_int = 0;

pub struct ContextHandle {
    pub context: Context,
    pub is_threaded: bool,
    pub has_oob: bool,
    /// Whether the caller is an MPI, which redoes a declined call in its own way on that rank alone.
    pub serves_mpi: bool,
    has_guests: AtomicBool,
    /// Contexts that teams made for themselves because they reach beyond this one. Its progress is theirs too.
    guests: Mutex<Vec<Weak<Context>>>,
    config: ConfigHandle,
    kind: c_int,
    /// The job and the rank.
    pub address: [u64; 2],
}

impl ContextHandle {
    /// Joins the ranks of a team's OOB in a context of their own.
    pub fn host_guest(&self, oob: &mut CallerOob) -> Result<Arc<Context>, Error> {
        let guest = Arc::new(join(oob, &self.config, self.is_threaded)?);
        let mut guests = self.guests.lock().unwrap_or_else(PoisonError::into_inner);
        guests.retain(|guest| guest.strong_count() > 0);
        guests.push(Arc::downgrade(&guest));
        self.has_guests.store(true, Relaxed);
        Ok(guest)
    }

    #[cold]
    fn progress_guests(&self) {
        let guest =
            |index: usize| self.guests.lock().unwrap_or_else(PoisonError::into_inner).get(index).map(Weak::upgrade);
        (0..).map_while(guest).flatten().for_each(|guest| guest.progress());
    }
}

fn join(oob: &mut dyn Oob, handle: &ConfigHandle, is_threaded: bool) -> Result<Context, Error> {
    let config = handle.error.clone().map_or_else(|| Ok(handle.config.clone()), Err);
    let options = Options { on_failure: Some(on_failure), ..Options::default() };
    // SAFETY: below THREAD_MULTIPLE, the header lets only one thread call at a time.
    unsafe { Context::with_threading(oob, config, options, is_threaded) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_create(
    library: *const Library,
    params: *const ContextParams,
    config: *const ConfigHandle,
    out: *mut *const ContextHandle,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let (is_threaded, params, config, out) =
            (borrow(library)?.is_threaded(), non_null(params)?, borrow(config)?, non_null(out)?);
        let mask = (*params).mask;
        let kind = if mask.contains(ContextParamFields::TYPE) { (*params).kind } else { CONTEXT_EXCLUSIVE };
        let has_oob = mask.contains(ContextParamFields::OOB);
        let joined = if has_oob {
            join(&mut CallerOob::new((*params).oob)?, config, is_threaded)
        } else {
            join(&mut Solo, config, is_threaded)
        };
        let context = match joined {
            Err(error) if error.kind() == ErrorKind::Mismatch => {
                on_failure(&error, &config.config.settings());
                return Ok(error.kind().status_code());
            }
            joined => joined?,
        };
        let (address, (has_guests, guests)) = ([context.job_id(), context.rank() as u64], Default::default());
        let serves_mpi = config.is_for_open_mpi || has_oob && CallerOob::new((*params).oob)?.belongs_to_mpi();
        let handle = ContextHandle {
            context,
            is_threaded,
            has_oob,
            serves_mpi,
            has_guests,
            guests,
            config: config.clone(),
            kind,
            address,
        };
        out.write(Arc::into_raw(Arc::new(handle)));
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_progress(handle: *const ContextHandle) -> Status {
    export_quietly(|| {
        // SAFETY: the header's contract.
        let handle = unsafe { borrow(handle) }?;
        handle.context.progress();
        if handle.has_guests.load(Relaxed) {
            handle.progress_guests();
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_get_attr(handle: *const ContextHandle, attr: *mut ContextAttr) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let (handle, attr) = (borrow(handle)?, non_null(attr)?);
        let (ctx_addr, ctx_addr_len) = (handle.address.as_ptr().cast(), size_of_val(&handle.address));
        // No work buffer is needed, but OpenSHMEM allocates this much and takes NULL for a failure.
        let global_work_buffer_size = 8;
        attr.write(ContextAttr {
            mask: (*attr).mask,
            kind: handle.kind,
            sync_type: 0,
            ctx_addr,
            ctx_addr_len,
            global_work_buffer_size,
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_destroy(handle: *const ContextHandle) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        drop(unsafe { Arc::from_raw(non_null(handle)?) });
        Ok(OK)
    })
}

/// A reference that does not keep the context from being destroyed.
///
/// # Safety
/// `handle` is null or a live context.
pub unsafe fn downgrade(handle: *const ContextHandle) -> Result<Weak<ContextHandle>, Error> {
    // SAFETY: a handle is an `Arc`'s pointer, and this one is never dropped.
    Ok(Arc::downgrade(&std::mem::ManuallyDrop::new(unsafe { Arc::from_raw(non_null(handle)?) })))
}
