//! The context handle.
//!
//! All ranks of an OOB call `ucc_context_create` together, and it returns the same outcome on each, also when only one
//! has bad settings. Teams are then made from the context, and `ucc_context_progress` drives their requests. A team
//! whose members come from several contexts makes a private one, which the same progress call drives. No lock is held
//! during progress, since a callback may enter the library again.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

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
    has_private_contexts: AtomicBool,
    /// Contexts that teams made for themselves because they have members outside this one.
    private_contexts: Mutex<Vec<Weak<Context>>>,
    config: ConfigHandle,
    kind: c_int,
    pub address: Address,
}

/// Tells a context apart from those of all other ranks and jobs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Address {
    pub job: u64,
    pub rank: u64,
}

impl ContextHandle {
    /// Joins the ranks of a team's OOB in a context of their own.
    pub fn create_private_context(&self, oob: &mut CallerOob) -> Result<Arc<Context>, Error> {
        let created = Arc::new(join(oob, &self.config, self.is_threaded)?);
        let mut contexts = self.private_contexts();
        contexts.retain(|context| context.strong_count() > 0);
        contexts.push(Arc::downgrade(&created));
        self.has_private_contexts.store(true, Relaxed);
        Ok(created)
    }

    #[cold]
    fn progress_private_contexts(&self) {
        // The lock is taken for each entry, so that it is not held during progress.
        let entry = |index: usize| self.private_contexts().get(index).map(Weak::upgrade);
        for context in (0..).map_while(entry).flatten() {
            context.progress();
        }
    }

    fn private_contexts(&self) -> MutexGuard<'_, Vec<Weak<Context>>> {
        self.private_contexts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn join(oob: &mut dyn Oob, handle: &ConfigHandle, is_threaded: bool) -> Result<Context, Error> {
    let config = match &handle.error {
        Some(error) => Err(error.clone()),
        None => Ok(handle.config.clone()),
    };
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
        let is_threaded = borrow(library)?.is_threaded();
        let params = non_null(params)?;
        let config = borrow(config)?;
        let out = non_null(out)?;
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
        let address = Address { job: context.job_id(), rank: context.rank() as u64 };
        let serves_mpi = config.is_for_open_mpi || has_oob && CallerOob::new((*params).oob)?.belongs_to_mpi();
        let handle = ContextHandle {
            context,
            is_threaded,
            has_oob,
            serves_mpi,
            has_private_contexts: AtomicBool::new(false),
            private_contexts: Mutex::default(),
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
        if handle.has_private_contexts.load(Relaxed) {
            handle.progress_private_contexts();
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_get_attr(handle: *const ContextHandle, attr: *mut ContextAttr) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let handle = borrow(handle)?;
        let attr = non_null(attr)?;

        // No work buffer is needed, but OpenSHMEM allocates this much and takes NULL for a failure.
        let global_work_buffer_size = 8;
        attr.write(ContextAttr {
            mask: (*attr).mask,
            kind: handle.kind,
            sync_type: 0,
            ctx_addr: (&raw const handle.address).cast(),
            ctx_addr_len: size_of::<Address>(),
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
