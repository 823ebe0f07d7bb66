//! Blocking reads and writes that survive signals and still end on time.
//!
//! A signal interrupts a call on a socket that has a timeout, and calling again starts the timeout afresh. Under a
//! profiler's timer it would never run out. So each attempt here gets only the time that is left.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use socket2::Socket;

/// To the kernel, a timeout of zero means none.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// A blocking socket on which a read or a write fails with [`io::ErrorKind::TimedOut`] after `timeout` without a byte.
#[derive(Debug)]
pub(super) struct TimedSocket {
    pub socket: Socket,
    pub timeout: Duration,
}

impl TimedSocket {
    pub fn new(socket: Socket, timeout: Duration) -> io::Result<Self> {
        // Only TCP has this option.
        let _ = socket.set_tcp_nodelay(true);
        socket.set_nonblocking(false)?;
        Ok(Self { socket, timeout })
    }

    fn retry(&self, mut attempt: impl FnMut(Duration) -> io::Result<usize>) -> io::Result<usize> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        let started = Instant::now();
        loop {
            let time_left = self.timeout.saturating_sub(started.elapsed());
            match attempt(time_left.max(SHORTEST_TIMEOUT)) {
                Err(error) if error.kind() == Interrupted && !time_left.is_zero() => {}
                Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => return Err(TimedOut.into()),
                outcome => return outcome,
            }
        }
    }
}

impl Read for &TimedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|timeout| {
            self.socket.set_read_timeout(Some(timeout))?;
            (&self.socket).read(buffer)
        })
    }
}

impl Write for &TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|timeout| {
            self.socket.set_write_timeout(Some(timeout))?;
            self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
