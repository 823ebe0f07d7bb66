//! Reading another process's memory.

use std::io::{self, IoSliceMut};

use super::errno::check;

/// Fills each buffer from its address in the process with this id, all from one address space.
pub fn read_process<const N: usize>(pid: u32, parts: [(usize, &mut [u8]); N]) -> io::Result<()> {
    let remote = parts.each_ref().map(|(address, buffer)| libc::iovec {
        iov_base: std::ptr::without_provenance_mut(*address),
        iov_len: buffer.len(),
    });
    let local = parts.map(|(_, buffer)| IoSliceMut::new(buffer));
    let wanted: usize = local.iter().map(|buffer| buffer.len()).sum();
    // SAFETY: an `IoSliceMut` has the layout of an `iovec`, and only those buffers are written. The kernel checks the rest.
    let read = unsafe { libc::process_vm_readv(pid as _, local.as_ptr().cast(), N as _, remote.as_ptr(), N as _, 0) };
    if check(read)? as usize == wanted { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Whether a seccomp filter may be watching this thread's system calls. Nothing tells whether it would kill for a read.
pub fn has_seccomp_filter() -> bool {
    // SAFETY: the option takes no arguments.
    let mode = unsafe { libc::prctl(libc::PR_GET_SECCOMP) };
    // An error can be the filter's own answer.
    mode != libc::SECCOMP_MODE_DISABLED as libc::c_int
}
