//! Blocking copies between host memory and a caller's GPU memory.

use std::sync::Arc;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};

use crate::error::{Result, cu};
use crate::{Allocation, Context};

/// The driver takes no larger pitch.
const MAX_PITCH: usize = i32::MAX as usize;

/// `count` rows of `len` bytes on a GPU, which lie back to back in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The first row.
    pub address: usize,
    /// The bytes in a row.
    pub len: usize,
    /// The number of rows.
    pub count: usize,
    /// From the start of one row to that of the next.
    pub stride: isize,
}

/// Copies after the work that is in the default stream.
pub struct Copier(Arc<Context>);

impl Copier {
    /// For the memory around `address`, unless that is the host's.
    pub fn at(address: usize) -> Result<Option<Self>> {
        Allocation::at(address)?.map(|allocation| Context::of(&allocation).map(Self)).transpose()
    }

    /// Copies the rows to `host`.
    ///
    /// # Safety
    /// `host` has room for them, and nothing writes them meanwhile.
    pub unsafe fn read(&self, rows: Rows, host: *mut u8) -> Result<()> {
        self.copy(rows, |device, pitch, offset, plain| CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcDevice: device,
            srcPitch: pitch,
            dstHost: host.wrapping_add(offset).cast(),
            ..plain
        })
    }

    /// Fills the rows from `host`. They have the data only after [`finish`](Self::finish).
    ///
    /// # Safety
    /// `host` has their bytes, and nothing uses them meanwhile.
    pub unsafe fn write(&self, rows: Rows, host: *const u8) -> Result<()> {
        self.copy(rows, |device, pitch, offset, plain| CUDA_MEMCPY2D {
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: device,
            dstPitch: pitch,
            srcHost: host.wrapping_add(offset).cast(),
            ..plain
        })
    }

    /// Waits for the writes.
    pub fn finish(&self) -> Result<()> {
        let _current = self.0.enter()?;
        // SAFETY: every context has a default stream.
        unsafe { cu!(cuStreamSynchronize(std::ptr::null_mut())) }
    }

    /// `describe` gets the device's address and pitch, the offset in host memory, and a copy from host to host to change.
    fn copy(&self, rows: Rows, describe: impl Fn(u64, usize, usize, CUDA_MEMCPY2D) -> CUDA_MEMCPY2D) -> Result<()> {
        let _current = self.0.enter()?;
        let pitch = usize::try_from(rows.stride).ok().filter(|pitch| (rows.len..=MAX_PITCH).contains(pitch));
        let (copies, height) = if pitch.is_some() { (1, rows.count) } else { (rows.count, 1) };
        for index in 0..copies {
            let address = rows.address.wrapping_add_signed(index as isize * rows.stride) as u64;
            let copy = describe(address, pitch.unwrap_or(rows.len), index * rows.len, on_host(rows.len, height));
            // SAFETY: the callers of `read` and `write` vouch for both sides.
            unsafe { cu!(cuMemcpy2DUnaligned_v2(&copy)) }?;
        }
        Ok(())
    }
}

fn on_host(width: usize, height: usize) -> CUDA_MEMCPY2D {
    CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        srcHost: std::ptr::null(),
        srcDevice: 0,
        srcArray: std::ptr::null_mut(),
        srcPitch: width,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        dstHost: std::ptr::null_mut(),
        dstDevice: 0,
        dstArray: std::ptr::null_mut(),
        dstPitch: width,
        WidthInBytes: width,
        Height: height,
    }
}
