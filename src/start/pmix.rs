//! Open MPI's launcher knows every rank's host, and tells it through the PMIx library that comes with it.
//!
//! A rank calls `PMIx_Init`, gets the host name of rank 0, and calls `PMIx_Finalize`. It waits for no other rank.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null;

use libloading::Library;

const LIBRARY: &str = "libpmix.so.2";
const PMIX_HOSTNAME: &CStr = c"pmix.hname";
const PMIX_STRING: u16 = 3;

/// `pmix_proc_t`.
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of a `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
}

type Init = unsafe extern "C" fn(*mut Process, *const c_void, usize) -> c_int;
type Get = unsafe extern "C" fn(*const Process, *const c_char, *const c_void, usize, *mut *const Value) -> c_int;
type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;

pub(super) fn first_host() -> Result<String, Box<dyn Error>> {
    let beside_open_mpi = Path::new(&std::env::var_os("OMPI_LIBDIR_LOC").unwrap_or_default()).join(LIBRARY);
    let mut first = Process { namespace: [0; 256], rank: 0 };
    let mut value = null();
    // SAFETY: the declarations are those of the PMIx standard, the library is never unloaded, and the value is read
    // as a string only if it says that it is one.
    unsafe {
        let pmix = Box::leak(Box::new(Library::new(beside_open_mpi).or_else(|_| Library::new(LIBRARY))?));
        let init = pmix.get::<Init>(b"PMIx_Init")?;
        let get = pmix.get::<Get>(b"PMIx_Get")?;
        let finalize = pmix.get::<Finalize>(b"PMIx_Finalize")?;
        let status = init(&mut first, null(), 0);
        if status != 0 {
            return Err(format!("PMIx_Init gives status {status}").into());
        }
        // Init has filled in this process, whose namespace is that of rank 0 too.
        first.rank = 0;
        let status = get(&first, PMIX_HOSTNAME.as_ptr(), null(), 0, &mut value);
        let found = value.as_ref().filter(|value| status == 0 && value.kind == PMIX_STRING && !value.string.is_null());
        let host = found.map(|value| CStr::from_ptr(value.string).to_string_lossy().into_owned());
        finalize(null(), 0);
        host.ok_or_else(|| format!("PMIx_Get gives status {status} and no name").into())
    }
}
