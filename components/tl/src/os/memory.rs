//! Memory that has no name, so that a killed job leaves nothing behind and the size of `/dev/shm` does not matter.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::Resource;

/// A file in memory that takes pages only as they are used.
pub fn sparse_file(len: usize) -> io::Result<File> {
    check_size_limit(len)?;
    let file = File::from(rustix::fs::memfd_create(c"allhands", MemfdFlags::CLOEXEC)?);
    file.set_len(len as u64)?;
    Ok(file)
}

/// Writes to a file, and makes it longer if need be.
pub fn write_at(file: &File, offset: usize, bytes: &[u8]) -> io::Result<()> {
    check_size_limit(offset + bytes.len())?;
    file.write_all_at(bytes, offset as u64)
}

/// Going past the limit would raise SIGXFSZ.
fn check_size_limit(len: usize) -> io::Result<()> {
    match rustix::process::getrlimit(Resource::Fsize).current {
        Some(limit) if limit < len as u64 => {
            Err(io::Error::new(io::ErrorKind::FileTooLarge, "the file size limit (ulimit -f) is too low"))
        }
        _ => Ok(()),
    }
}

/// Takes the pages of a range now, so that a shortage is an error here and not a signal later.
pub fn commit(file: &File, offset: usize, len: usize) -> io::Result<()> {
    // In older kernels any signal undoes the whole call, so under a profiler only a short one ever ends.
    const PIECE: usize = 128 << 10;
    for done in (0..len).step_by(PIECE) {
        match allocate(file, FallocateFlags::empty(), offset + done, PIECE.min(len - done)) {
            Ok(()) => {}
            Err(shortage @ (Errno::NOSPC | Errno::NOMEM)) => {
                discard(file, offset, len)?;
                return Err(shortage.into());
            }
            // Where the call is denied, the pages come on first use instead.
            Err(_) => break,
        }
    }
    Ok(())
}

/// Gives the pages of a range back. They read as zero afterwards.
pub fn discard(file: &File, offset: usize, len: usize) -> io::Result<()> {
    Ok(allocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?)
}

fn allocate(file: &File, mode: FallocateFlags, offset: usize, len: usize) -> Result<(), Errno> {
    retry_on_intr(|| rustix::fs::fallocate(file, mode, offset as u64, len as u64))
}

/// The start of a file, mapped shared.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping only hands out raw pointers, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes of `file` read-only, and keeps them out of core dumps, which would fill in every hole.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe { rustix::mm::mmap(std::ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        // SAFETY: the range is the new mapping, and the advice changes none of its contents.
        let _ = unsafe { rustix::mm::madvise(start, len, Advice::LinuxDontDump) };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// Lets this process write some whole pages.
    pub fn make_writable(&self, range: Range<usize>) -> io::Result<()> {
        // Linux takes an empty range, but QEMU refuses it.
        if range.is_empty() {
            return Ok(());
        }
        let flags = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the range lies in this mapping, and loses no permission.
        Ok(unsafe { rustix::mm::mprotect(self.start_of(&range).cast(), range.len(), flags) }?)
    }

    /// Asks for some pages to come from one NUMA node, whichever process touches them first. The kernel may ignore it.
    pub fn prefer_numa_node(&self, range: Range<usize>, node: u32) {
        const MPOL_PREFERRED: libc::c_long = 1;
        let mut mask = [0u64; 16];
        let start = self.start_of(&range);
        if let Some(word) = mask.get_mut(node as usize / 64) {
            *word = 1 << (node % 64);
            // SAFETY: the range lies in this mapping, and the mask has as many bits as are named.
            unsafe {
                libc::syscall(libc::SYS_mbind, start, range.len(), MPOL_PREFERRED, mask.as_ptr(), 1024usize, 0usize)
            };
        }
    }

    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start().wrapping_add(range.start)
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The number of bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and those who took pointers keep it alive.
        let _ = unsafe { rustix::mm::munmap(self.start().cast(), self.len) };
    }
}
