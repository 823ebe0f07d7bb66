//! Heap memory for messages, reused so that the steady state allocates nothing.

use allhands_schedule::{Borrowed, Fault, Region};

/// Idle memory beyond this goes back to the allocator.
const KEPT_BYTES: usize = 8 << 20;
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

/// Memory that a link lends out for reading.
pub(crate) fn lend(bytes: &[u8]) -> Borrowed<'_> {
    // SAFETY: the region is used only through the borrow, which keeps the bytes as they are.
    Borrowed::new(unsafe { Region::new(bytes.as_ptr(), bytes.len()) })
}

/// The bytes of a region in host memory that an operation sends.
pub(crate) fn bytes_of(region: &Region) -> &[u8] {
    if region.is_empty() {
        return &[];
    }
    // SAFETY: whoever made the region vouched that it is readable and unchanged while an operation has it.
    unsafe { std::slice::from_raw_parts(region.start(), region.len()) }
}

/// The bytes of a region in host memory that is an operation's destination.
pub(crate) fn destination_bytes(region: &mut Region) -> &mut [u8] {
    if region.is_empty() {
        return &mut [];
    }
    // SAFETY: whoever made the region vouched that it is writable, and that nothing else changes it meanwhile.
    unsafe { std::slice::from_raw_parts_mut(region.start(), region.len()) }
}
