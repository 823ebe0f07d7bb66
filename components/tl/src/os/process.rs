//! Facts about this process.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use rustix::rand::GetRandomFlags;
use rustix::time::ClockId;

use super::errno::check;

/// One bit for each CPU that this thread may run on, without zero words at the end.
pub fn affinity() -> io::Result<Vec<u64>> {
    // SAFETY: the size is that of `mask`, which has the layout of a `cpu_set_t` of that many CPUs.
    read_mask(|mask| check(unsafe { libc::sched_getaffinity(0, size_of_val(mask), mask.as_mut_ptr().cast()) }))
}

/// The kernel refuses a mask that is shorter than its own, which may have more than a `cpu_set_t`'s 1,024 bits. That
/// is all that rustix can ask for.
fn read_mask(read: impl Fn(&mut [u64]) -> io::Result<i32>) -> io::Result<Vec<u64>> {
    const MOST_CPUS: usize = 1 << 16;
    let mut mask = vec![0; MOST_CPUS / 64];
    read(&mut mask)?;
    mask.truncate(mask.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1));
    Ok(mask)
}

/// Monotonic time that is good to a few milliseconds and costs a few nanoseconds.
#[inline]
pub fn coarse_clock() -> Duration {
    let now = rustix::time::clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The host's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The effective user.
pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The kernel's number for this thread.
pub fn thread_id() -> i64 {
    rustix::thread::gettid().as_raw_nonzero().get().into()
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
    // Some sandboxes deny the call.
    if rustix::rand::getrandom(&mut bytes[..], GetRandomFlags::empty()) != Ok(N) {
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_affinity_of_a_machine_with_8192_cpus_is_read() {
        let kernel = |mask: &mut [u64]| {
            *mask.get_mut(8191 / 64).ok_or(io::ErrorKind::InvalidInput)? = 1 << 63;
            Ok(0)
        };
        assert_eq!(read_mask(kernel).unwrap(), [vec![0; 127], vec![1 << 63]].concat());
    }
}
