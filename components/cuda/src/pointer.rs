//! What the driver knows about an address.

use std::ffi::c_void;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUmemorytype, CUresult};

use crate::api::{self, Code};
use crate::driver_version;
use crate::error::{Result, check};

/// One allocation of device memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// Never used again in this process, unlike the address.
    pub id: u64,
    /// The first byte.
    pub base: usize,
    /// The number of bytes.
    pub len: usize,
    /// The GPU's number in this process.
    pub device: usize,
    /// Whether it migrates between host and device.
    pub is_managed: bool,
    /// Whether another process can map it. Pools and the virtual memory API give memory that it cannot.
    pub is_exportable: bool,
    pub(crate) context: usize,
}

impl Allocation {
    /// Whether a kernel on that GPU can use it without access to a peer.
    pub fn is_reachable_from(&self, device: usize) -> bool {
        self.is_managed || self.device == device
    }

    /// The allocation that holds `address`, unless that is host memory. It creates no context.
    pub fn at(address: usize) -> Result<Option<Self>> {
        if let Err(unusable) = driver_version() {
            return if is_device_memory(address) { Err(unusable) } else { Ok(None) };
        }
        let mut found = Self::default();
        let mut kind = 0u32;
        let mut device = 0i32;
        let mut managed = 0u32;
        let mut exportable = 0u32;
        let attributes: [(_, *mut c_void); 8] = [
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast()),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut device).cast()),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut managed).cast()),
            (CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (&raw mut exportable).cast()),
            (CU_POINTER_ATTRIBUTE_BUFFER_ID, (&raw mut found.id).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut found.base).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut found.len).cast()),
            (CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut found.context).cast()),
        ];
        let mut names = attributes.map(|(name, _)| name);
        let mut values = attributes.map(|(_, value)| value);
        // SAFETY: each value has room for its attribute, and any address may be asked about.
        let code = unsafe { api::cuPointerGetAttributes(8, names.as_mut_ptr(), values.as_mut_ptr(), address as u64) };
        if WITHOUT_DEVICE_MEMORY.iter().any(|known| *known as Code == code) {
            return Ok(None);
        }
        check("cuPointerGetAttributes", code)?;
        let device = device as usize;
        let is_managed = managed != 0;
        let is_exportable = exportable != 0;
        let is_on_device = kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 || is_managed;
        Ok(is_on_device.then_some(Self { device, is_managed, is_exportable, ..found }))
    }

    /// Whether all of these bytes lie inside.
    pub fn holds(&self, address: usize, len: usize) -> bool {
        address.checked_sub(self.base).is_some_and(|offset| offset <= self.len && len <= self.len - offset)
    }
}

/// Asks only what a driver of any age knows. One that cannot answer has made no allocation.
fn is_device_memory(address: usize) -> bool {
    let mut kind = 0u32;
    let mut name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    // SAFETY: the value has room for the attribute, and any address may be asked about.
    let code = unsafe { api::cuPointerGetAttributes(1, &mut name, &mut (&raw mut kind).cast(), address as u64) };
    code == 0 && kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32
}

/// The answers of a driver that is loaded but not in use, or that could not start.
const WITHOUT_DEVICE_MEMORY: [CUresult; 7] = [
    CUresult::CUDA_ERROR_NOT_INITIALIZED,
    CUresult::CUDA_ERROR_DEINITIALIZED,
    CUresult::CUDA_ERROR_STUB_LIBRARY,
    CUresult::CUDA_ERROR_NO_DEVICE,
    CUresult::CUDA_ERROR_SYSTEM_NOT_READY,
    CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
    CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
];
