//! Where a rank can be called: which addresses it publishes, and in which order a peer tries them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;

use allhands_schedule::Rank;
use allhands_tl::os::Interface;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::hello::Secret;

/// The most TCP addresses that one rank publishes.
pub(crate) const MAX_ADDRESSES: usize = 6;
const UNIX_PREFIX: &str = "allhands-";

/// How to call a rank from its own network namespace, and the secret that it expects from anywhere.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// Equal for ranks that can meet on a unix socket: one kernel, one network namespace, one user.
    pub namespace: u64,
    /// The name of its unix socket, if it has one.
    pub unix_name: Option<u64>,
    pub secret: Secret,
}

/// Every rank's addresses.
pub(crate) struct Directory {
    own_namespace: u64,
    addresses: Vec<Address>,
    /// Only a job that spans nodes has these.
    routes: OnceLock<Routes>,
}

struct Routes {
    published: Vec<Vec<SocketAddr>>,
    interfaces: Vec<Interface>,
}

impl Directory {
    pub fn new(rank: Rank, addresses: Vec<Address>) -> Self {
        Self { own_namespace: addresses[rank as usize].namespace, addresses, routes: OnceLock::new() }
    }

    pub(super) fn add_routes(&self, published: Vec<Vec<SocketAddr>>, interfaces: Vec<Interface>) {
        self.routes.get_or_init(|| Routes { published, interfaces });
    }

    pub(super) fn secret_of(&self, rank: Rank) -> Secret {
        self.addresses[rank as usize].secret
    }

    /// `None` unless the peer has a unix socket that can be reached from here.
    pub(super) fn unix_address_of(&self, peer: Rank) -> Option<SockAddr> {
        let address = &self.addresses[peer as usize];
        address.unix_name.filter(|_| address.namespace == self.own_namespace).map(unix_address)
    }

    /// The best comes first.
    pub(super) fn network_addresses_of(&self, peer: Rank) -> Vec<SocketAddr> {
        let Some(routes) = self.routes.get() else { return Vec::new() };
        best_first(&routes.published[peer as usize], &routes.interfaces)
    }
}

/// A name in the abstract namespace, which leaves no file behind.
pub(super) fn unix_address(name: u64) -> SockAddr {
    SockAddr::unix(format!("\0{UNIX_PREFIX}{name:016x}")).expect("the name is short")
}

/// The name in a path of `/proc/net/unix`, if that is a rank's socket.
pub(super) fn unix_name_in(path: &str) -> Option<u64> {
    u64::from_str_radix(path.strip_prefix('@')?.strip_prefix(UNIX_PREFIX)?, 16).ok()
}

/// The addresses to offer: those that `wanted` names (interfaces or CIDR prefixes), or else all that another host could
/// use. A job that stays in one network namespace offers only loopback.
pub fn to_publish(interfaces: &[Interface], wanted: &[String], is_confined: bool) -> io::Result<Vec<IpAddr>> {
    let is_link_local = |address| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let usable = || interfaces.iter().filter(|interface| !is_link_local(interface.address));
    let mut chosen: Vec<_> = match wanted {
        [] if is_confined => usable().filter(|interface| interface.address.is_loopback()).take(1).collect(),
        [] => usable().filter(|interface| !interface.address.is_loopback()).collect(),
        _ => wanted.iter().flat_map(|name| usable().filter(move |interface| is_named(interface, name))).collect(),
    };
    chosen.truncate(MAX_ADDRESSES);
    if chosen.is_empty() {
        let have: Vec<_> = usable().map(|it| format!("{} {}/{}", it.name, it.address, it.prefix)).collect();
        let what = if wanted.is_empty() { "that peers could reach" } else { "that ALLHANDS_NET names" };
        return Err(io::Error::other(format!("this host has no address {what}; it has: {}", have.join(", "))));
    }
    Ok(chosen.iter().map(|interface| interface.address).collect())
}

/// A peer's addresses, with those on one of our subnets first. One that we have ourselves, such as a container bridge's,
/// leads back to this host, so it counts only if the peer has no other.
fn best_first(published: &[SocketAddr], own: &[Interface]) -> Vec<SocketAddr> {
    let is_ours = |candidate: &SocketAddr| own.iter().any(|interface| interface.address == candidate.ip());
    let subnets: Vec<_> = own.iter().filter_map(|own| IpNet::new(own.address, own.prefix as u8).ok()).collect();
    let (ours, mut others): (Vec<_>, Vec<_>) = published.iter().copied().partition(is_ours);
    others.sort_by_key(|candidate| !subnets.iter().any(|subnet| subnet.contains(&candidate.ip())));
    if others.is_empty() { ours } else { others }
}

fn is_named(interface: &Interface, name: &str) -> bool {
    interface.name == name || name.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&interface.address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        let all = [
            ("lo", "127.0.0.1", 8),
            ("docker0", "172.17.0.1", 16),
            ("eth0", "10.1.0.5", 24),
            ("eth0", "fe80::5", 64),
            ("ib0", "fd00::5", 64),
        ];
        all.map(|(name, address, prefix)| Interface { name: name.into(), address: address.parse().unwrap(), prefix })
            .into()
    }

    fn published(wanted: &[&str], is_confined: bool) -> Result<String, String> {
        let wanted: Vec<_> = wanted.iter().map(|name| name.to_string()).collect();
        to_publish(&host(), &wanted, is_confined).map(|all| format!("{all:?}")).map_err(|error| error.to_string())
    }

    #[test]
    fn the_default_is_all_that_could_be_reached() {
        assert_eq!(published(&[], false).unwrap(), "[172.17.0.1, 10.1.0.5, fd00::5]");
        assert_eq!(published(&[], true).unwrap(), "[127.0.0.1]");
    }

    #[test]
    fn the_setting_picks_by_name_or_prefix() {
        assert_eq!(published(&["ib0", "10.0.0.0/8"], false).unwrap(), "[fd00::5, 10.1.0.5]");
        assert!(
            published(&["eth7"], false).unwrap_err().contains("ALLHANDS_NET names; it has: lo 127.0.0.1/8, docker0")
        );
    }

    #[test]
    fn a_shared_subnet_is_tried_first_and_our_own_address_only_alone() {
        let peer = ["172.17.0.1:1", "192.168.0.6:1", "10.1.0.6:1"].map(|address| address.parse().unwrap());
        assert_eq!(best_first(&peer, &host()), [peer[2], peer[1]]);
        assert_eq!(best_first(&peer[..1], &host()), [peer[0]]);
    }
}
