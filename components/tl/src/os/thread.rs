//! Threads of our own in someone else's process.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::thread::{self, JoinHandle};

/// What a thread may use itself. UCX and NCCL run on some of them.
const STACK_BYTES: usize = 2 << 20;

/// Starts a thread that never takes one of the application's signals.
pub fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = thread_builder(name);
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = builder.spawn(run);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// From now on the thread takes an idle core when it wakes, or waits for its turn, but preempts nobody. A refusal is ignored.
pub fn schedule_as_batch(thread: &JoinHandle<()>) {
    // SAFETY: the thread has not been joined, and zeros are a valid `sched_param`.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t() as _, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

/// glibc takes the program's thread-local data out of each thread's stack, and Fortran programs have megabytes of it.
fn thread_builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES + thread_local_bytes())
}

fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, total: *mut c_void) -> c_int {
        // SAFETY: the loader passes one loaded object with its program headers, and the pointer that it was given.
        unsafe {
            let headers = (0..(*object).dlpi_phnum.into()).map(|index| &*(*object).dlpi_phdr.add(index));
            for header in headers.filter(|header| header.p_type == libc::PT_TLS) {
                *total.cast::<usize>() += (header.p_memsz + header.p_align) as usize;
            }
        }
        0
    }
    let mut total = 0usize;
    // SAFETY: `add` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut total).cast()) };
    total
}
