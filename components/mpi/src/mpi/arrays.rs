//! A caller's arrays, whose elements have a size that depends on the ABI or on the function.

use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut as pointer;

use super::{Handle, Mpi, abi, pmpi};

/// Of `int`, or of `MPI_Count` or `MPI_Aint`.
#[derive(Clone, Copy)]
pub struct Ints {
    address: usize,
    is_wide: bool,
}

impl Ints {
    /// # Safety
    /// The array is valid at every index that will be used.
    #[inline]
    pub unsafe fn new(address: usize, is_wide: bool) -> Self {
        Self { address, is_wide }
    }

    #[inline]
    pub fn get(self, index: usize) -> i64 {
        // SAFETY: the promise to `new`.
        unsafe {
            match self.is_wide {
                true => pointer::<i64>(self.address).add(index).read(),
                false => pointer::<c_int>(self.address).add(index).read().into(),
            }
        }
    }

    #[inline]
    pub fn set(self, index: usize, value: i64) {
        // SAFETY: the promise to `new`.
        unsafe {
            match self.is_wide {
                true => pointer::<i64>(self.address).add(index).write(value),
                false => pointer::<c_int>(self.address).add(index).write(value as c_int),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Handles {
    mpi: &'static Mpi,
    ints: Ints,
}

impl Handles {
    /// # Safety
    /// The array is valid at every index that will be used.
    #[inline]
    pub unsafe fn new(mpi: &'static Mpi, address: usize) -> Self {
        Self { mpi, ints: Ints { address, is_wide: mpi.handle_bytes() == size_of::<i64>() } }
    }

    #[inline]
    pub fn get(self, index: usize) -> Handle {
        self.mpi.handle(self.ints.get(index) as usize)
    }

    #[inline]
    pub fn set(self, index: usize, handle: Handle) {
        self.ints.set(index, handle.0 as i64);
    }

    pub fn address_of(self, index: usize) -> usize {
        self.ints.address + index * self.mpi.handle_bytes()
    }
}

/// The caller may have asked to ignore them, and then nothing is written.
#[derive(Clone, Copy)]
pub struct Statuses {
    mpi: &'static Mpi,
    address: Option<usize>,
}

impl Statuses {
    /// # Safety
    /// The array is ignored, or valid at every index that will be used.
    #[inline]
    pub unsafe fn new(mpi: &'static Mpi, address: usize) -> Self {
        Self { mpi, address: (address != mpi.address(abi::STATUSES_IGNORE) && address != 0).then_some(address) }
    }

    /// As an argument for the MPI.
    pub fn address_of(self, index: usize) -> usize {
        let stride = self.mpi.number(abi::STATUS_BYTES) as usize;
        self.address.map_or(self.mpi.address(abi::STATUS_IGNORE), |address| address + index * stride)
    }

    /// Some fields are the MPI's secret, so it does the writing.
    #[inline]
    pub fn set_empty(self, index: usize) {
        if self.address.is_some() {
            // SAFETY: the promise to `new`.
            let _ = unsafe { pmpi!(Request_get_status(self.mpi.request_null, &mut 0, self.address_of(index))) };
            self.set_error(index, abi::SUCCESS);
        }
    }

    pub fn is_empty(self, index: usize) -> bool {
        let is = |offset, value| {
            self.field(index, offset).is_some_and(|field| field.get(0) == self.mpi.number(value).into())
        };
        is(abi::SOURCE_OFFSET, abi::ANY_SOURCE) && is(abi::TAG_OFFSET, abi::ANY_TAG)
    }

    pub fn set_error(self, index: usize, code: c_int) {
        if let Some(field) = self.field(index, abi::ERROR_OFFSET) {
            field.set(0, code.into());
        }
    }

    fn field(self, index: usize, offset: abi::Number) -> Option<Ints> {
        self.address
            .map(|_| Ints { address: self.address_of(index) + self.mpi.number(offset) as usize, is_wide: false })
    }
}
