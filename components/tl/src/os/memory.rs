//! Memory that has no name, so that a killed job leaves nothing behind and the size of `/dev/shm` does not matter.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;

use super::{check, retry};

/// A file in memory that takes pages only as they are used.
pub fn sparse_file(len: usize) -> io::Result<File> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid to write.
    check(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    if limit.rlim_cur < len as u64 {
        // Trying would raise SIGXFSZ.
        return Err(io::Error::other("the file size limit (ulimit -f) is too low"));
    }
    // SAFETY: the name is a C string, and the new descriptor is owned by nothing else.
    let file = unsafe { File::from_raw_fd(check(libc::memfd_create(c"allhands".as_ptr(), libc::MFD_CLOEXEC))?) };
    file.set_len(len as u64)?;
    Ok(file)
}

/// Takes the pages of a range now, so that a shortage is an error here and not a signal later.
pub fn commit(file: &File, offset: usize, len: usize) -> io::Result<()> {
    // In older kernels any signal undoes the whole call, so under a profiler only a short one ever ends.
    const PIECE: usize = 128 << 10;
    let mut pieces = (0..len).step_by(PIECE).map(|done| (offset + done, PIECE.min(len - done)));
    match pieces.try_for_each(|(offset, len)| allocate(file, 0, offset, len)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::ENOMEM)) => {
            discard(file, offset, len).and(Err(error))
        }
        // Where the call is denied, the pages come on first use instead.
        _ => Ok(()),
    }
}

/// Gives the pages of a range back. They read as zero afterwards.
pub fn discard(file: &File, offset: usize, len: usize) -> io::Result<()> {
    allocate(file, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, offset, len)
}

fn allocate(file: &File, mode: i32, offset: usize, len: usize) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    retry(|| check(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as i64, len as i64) })).map(drop)
}

/// A whole file, mapped shared.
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
    /// Maps `file`, and keeps it out of core dumps, which would otherwise fill in every hole.
    pub fn new(file: &File, writable: bool) -> io::Result<Self> {
        let len = file.metadata()?.len() as usize;
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the new mapping, and the advice changes none of its contents.
        unsafe { libc::madvise(start, len, libc::MADV_DONTDUMP) };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// Asks for the pages to come from one NUMA node, whichever process touches them first. It is only a wish.
    pub fn prefer_numa_node(&self, node: u32) {
        const MPOL_PREFERRED: libc::c_long = 1;
        let mut mask = [0u64; 16];
        if let Some(word) = mask.get_mut(node as usize / 64) {
            *word = 1 << (node % 64);
            // SAFETY: the range is this mapping, and the mask has as many bits as are named.
            unsafe {
                libc::syscall(libc::SYS_mbind, self.start, self.len, MPOL_PREFERRED, mask.as_ptr(), 1024usize, 0usize)
            };
        }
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
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}
