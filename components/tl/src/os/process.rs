//! Facts about this process, and its threads.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::check;

/// One bit for each CPU.
pub type CpuSet = [u64; 16];

/// The CPUs that this thread may run on.
pub fn affinity() -> io::Result<CpuSet> {
    let mut cpus = CpuSet::default();
    // SAFETY: the size is that of `cpus`, which has the layout of a `cpu_set_t`.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&cpus), cpus.as_mut_ptr().cast()) })?;
    Ok(cpus)
}

/// Monotonic time that is good to a few milliseconds and costs a few nanoseconds.
#[inline]
pub fn coarse_clock() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The host's name.
pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the last zero in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

/// The effective user.
pub fn user_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// The kernel's number for this thread.
pub fn thread_id() -> i64 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

/// How often this thread has lost its core while it could still run.
pub fn preemptions() -> u64 {
    // SAFETY: all zeros is a value of this plain C structure, which is valid to write.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw as u64
    }
}

/// Bytes fit for a secret.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the length is that of `bytes`.
    if unsafe { libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), N, 0) } != N as i64 {
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

/// Starts a thread that never takes one of the application's signals.
pub fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(256 << 10).spawn(run);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}
