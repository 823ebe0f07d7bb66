//! The few functions of `nccl.h` that we call. cudarc would not find `libnccl.so.2`, the only name that wheels install.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, Result};

/// The first version with averages and bfloat16, as `ncclGetVersion` counts.
const OLDEST: c_int = 21000;

/// Names a communicator, and holds the address that its ranks connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Id(pub [u8; 128]);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Comm(*mut c_void);

macro_rules! api {
    ($($field:ident = $symbol:literal ($($argument:ty),*) -> $result:ty;)*) => {
        pub(super) struct Api {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            unsafe fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of `nccl.h`, and the library is never unloaded.
                unsafe {
                    let library = Box::leak(Box::new(Library::new("libnccl.so.2")?));
                    Ok(Self { $($field: *library.get($symbol)?,)* })
                }
            }
        }
    };
}

type Stream = *mut c_void;

api! {
    get_version = b"ncclGetVersion" (&mut c_int) -> c_int;
    get_error_string = b"ncclGetErrorString" (c_int) -> *const c_char;
    get_unique_id = b"ncclGetUniqueId" (&mut Id) -> c_int;
    comm_init_rank = b"ncclCommInitRank" (&mut Comm, c_int, Id, c_int) -> c_int;
    comm_get_async_error = b"ncclCommGetAsyncError" (Comm, &mut c_int) -> c_int;
    comm_abort = b"ncclCommAbort" (Comm) -> c_int;
    all_gather = b"ncclAllGather" (usize, usize, usize, c_int, Comm, Stream) -> c_int;
    all_reduce = b"ncclAllReduce" (usize, usize, usize, c_int, c_int, Comm, Stream) -> c_int;
    broadcast = b"ncclBroadcast" (usize, usize, usize, c_int, c_int, Comm, Stream) -> c_int;
    reduce = b"ncclReduce" (usize, usize, usize, c_int, c_int, c_int, Comm, Stream) -> c_int;
    reduce_scatter = b"ncclReduceScatter" (usize, usize, usize, c_int, c_int, Comm, Stream) -> c_int;
}

/// Loads NCCL if it is installed, and gives its version as major, minor and patch.
pub fn version() -> Result<(u32, u32, u32)> {
    let code = Api::get()?.version() as u32;
    Ok((code / 10000, code / 100 % 100, code % 100))
}

/// The id of a new communicator. NCCL starts to listen for its ranks.
pub fn new_id() -> Result<Id> {
    let api = Api::get()?;
    let mut id = Id([0; 128]);
    // SAFETY: it writes one id.
    api.check("ncclGetUniqueId", unsafe { (api.get_unique_id)(&mut id) }).map(|()| id)
}

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        // SAFETY: loading NCCL is the purpose.
        let load = || match unsafe { Self::open() } {
            Ok(api) if api.version() >= OLDEST => Ok(api),
            Ok(_) => Err(Error::Unavailable("NCCL is older than 2.10".into())),
            Err(error) => Err(Error::Unavailable(error.to_string())),
        };
        API.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// Returns once all ranks have called it, each with its GPU's context current.
    pub fn join(&self, id: Id, rank: usize, size: usize) -> Result<Comm> {
        let mut comm = Comm(std::ptr::null_mut());
        // SAFETY: it writes one handle.
        let code = unsafe { (self.comm_init_rank)(&mut comm, size as c_int, id, rank as c_int) };
        self.check("ncclCommInitRank", code).map(|()| comm)
    }

    pub fn check_health(&self, comm: Comm) -> Result<()> {
        let mut health = 0;
        // SAFETY: the handle comes from `join`, and is given up with `abort`.
        self.check("ncclCommGetAsyncError", unsafe { (self.comm_get_async_error)(comm, &mut health) })?;
        self.check("an NCCL collective", health)
    }

    /// Stops its kernels and frees it, without waiting for any peer.
    pub fn abort(&self, comm: Comm) {
        // SAFETY: as above.
        unsafe { (self.comm_abort)(comm) };
    }

    pub fn check(&self, what: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any code.
        let text = unsafe { CStr::from_ptr((self.get_error_string)(code)) };
        Err(Error::Failed(format!("{what} failed: {}", text.to_string_lossy())))
    }

    fn version(&self) -> c_int {
        let mut code = 0;
        // SAFETY: it writes one integer.
        unsafe { (self.get_version)(&mut code) };
        code
    }
}
