//! Memory maps. No transport here needs memory registered in advance, so a handle only records what was mapped.
//!
//! A handle is a `malloc`ed block that may be copied to another rank and imported there: a magic number, the number
//! of segments, and each one's address and length.

use std::ffi::c_int;

use allhands_core::{Error, ErrorKind};

use crate::abi::{MemMapParams, OK, Status};
use crate::context::ContextHandle;
use crate::guard::{borrow, export, non_null};

const MAGIC: usize = usize::from_le_bytes(*b"allhands");
const MODE_EXPORT: c_int = 0;
const MODE_IMPORT: c_int = 1;
const MODE_EXPORT_OFFLOAD: c_int = 2;
const MODE_IMPORT_OFFLOAD: c_int = 3;

type Handle = *mut [usize; 2];

/// # Safety
/// `handle` is null, or points to at least the head of a handle.
unsafe fn check(handle: Handle) -> Result<Handle, Error> {
    // SAFETY: the caller's promise.
    match unsafe { non_null(handle)?.read_unaligned() } {
        [MAGIC, _] => Ok(handle),
        _ => Err(Error::invalid("the memory handle was not exported by this library")),
    }
}

/// # Safety
/// `params` lists as many segments as it says.
unsafe fn new_handle(params: &MemMapParams) -> Result<(Handle, usize), Error> {
    let count = params.n_segments as usize;
    let segments = non_null(params.segments)?;
    // SAFETY: the block has room for the head and the segments, which the caller guarantees.
    unsafe {
        let handle: Handle = libc::calloc(count.saturating_add(1), size_of::<[usize; 2]>()).cast();
        if handle.is_null() {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("no memory for a handle of {count} segments")));
        }
        handle.write([MAGIC, count]);
        handle.add(1).copy_from_nonoverlapping(segments, count);
        Ok((handle, (count + 1) * size_of::<[usize; 2]>()))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_mem_map(
    _context: *const ContextHandle,
    mode: c_int,
    params: *const MemMapParams,
    size: *mut usize,
    handle: *mut Handle,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        match mode {
            MODE_EXPORT => {
                let handle = non_null(handle)?;
                let size = non_null(size)?;
                (*handle, *size) = new_handle(borrow(params)?)?;
            }
            MODE_IMPORT => return check(*borrow(handle)?).map(|_| OK),
            MODE_EXPORT_OFFLOAD | MODE_IMPORT_OFFLOAD => {
                return Err(Error::unsupported("memory maps for offload are not served"));
            }
            _ => return Err(Error::invalid(format!("there is no memory map mode {mode}"))),
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_mem_unmap(handle: *mut Handle) -> Status {
    // SAFETY: the header's contract, by which the handle came from `malloc`.
    export(|| unsafe {
        libc::free(check(*borrow(handle)?)?.cast());
        handle.write(std::ptr::null_mut());
        Ok(OK)
    })
}
