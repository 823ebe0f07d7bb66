//! Whether the program has loaded the CUDA driver. If it has not, no pointer can be a device's.
//!
//! The loader keeps its objects in a list and appends new ones, so a null link after a known object shows that nothing
//! has been loaded since. Otherwise its count of loads does, a little more slowly.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

/// The public start of the loader's `struct link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: AtomicPtr<LinkMap>,
}

/// The link after the object that was last at the first look, unless the driver was there by then.
static END: AtomicPtr<AtomicPtr<LinkMap>> = AtomicPtr::new((&raw const NOT_AN_END).cast_mut());
static NOT_AN_END: AtomicPtr<LinkMap> = AtomicPtr::new(std::ptr::dangling_mut());
static FIRST_LOOK: Once = Once::new();
static IS_LOADED: AtomicBool = AtomicBool::new(false);
static LOADS_SEARCHED: AtomicU64 = AtomicU64::new(0);

/// Whether `libcuda` is in this process. Asking never loads it.
#[inline]
pub fn is_loaded() -> bool {
    // SAFETY: either link that it may point at lives for ever.
    !unsafe { &*END.load(Acquire) }.load(Relaxed).is_null() && look()
}

#[inline(never)]
fn look() -> bool {
    if IS_LOADED.load(Relaxed) {
        return true;
    }
    FIRST_LOOK.call_once(|| {
        if let Some(end) = last_link().filter(|_| !search()) {
            END.store(std::ptr::from_ref(end).cast_mut(), Release);
        }
    });
    let mut loads = 0;
    visit_objects(|object| {
        loads = object.dlpi_adds;
        true
    });
    if loads != LOADS_SEARCHED.load(Relaxed) {
        let is_found = search();
        IS_LOADED.fetch_or(is_found, Relaxed);
        if !is_found {
            LOADS_SEARCHED.store(loads, Relaxed);
        }
    }
    IS_LOADED.load(Relaxed)
}

fn search() -> bool {
    // SAFETY: this loads nothing. The reference that it may take is kept, as is the answer.
    !unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}

/// Keeps the last object loaded for good, so that its link stays readable.
fn last_link() -> Option<&'static AtomicPtr<LinkMap>> {
    let mut name = None;
    let mut map = std::ptr::null::<LinkMap>();
    visit_objects(|object| {
        // SAFETY: the loader's names are C strings.
        name = (!object.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(object.dlpi_name) }.to_owned());
        false
    });
    // SAFETY: nothing is loaded, and the handle is never closed, so its link map lives for ever.
    unsafe {
        let handle = libc::dlopen(name?.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let is_found = !handle.is_null() && libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        is_found.then(|| &(*map).next)
    }
}

/// Shows `visit` each loaded object, until it says to stop.
fn visit_objects<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its own record, and the pointer from below.
        unsafe { (*visit.cast::<F>())(&*object).into() }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}
