//! Asks the dynamic loader which library a function belongs to.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;

/// Whether the library that holds `address` itself defines `symbol`.
pub fn library_defines(address: *const c_void, symbol: &CStr) -> bool {
    let Some(library) = library_of(address) else { return false };
    // SAFETY: the loader gave the name. With `RTLD_NOLOAD` no code runs, and the handle is closed only once.
    unsafe {
        let handle = libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return false;
        }
        // The search goes on into the library's dependencies, so it matters where it ends.
        let definition = library_of(libc::dlsym(handle, symbol.as_ptr()));
        libc::dlclose(handle);
        definition.is_some_and(|found| found.dli_fbase == library.dli_fbase)
    }
}

fn library_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the call takes any address, and fills `info` in unless it gives zero.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}
