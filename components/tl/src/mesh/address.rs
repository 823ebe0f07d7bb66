//! Which addresses a rank publishes, and in which order a peer tries them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use crate::os::Interface;

/// The most addresses that one rank publishes.
pub const MAX_ADDRESSES: usize = 6;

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
pub(super) fn in_order_of_promise(published: &[SocketAddr], own: &[Interface]) -> Vec<SocketAddr> {
    let is_ours = |candidate: &SocketAddr| own.iter().any(|interface| interface.address == candidate.ip());
    let (ours, mut others): (Vec<_>, Vec<_>) = published.iter().copied().partition(is_ours);
    others.sort_by_key(|candidate| {
        !own.iter().any(|interface| shares_prefix(interface.address, candidate.ip(), interface.prefix))
    });
    if others.is_empty() { ours } else { others }
}

/// Listens on a free port of the one address, or of all if there are several.
pub(super) fn listen(addresses: &[IpAddr]) -> io::Result<Socket> {
    let address = match addresses {
        [only] => *only,
        _ if addresses.iter().all(IpAddr::is_ipv4) => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

fn is_named(interface: &Interface, name: &str) -> bool {
    let (address, prefix) = name.split_once('/').unwrap_or((name, "128"));
    match (address.parse(), prefix.parse()) {
        (Ok(address), Ok(prefix)) => shares_prefix(address, interface.address, prefix),
        _ => interface.name == name,
    }
}

fn shares_prefix(a: IpAddr, b: IpAddr, prefix: u32) -> bool {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= prefix.min(32),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= prefix.min(128),
        _ => false,
    }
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
        assert_eq!(in_order_of_promise(&peer, &host()), [peer[2], peer[1]]);
        assert_eq!(in_order_of_promise(&peer[..1], &host()), [peer[0]]);
    }
}
