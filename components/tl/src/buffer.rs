//! Heap memory for chunks, reused so that the steady state allocates nothing.

use allhands_schedule::{Fault, Region};

/// Idle memory beyond this goes back to the allocator.
const KEPT_BYTES: usize = 16 << 20;
const SMALLEST: usize = 64;

/// Idle buffers by size class. A buffer's length is a power of two.
#[derive(Default)]
pub(crate) struct BufferPool {
    classes: [Vec<Vec<u8>>; 24],
    idle_bytes: usize,
}

impl BufferPool {
    /// A buffer of at least `len` bytes.
    pub fn take(&mut self, len: usize) -> Result<Vec<u8>, Fault> {
        let size = len.max(SMALLEST).next_power_of_two();
        if let Some(buffer) = self.classes.get_mut(size.ilog2() as usize).ok_or(Fault::OutOfMemory)?.pop() {
            self.idle_bytes -= size;
            return Ok(buffer);
        }
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(size).map_err(|_| Fault::OutOfMemory)?;
        buffer.resize(size, 0);
        Ok(buffer)
    }

    pub fn give(&mut self, buffer: Vec<u8>) {
        if self.idle_bytes + buffer.len() <= KEPT_BYTES {
            self.idle_bytes += buffer.len();
            self.classes[buffer.len().ilog2() as usize].push(buffer);
        }
    }
}

/// The first `len` bytes of a buffer, which its owner keeps alive and untouched while a schedule uses them.
pub(crate) fn region_of(buffer: &mut [u8], len: usize) -> Region {
    // SAFETY: the bytes are valid now, and the transports' contract says when a region that they gave out expires.
    unsafe { Region::new(buffer[..len].as_mut_ptr(), len) }
}

/// The bytes of a region that a schedule has passed in for the length of one call.
pub(crate) fn bytes_of(region: &Region) -> &[u8] {
    if region.is_empty() {
        return &[];
    }
    // SAFETY: whoever made the region vouched that it is readable and unchanged while a transport uses it.
    unsafe { std::slice::from_raw_parts(region.start(), region.len()) }
}
