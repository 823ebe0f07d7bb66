//! What socket2 does not wrap: listening in one call, credentials and descriptors.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use socket2::{SockAddr, Socket, Type};

use super::errno::check;

/// The segments that Linux sends without an acknowledgement, at first and after a pause.
const INITIAL_WINDOW: u32 = 10;

/// A non-blocking socket with which to connect to a TCP or unix address, or to listen at one.
pub fn socket_for(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    // Both judge a link by its delay, which our bursts mislead: BBR paces them far too slowly, and CUBIC ends its slow start
    // with too small a window for data in both directions. BBR's pacing would outlast a later change.
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr") || name.starts_with(b"cubic")) {
        // Any user may pick Reno. If that fails, the connection is only slower.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

/// A non-blocking listener at a TCP or unix address. On IPv6 it takes IPv4 callers too.
pub fn listen_at(address: &SockAddr) -> io::Result<Socket> {
    let socket = socket_for(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // The connections of the job before would otherwise keep a fixed port taken for a minute.
    socket.set_reuse_address(address.as_socket().is_some_and(|address| address.port() != 0))?;
    socket.bind(address)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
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

/// The bytes that were written to a TCP socket, and that have not been on the wire yet.
pub fn unsent_bytes(socket: &Socket) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as libc::Ioctl, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// How many more segments of a TCP socket neither the peer's window nor congestion control would hold back. It is zero
/// before Linux 5.4, which does not tell the window.
pub fn free_segments(socket: &Socket) -> io::Result<u32> {
    // SAFETY: it has only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let value = (&raw mut info).cast();
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `len` is the size of `info`.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut len) })?;
    let peers_window = info.tcpi_snd_wnd.checked_div(info.tcpi_snd_mss).unwrap_or(0);
    Ok(peers_window.min(info.tcpi_snd_cwnd).min(INITIAL_WINDOW).saturating_sub(info.tcpi_unacked))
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
    use std::time::Duration;

    use socket2::Domain;

    use super::*;

    #[test]
    fn no_connection_is_left_with_bbr_or_cubic() {
        let address = std::net::SocketAddr::from(([127, 0, 0, 1], 0));
        let name = listen_at(&address.into()).unwrap().tcp_congestion().unwrap();
        assert!(!name.starts_with(b"bbr") && !name.starts_with(b"cubic"), "{}", name.escape_ascii());
    }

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
