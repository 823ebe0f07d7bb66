//! Where the ranks meet.
//!
//! Every rank calls [`Place::of`], and must come to the same place from its own variables and settings. The server
//! then takes the first free address with [`Place::listen`], while the clients try all [`Place::candidates`]. Any
//! other rank that has children listens at a place [of its own](Place::for_relay), which its parent passes on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use allhands_tl::os;
use socket2::{SockAddr, Socket};

use super::error::{failure, refusal};
use super::identity::Identity;
use crate::settings::{PortRange, Settings, printable};
use crate::{ErrorKind, Result};

/// Below the range from which Linux picks ports for outgoing connections, and below torchrun's usual ones.
const AUTOMATIC_PORTS: std::ops::Range<u32> = 20_000..29_000;
const CANDIDATES: u32 = 16;
/// Shares no factor with the number of ports, so the candidates differ.
const CANDIDATE_STRIDE: u32 = 557;

pub(super) enum Place {
    /// An abstract unix socket, which leaves no file behind.
    Local(String),
    Network {
        host: String,
        addresses: Vec<IpAddr>,
        ports: Vec<u16>,
    },
}

impl Place {
    pub fn of(identity: &Identity, settings: &Settings) -> Result<Self> {
        let chosen = settings.rendezvous.as_deref().and_then(|endpoint| endpoint.rsplit_once(':'));
        let found =
            (chosen.is_none() && identity.spans_hosts).then(|| identity.find_first_host(settings.start_timeout));
        let found = found.transpose()?;
        match chosen.or(found.as_deref().map(|host| (host, "0"))) {
            None | Some((_, "0")) if identity.job.is_empty() => {
                Err(refusal("the job has no name; set ALLHANDS_JOB to one that no other job has"))
            }
            None => Ok(Self::Local(format!(
                "\0allhands-start-{}-{:08x}{:016x}",
                os::user_id(),
                identity.short_digest(),
                identity.digest() as u64
            ))),
            Some((host, port)) => match port.parse().map_err(refusal)? {
                0 => Self::on_network(host, automatic_ports(identity.short_digest(), settings.port_range)),
                port => Self::on_network(host, vec![port]),
            },
        }
    }

    fn on_network(host: &str, ports: Vec<u16>) -> Result<Self> {
        let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs();
        let found = found.map_err(|cause| refusal(format!("cannot find the host {}: {cause}", printable(host))))?;
        Ok(Self::Network { host: printable(host), addresses: found.map(|address| address.ip()).collect(), ports })
    }

    /// Where a rank other than the first listens, whose connection to its parent comes from `own_address`.
    pub fn for_relay(&self, rank: usize, own_address: &SockAddr, opened: Option<PortRange>) -> Self {
        match self {
            Self::Local(name) => Self::Local(format!("{name}-{rank}")),
            Self::Network { .. } => {
                let addresses =
                    Vec::from_iter(self.widened(own_address.clone()).as_socket().map(|address| address.ip()));
                let in_range = opened.iter().flat_map(|range| (range.first..=range.last).rev());
                // UCX's range was sized for UCX alone.
                let ports = in_range.chain(opened.is_none_or(|range| range.is_inherited).then_some(0)).collect();
                Self::Network { host: os::host_name(), addresses, ports }
            }
        }
    }

    /// Where to call a relay, which the server at `server` has said to be at `told`.
    pub fn address_of_relay(&self, rank: usize, told: SocketAddr, server: &SockAddr) -> io::Result<SockAddr> {
        match (self, server.as_socket()) {
            (Self::Local(name), _) => SockAddr::unix(format!("{name}-{rank}")),
            (_, Some(server)) if told.ip().is_loopback() && !server.ip().is_loopback() => {
                Ok(SocketAddr::new(server.ip(), told.port()).into())
            }
            _ => Ok(told.into()),
        }
    }

    /// Every address at which rank 0 may be, the likeliest first.
    pub fn candidates(&self) -> Vec<SockAddr> {
        match self {
            Self::Local(name) => SockAddr::unix(name).into_iter().collect(),
            Self::Network { addresses, ports, .. } => {
                ports.iter().flat_map(|port| addresses.iter().map(|ip| SocketAddr::new(*ip, *port).into())).collect()
            }
        }
    }

    pub fn listen(&self, rank: usize) -> Result<Socket> {
        let mut cause = io::Error::from(io::ErrorKind::AddrNotAvailable);
        let mut taken_port = None;
        for address in self.candidates() {
            // A port that is taken on one of the host's addresses is most likely another job's.
            let port = address.as_socket().map(|address| address.port());
            if port.is_some() && port == taken_port {
                continue;
            }
            match os::listen_at(&if rank == 0 { self.widened(address) } else { address }) {
                Ok(listener) => return Ok(listener),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => (cause, taken_port) = (error, port),
                Err(error) if taken_port.is_none() => cause = error,
                Err(_) => {}
            }
        }
        let advice = match (cause.kind(), self) {
            (io::ErrorKind::AddrInUse, Self::Local(_)) => "; another job has the same name, so set ALLHANDS_JOB",
            (io::ErrorKind::AddrInUse, _) if rank > 0 => "; ALLHANDS_PORT_RANGE is too small",
            (io::ErrorKind::AddrInUse, _) => "; the port is taken, so choose another, or 0 for automatic",
            (io::ErrorKind::AddrNotAvailable, _) => "; ALLHANDS_RENDEZVOUS must name the host of rank 0",
            _ => "",
        };
        Err(failure(ErrorKind::Io, format!("rank {rank} cannot listen at {self}: {cause}{advice}")))
    }

    /// Many hosts resolve their own name to loopback, which is not where the others will call.
    fn widened(&self, address: SockAddr) -> SockAddr {
        let is_own_name = |host: &str| host != "localhost" && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
        match (self, address.as_socket()) {
            (Self::Network { host, .. }, Some(found)) if found.ip().is_loopback() && is_own_name(host) => {
                SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), found.port()).into()
            }
            _ => address,
        }
    }

    /// Whether the other end may be talked to. On the network only the job's name can tell.
    pub fn admits(&self, socket: &Socket) -> bool {
        !matches!(self, Self::Local(_)) || os::peer_user(socket).is_ok_and(|user| user == os::user_id())
    }
}

/// The ports that rank 0 tries, which follow from a digest of the job's name.
fn automatic_ports(digest: u32, opened: Option<PortRange>) -> Vec<u16> {
    // UCX's range may differ between hosts, whose ranks would then never meet.
    let (range, stride) = match opened.filter(|range| !range.is_inherited) {
        Some(PortRange { first, last, .. }) => (u32::from(first)..u32::from(last) + 1, 1),
        None => (AUTOMATIC_PORTS, CANDIDATE_STRIDE),
    };
    let count = range.len() as u32;
    (0..CANDIDATES.min(count)).map(|index| (range.start + (digest % count + index * stride) % count) as u16).collect()
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(_) => f.write_str("the job's socket on this host"),
            Self::Network { host, ports, .. } if ports.len() == 1 => write!(f, "{host}:{}", ports[0]),
            Self::Network { host, ports, .. } => {
                write!(f, "{host}:{} or {} other automatic ports", ports[0], ports.len() - 1)
            }
        }
    }
}
