//! Asks the dynamic loader for the MPI's symbols.
//!
//! mpi4py and other plug-ins load their MPI into a scope of their own, which `RTLD_NEXT` does not search.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use object::{Object as _, ObjectSymbol};

/// The library that [`open`] has loaded, or null.
static OPENED: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// A loaded program or library.
pub struct Object {
    pub base: usize,
    path: CString,
}

impl Object {
    /// The one that holds `address`.
    pub fn at(address: usize) -> Option<Self> {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the call takes any address, and fills `info` in unless it gives zero.
        unsafe {
            (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0).then(|| {
                let info = info.assume_init();
                Self { base: info.dli_fbase as usize, path: CStr::from_ptr(info.dli_fname).to_owned() }
            })
        }
    }

    pub fn own() -> Option<Self> {
        Self::at(find as *const () as usize)
    }

    pub fn file_name(&self) -> String {
        self.path.to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned()
    }

    pub fn holds(&self, address: usize) -> bool {
        Self::at(address).is_some_and(|other| other.base == self.base)
    }

    /// Whether it leaves `name` for the loader to find, which then finds ours.
    pub fn imports(&self, name: &str) -> bool {
        let bytes = std::fs::read(OsStr::from_bytes(self.path.as_bytes())).unwrap_or_default();
        object::File::parse(&*bytes)
            .is_ok_and(|file| file.dynamic_symbols().any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name)))
    }

    /// Whether it is a library with its own definition of `name`.
    pub fn defines(&self, name: &str) -> bool {
        find_through(&self.path, &c_name(name)).is_some_and(|address| self.holds(address))
    }
}

/// Loads an MPI for good, or gives the loader's reason why it cannot. From then on [`find_next`] searches only that
/// MPI, and so passes over every preloaded library.
///
/// # Safety
/// The library's initialisers are safe to run.
pub unsafe fn open(library: &Path) -> Result<(), String> {
    let path = CString::new(library.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the caller's promise. The scope is global because an MPI's plug-ins expect its symbols there.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    if handle.is_null() {
        // SAFETY: after a failure the loader has a message for this thread.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned());
    }
    OPENED.store(handle, Release);
    Ok(())
}

/// The definition that the program itself uses. For data that may be a copy in the program.
pub fn find(name: &str) -> Option<usize> {
    look_up(libc::RTLD_DEFAULT, &c_name(name)).or_else(|| find_next(name))
}

/// The first definition that was loaded after this library, or that of the MPI from [`open`].
pub fn find_next(name: &str) -> Option<usize> {
    let name = c_name(name);
    let opened = OPENED.load(Acquire);
    if !opened.is_null() {
        return look_up(opened, &name);
    }
    look_up(libc::RTLD_NEXT, &name).or_else(|| {
        let own = Object::own()?;
        loaded_paths().iter().skip_while(|path| **path != own.path).skip(1).find_map(|path| find_through(path, &name))
    })
}

fn c_name(name: &str) -> CString {
    CString::new(name).expect("a symbol's name has no NUL")
}

fn look_up(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the scope is an open handle or one of the loader's constants.
    Some(unsafe { libc::dlsym(scope, name.as_ptr()) } as usize).filter(|address| *address != 0)
}

/// Searches a loaded library and its dependencies.
fn find_through(path: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: with `RTLD_NOLOAD` no code runs.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if handle.is_null() {
        return None;
    }
    let address = look_up(handle, name);
    // SAFETY: it was opened above.
    unsafe { libc::dlclose(handle) };
    address
}

/// In the order of loading.
fn loaded_paths() -> Vec<CString> {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid object, and the list that it was given below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).to_owned()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` takes this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
