//! Destinations, and the ways of storing to them.

/// The bytes in a cache line.
pub(crate) const LINE: usize = 64;
/// The bytes that a vector loop handles in one step.
pub(crate) const BLOCK: usize = 2 * LINE;

/// How bytes are written. The choice affects speed, never the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Ordinary stores, which leave the bytes in this core's cache.
    Cached,
    /// Stores that bypass the cache. A later release store publishes them, as it does ordinary ones.
    ///
    /// This is a hint. Short runs, bytes that cannot be brought to a 16-byte boundary, and processors other than x86-64
    /// and AArch64 get ordinary stores.
    Streaming,
    /// The processor's string copy. It stays in the cache, but replaces whole lines without reading them first, which pays
    /// where another core has them. A fold writes its first sink, and then copies that.
    ///
    /// This is a hint too. Short runs, a fold's first sink, and processors other than x86-64 get ordinary stores.
    StringCopy,
}

impl Store {
    /// For a copy to memory that only this core uses, and that its caches can hold. Past the first-level cache, a string
    /// copy saves reading the destination.
    #[inline(always)]
    pub fn for_private_copy(bytes: usize) -> Self {
        if bytes >= 16 << 10 { Self::StringCopy } else { Self::Cached }
    }
}

/// A destination.
#[derive(Clone, Copy, Debug)]
pub struct Sink {
    /// Its first byte.
    pub at: *mut u8,
    /// How to write it.
    pub store: Store,
}

/// The one or two destinations of a pass.
#[derive(Clone, Copy)]
pub(crate) struct Sinks {
    pub first: Sink,
    pub second: Option<Sink>,
}

impl Sinks {
    /// The sink whose alignment matters most.
    #[inline(always)]
    pub fn primary(self) -> Sink {
        self.second.filter(|second| second.store == Store::Streaming).unwrap_or(self.first)
    }

    /// The bytes before the primary sink's first whole cache line.
    #[inline(always)]
    pub fn head(self) -> usize {
        self.primary().at.addr().wrapping_neg() % LINE
    }

    /// Writes `value` with ordinary stores. The sinks must have room for it at `offset`.
    #[inline(always)]
    pub unsafe fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: the caller guarantees that the sinks are large enough.
        unsafe {
            self.first.at.add(offset).cast::<T>().write_unaligned(value);
            if let Some(second) = self.second {
                second.at.add(offset).cast::<T>().write_unaligned(value);
            }
        }
    }

    /// Writes `block` as each sink prefers. The sinks must have room for it at `offset`, the processor must have
    /// the instruction set that `WIDTH` names, and [`Self::fence`] must come before any other access to those bytes.
    #[inline(always)]
    pub unsafe fn write_block<const WIDTH: usize, T: Copy>(self, offset: usize, block: T) {
        // SAFETY: the contract is the caller's.
        unsafe {
            self.first.write_block::<WIDTH, T>(offset, block);
            if let Some(second) = self.second {
                second.write_block::<WIDTH, T>(offset, block);
            }
        }
    }

    /// Orders streaming stores before all later stores, which on x86-64 a release store alone does not do.
    #[inline(always)]
    pub fn fence(self) {
        #[cfg(target_arch = "x86_64")]
        if self.primary().store == Store::Streaming {
            // SAFETY: every x86-64 processor has SSE.
            unsafe { std::arch::x86_64::_mm_sfence() }
        }
    }
}

impl Sink {
    #[inline(always)]
    unsafe fn write_block<const WIDTH: usize, T: Copy>(self, offset: usize, block: T) {
        const { assert!(size_of::<T>() == BLOCK) };
        let to = self.at.wrapping_add(offset);
        #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
        if self.store == Store::Streaming && to.addr().is_multiple_of(16) {
            // SAFETY: the address is aligned, and the rest is the contract of `Sinks::write_block`.
            return unsafe { crate::registers::stream::<WIDTH, T>(to, block) };
        }
        // SAFETY: the caller guarantees that the sinks are large enough.
        unsafe { to.cast::<T>().write_unaligned(block) }
    }
}
