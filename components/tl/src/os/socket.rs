//! What socket2 does not wrap: waiting, credentials and descriptors.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use socket2::Socket;

use super::errno::check;

/// Waits until a socket has data, a connection or an error, and says which have.
pub fn await_readable<'a>(
    sockets: impl Iterator<Item = &'a Socket>,
    timeout: Option<Duration>,
) -> io::Result<Vec<bool>> {
    let entry = |socket: &Socket| libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = sockets.map(entry).collect();
    let millis = timeout.map_or(-1, |timeout| timeout.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
    // SAFETY: the count is that of `entries`.
    check(unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) })?;
    Ok(entries.iter().map(|entry| entry.revents != 0).collect())
}

/// Writes everything, without SIGPIPE.
pub fn send_all(socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let sent = retry_on_intr(|| rustix::net::send(socket, bytes, SendFlags::NOSIGNAL))?;
        bytes = &bytes[sent..];
    }
    Ok(())
}

/// The bytes that were written to a TCP socket, and that the peer's host has not acknowledged.
pub fn unacknowledged_bytes(socket: &Socket) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// The user at the other end of a unix socket.
pub fn peer_user(socket: &Socket) -> io::Result<u32> {
    // rustix takes the PID for non-zero, but it is zero if the peer is in another PID namespace.
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
    let value = (&raw mut peer).cast();
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: `len` is the size of `peer`.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) })?;
    Ok(peer.uid)
}

/// Passes an open file through a unix socket.
pub fn send_descriptor(socket: &Socket, file: &File) -> io::Result<()> {
    let descriptors = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    // A descriptor travels only along with data.
    retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Takes the file that [`send_descriptor`] passed.
pub fn receive_descriptor(socket: &Socket) -> io::Result<File> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next()
        && let Some(descriptor) = descriptors.next()
    {
        return Ok(descriptor.into());
    }
    Err(io::Error::other("no descriptor arrived; is the limit on open files (ulimit -n) reached?"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::thread::JoinHandleExt;

    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_descriptor_arrives_through_a_profilers_signals() {
        extern "C" fn tick(_: i32) {}
        let (sender, receiver) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
        receiver.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGPROF, tick as extern "C" fn(i32) as libc::sighandler_t) };
        let waiter = std::thread::spawn(move || receive_descriptor(&receiver));
        for _ in 0..50 {
            std::thread::sleep(Duration::from_millis(1));
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGPROF) };
        }
        let _ = send_descriptor(&sender, &File::open("/dev/null").unwrap());
        waiter.join().unwrap().unwrap();
    }
}
