//! The few functions of `nccl.h` that we call. cudarc would not find `libnccl.so.2`, the only name that wheels install.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, Result};

/// The first version with averages and bfloat16, as `ncclGetVersion` counts.
const OLDEST: c_int = 21000;
/// What a non-blocking communicator answers until a call has done its part on the host.
pub(super) const IN_PROGRESS: c_int = 7;

/// Names a communicator, and holds the address that its ranks connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Id(pub [u8; 128]);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct RawComm(pub *mut c_void);

/// The first `ncclConfig_t`. Later versions give their other fields the defaults.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
}

impl Config {
    pub const NON_BLOCKING: Self = Self { size: size_of::<Self>(), magic: 0xcafe_beef, version: 21400, blocking: 0 };
}

type InitWithConfig = unsafe extern "C" fn(&mut RawComm, c_int, Id, c_int, &Config) -> c_int;

macro_rules! api {
    ($($field:ident = $symbol:literal ($($argument:ty),*) -> $result:ty;)*) => {
        pub(super) struct Api {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
            /// From 2.14 on.
            pub comm_init_rank_config: Option<InitWithConfig>,
        }

        impl Api {
            unsafe fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of `nccl.h`, and the library is never unloaded.
                unsafe {
                    let library = Box::leak(Box::new(Library::new("libnccl.so.2")?));
                    let comm_init_rank_config = library.get(b"ncclCommInitRankConfig").ok().map(|function| *function);
                    Ok(Self { $($field: *library.get($symbol)?,)* comm_init_rank_config })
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
    comm_init_rank = b"ncclCommInitRank" (&mut RawComm, c_int, Id, c_int) -> c_int;
    comm_get_async_error = b"ncclCommGetAsyncError" (RawComm, &mut c_int) -> c_int;
    comm_abort = b"ncclCommAbort" (RawComm) -> c_int;
    all_gather = b"ncclAllGather" (usize, usize, usize, c_int, RawComm, Stream) -> c_int;
    all_reduce = b"ncclAllReduce" (usize, usize, usize, c_int, c_int, RawComm, Stream) -> c_int;
    broadcast = b"ncclBroadcast" (usize, usize, usize, c_int, c_int, RawComm, Stream) -> c_int;
    reduce = b"ncclReduce" (usize, usize, usize, c_int, c_int, c_int, RawComm, Stream) -> c_int;
    reduce_scatter = b"ncclReduceScatter" (usize, usize, usize, c_int, c_int, RawComm, Stream) -> c_int;
    group_start = b"ncclGroupStart" () -> c_int;
    group_end = b"ncclGroupEnd" () -> c_int;
    send = b"ncclSend" (usize, usize, c_int, c_int, RawComm, Stream) -> c_int;
    recv = b"ncclRecv" (usize, usize, c_int, c_int, RawComm, Stream) -> c_int;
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

    pub fn check(&self, what: &str, code: c_int) -> Result<()> {
        if code == 0 || code == IN_PROGRESS {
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
