//! What socket2 does not wrap: waiting, credentials and descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::Duration;

use socket2::Socket;

use super::{check, retry};

/// Waits until a socket has data, a connection or an error, and says which have.
pub fn await_readable<'a>(
    sockets: impl Iterator<Item = &'a Socket>,
    timeout: Option<Duration>,
) -> io::Result<Vec<bool>> {
    poll(sockets, libc::POLLIN, timeout)
}

/// Waits until a socket has room, has connected or has an error, and says which have.
pub fn await_writable<'a>(sockets: impl Iterator<Item = &'a Socket>, timeout: Duration) -> io::Result<Vec<bool>> {
    match poll(sockets, libc::POLLOUT, Some(timeout)) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Vec::new()),
        ready => ready,
    }
}

fn poll<'a>(
    sockets: impl Iterator<Item = &'a Socket>,
    events: i16,
    timeout: Option<Duration>,
) -> io::Result<Vec<bool>> {
    let entry = |socket: &Socket| libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 };
    let mut entries: Vec<_> = sockets.map(entry).collect();
    let millis = timeout.map_or(-1, |timeout| timeout.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
    // SAFETY: the count is that of `entries`.
    check(unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) })?;
    Ok(entries.iter().map(|entry| entry.revents != 0).collect())
}

/// Writes everything, without SIGPIPE.
pub fn send_all(socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match socket.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The user at the other end of a unix socket.
pub fn peer_user(socket: &Socket) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
    let (value, mut len) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `len` is the size of `peer`.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) })?;
    Ok(peer.uid)
}

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

const RIGHTS_LEN: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

/// Runs `call` on a message of one byte and one descriptor, and gives the descriptor that it holds afterwards.
fn with_rights(descriptor: RawFd, call: impl Fn(&mut libc::msghdr) -> isize) -> io::Result<RawFd> {
    // SAFETY: both are plain C structures, for which all zeros is a value.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    (rights.header.cmsg_len, rights.descriptor) = (RIGHTS_LEN as _, descriptor);
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), RIGHTS_LEN as _);
    retry(|| check(call(&mut message)))?;
    Ok(rights.descriptor)
}

/// Passes an open file through a unix socket.
pub fn send_descriptor(socket: &Socket, file: &File) -> io::Result<()> {
    // SAFETY: `with_rights` gives a message whose pointers and lengths are valid.
    with_rights(file.as_raw_fd(), |message| unsafe { libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL) })
        .map(drop)
}

/// Takes the file that [`send_descriptor`] passed.
pub fn receive_descriptor(socket: &Socket) -> io::Result<File> {
    // SAFETY: `with_rights` gives a message whose pointers and lengths are valid.
    match with_rights(-1, |message| unsafe { libc::recvmsg(socket.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC) })? {
        -1 => Err(io::Error::other("no descriptor arrived; is the limit on open files (ulimit -n) reached?")),
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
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
