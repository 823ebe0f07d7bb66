//! Opens the sockets on which a rank is called.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use allhands_settings::PortRange;
use allhands_tl::os;
use socket2::Socket;

use super::address::unix_address;

/// Listens on a unix socket with a random name, which it gives too.
pub(crate) fn listen_locally() -> io::Result<(Socket, u64)> {
    let name = u64::from_le_bytes(os::random()?);
    Ok((os::listen_at(&unix_address(name))?, name))
}

/// Listens on a TCP port of the one address, or of all if there are several. Gives the port too.
pub(crate) fn listen_on_network(addresses: &[IpAddr], ports: Option<PortRange>) -> io::Result<(Socket, u16)> {
    let address = match addresses {
        [only] => *only,
        _ if addresses.iter().all(IpAddr::is_ipv4) => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    let Some(PortRange { first, last, is_inherited }) = ports else { return listen_on_port(address, 0) };
    // From the top, because UCX takes its ports from the bottom.
    for port in (first..=last).rev() {
        match listen_on_port(address, port) {
            Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {}
            outcome => return outcome,
        }
    }
    match is_inherited {
        // The range was sized for UCX alone. If other ports are blocked, set-up finds that out.
        true => listen_on_port(address, 0),
        false => Err(io::Error::other(format!(
            "no port of ALLHANDS_PORT_RANGE={first}-{last} is free; each rank of a host needs one"
        ))),
    }
}

/// Gives the port too, which the kernel chooses if `port` is 0.
fn listen_on_port(address: IpAddr, port: u16) -> io::Result<(Socket, u16)> {
    let socket = os::listen_at(&SocketAddr::new(address, port).into())?;
    let bound = socket.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
    Ok((socket, bound.port()))
}
