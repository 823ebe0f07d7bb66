//! Versions, status texts and the library handle.

use std::ffi::{c_char, c_int, c_uint};

use allhands_core::{Error, Op};

use crate::abi::{LibParams, OK, Status};
use crate::config::ConfigHandle;
use crate::guard::{borrow, export, non_null, release, write_handle};
use crate::masks::LibFields;

/// The newest version of UCC whose API this is. Some clients refuse a library that is older than their headers.
const VERSION: [c_uint; 3] = [1, 10, 0];
const THREAD_SINGLE: c_int = 0;
const THREAD_MULTIPLE: c_int = 2;

pub struct Library {
    config: ConfigHandle,
    thread_mode: c_int,
}

impl Library {
    pub fn is_threaded(&self) -> bool {
        self.thread_mode == THREAD_MULTIPLE
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint) {
    for (out, number) in [major, minor, release].into_iter().zip(VERSION).filter(|(out, _)| !out.is_null()) {
        // SAFETY: the header's contract.
        unsafe { out.write(number) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_get_version_string() -> *const c_char {
    c"1.10.0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ucc_status_string(status: Status) -> *const c_char {
    let text = match status {
        0 => c"Success",
        1 => c"Still running",
        2 => c"Initialized but not posted",
        -1 => c"Not supported",
        -2 => c"Not implemented",
        -3 => c"Invalid or mismatched argument",
        -4 => c"Out of memory",
        -5 => c"Resource not available",
        -6 => c"Unspecified error",
        -7 => c"Not found",
        -8 => c"Timed out",
        -9 => c"Peer lost or input/output error",
        _ => c"Unknown status",
    };
    text.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_init_version(
    major: c_uint,
    minor: c_uint,
    params: *const LibParams,
    config: *const ConfigHandle,
    out: *mut *mut Library,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        if major != VERSION[0] {
            return Err(Error::unsupported(format!(
                "the caller was built for UCC {major}.{minor}, and this is the ABI of 1.10"
            )));
        }
        let params = non_null(params)?;
        let thread_mode =
            if (*params).mask.contains(LibFields::THREAD_MODE) { (*params).thread_mode } else { THREAD_SINGLE };
        if !(THREAD_SINGLE..=THREAD_MULTIPLE).contains(&thread_mode) {
            return Err(Error::invalid(format!("there is no thread mode {thread_mode}")));
        }
        write_handle(out, Library { config: borrow(config)?.clone(), thread_mode })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_get_attr(library: *const Library, attr: *mut LibParams) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let library = borrow(library)?;
        let attr = non_null(attr)?;
        let ops = Op::ALL.into_iter().filter(|op| !matches!(op, Op::Maxloc | Op::Minloc));
        let reduction_types = ops.map(|op| 1 << op as u32).sum();
        attr.write(LibParams {
            mask: (*attr).mask,
            thread_mode: library.thread_mode,
            coll_types: 0xffff,
            reduction_types,
            sync_type: 0,
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_read(
    library: *const Library,
    file: *const c_char,
    out: *mut *mut ConfigHandle,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        if !file.is_null() {
            return Err(Error::unsupported("a context reads no file of its own; give it to ucc_lib_config_read"));
        }
        write_handle(out, borrow(library)?.config.clone())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_finalize(library: *mut Library) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe { release(library) })
}
