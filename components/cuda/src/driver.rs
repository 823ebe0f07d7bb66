//! Whether there is a driver that we can use.

use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;

use crate::api::{self, Code};
use crate::error::{Error, Result, check, cu};

/// The first driver with all that we call, as `cuDriverGetVersion` counts.
const OLDEST: i32 = 12000;

/// Loads the driver if there is one, and gives its CUDA version as major and minor. It creates no context.
pub fn driver_version() -> Result<(u32, u32)> {
    static VERSION: OnceLock<Result<(u32, u32)>> = OnceLock::new();
    VERSION.get_or_init(load).clone()
}

/// The number of GPUs that this process may use; at least one.
pub fn device_count() -> Result<usize> {
    driver_version()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and writes one integer.
    let counted = unsafe { cu!(cuInit(0)).and_then(|()| cu!(cuDeviceGetCount(&mut count))) };
    match counted {
        Ok(()) if count > 0 => Ok(count as usize),
        Ok(()) => Err(Error::Unavailable("the CUDA driver found no GPU".into())),
        Err(error) => Err(Error::Unavailable(format!("the CUDA driver found no usable GPU: {error}"))),
    }
}

fn load() -> Result<(u32, u32)> {
    if api::library().is_none() {
        return Err(Error::Unavailable("no CUDA driver was found: libcuda.so.1 could not be loaded".into()));
    }
    let mut version = 0;
    // SAFETY: it writes one integer.
    let code = unsafe { api::cuDriverGetVersion(&mut version) };
    if code == CUresult::CUDA_ERROR_STUB_LIBRARY as Code {
        return Err(Error::Unavailable("no CUDA driver was found: libcuda.so.1 is the toolkit's stub".into()));
    }
    check("cuDriverGetVersion", code).map_err(|error| Error::Unavailable(error.to_string()))?;
    let major = version as u32 / 1000;
    let minor = version as u32 % 1000 / 10;
    if version < OLDEST {
        return Err(Error::Unavailable(format!("the driver is for CUDA {major}.{minor}, but 12.0 or later is needed")));
    }
    Ok((major, minor))
}
