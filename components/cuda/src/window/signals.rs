//! The words that the streams of several processes wait on. They are host memory, so that a rank can release its own
//! stream without a CUDA call, which a waiting free would block.
//!
//! The memory is a System V segment: a number is enough to attach it, and it goes with the last process that has.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, Release};

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};

use crate::error::{Error, Result, cu};
use crate::{Context, MAX_MEMBERS, api};

const BYTES: usize = 4096;
const WORD_BYTES: usize = 4;
const READY_BYTE: usize = 0;
const ABORTED_BYTE: usize = 1;

/// A word for each receiver and sender; see `Signal` in `kernels/windows.cu`.
pub(super) struct Signals {
    context: Arc<Context>,
    pub id: i32,
    start: usize,
    /// Where the GPU finds them; zero until they are registered.
    pub device_address: usize,
}

impl Signals {
    pub fn create(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: it takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, BYTES, libc::IPC_CREAT | 0o600) };
        if id < 0 {
            return Err(last_error("shmget"));
        }
        let attached = Self::attach(context, id);
        // SAFETY: the command reads no buffer. Linux lets others attach a segment that is marked like this.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        attached
    }

    pub fn attach(context: &Arc<Context>, id: i32) -> Result<Self> {
        // SAFETY: the kernel chooses where to map it.
        let start = unsafe { libc::shmat(id, std::ptr::null(), 0) };
        if start.addr() == usize::MAX {
            return Err(last_error("shmat"));
        }
        let mut signals = Self { context: context.clone(), id, start: start.expose_provenance(), device_address: 0 };
        let _current = context.enter()?;
        let mut address = 0;
        // SAFETY: a segment has at least a page, which stays mapped until it has been unregistered.
        unsafe {
            cu!(cuMemHostRegister_v2(start, BYTES, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP))?;
            cu!(cuMemHostGetDevicePointer_v2(&mut address, start, 0))?;
        }
        signals.device_address = address as usize;
        Ok(signals)
    }

    pub fn device_word(&self, receiver: usize, sender: usize) -> usize {
        self.device_address + offset_of(receiver, sender)
    }

    pub fn is_ready(&self, receiver: usize, sender: usize) -> bool {
        self.byte(offset_of(receiver, sender) + READY_BYTE).load(Relaxed) != 0
    }

    /// Ends all of a rank's waits, now and later.
    pub fn abort(&self, receiver: usize) {
        for sender in 0..MAX_MEMBERS {
            self.byte(offset_of(receiver, sender) + ABORTED_BYTE).store(1, Release);
        }
    }

    fn byte(&self, offset: usize) -> &AtomicU8 {
        assert!(offset < BYTES);
        // SAFETY: the byte is in the page, and all others write single bytes too.
        unsafe { &*std::ptr::with_exposed_provenance(self.start + offset) }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: these undo `attach`. The GPU keeps its own hold on the page for as long as that is registered.
        unsafe {
            if self.device_address != 0 {
                self.context.release(|| api::cuMemHostUnregister(start));
            }
            libc::shmdt(start);
        }
    }
}

fn offset_of(receiver: usize, sender: usize) -> usize {
    (receiver * MAX_MEMBERS + sender) * WORD_BYTES
}

fn last_error(function: &str) -> Error {
    Error::Unavailable(format!("{function} failed: {}", io::Error::last_os_error()))
}
