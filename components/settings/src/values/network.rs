//! Interfaces and addresses.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::items;
use crate::Invalid;

pub(crate) fn interfaces(text: &str) -> Result<Vec<String>, Invalid> {
    let check = |item: &str| {
        (is_interface_name(item) || item.parse::<IpNet>().is_ok())
            .then(|| item.to_owned())
            .ok_or_else(|| Invalid::new(item, "an interface name such as eth0 or a CIDR prefix such as 10.1.0.0/16"))
    };
    items(text, ',').map(check).collect()
}

fn is_interface_name(text: &str) -> bool {
    const LONGEST_IN_LINUX: usize = 15;
    // An address without a length is a mistake, not a name.
    text.len() <= LONGEST_IN_LINUX
        && text.parse::<IpAddr>().is_err()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
}

/// The TCP ports that a site has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    /// The lowest; not zero.
    pub first: u16,
    /// The highest; not below the first.
    pub last: u16,
    /// Whether this is UCX's range, which was not chosen with us in mind.
    pub is_inherited: bool,
}

/// `FIRST-LAST` or one port. `auto` is left to the configuration, which knows UCX's range.
pub(crate) fn port_range(text: &str) -> Result<Option<PortRange>, Invalid> {
    if text == "0" || text.eq_ignore_ascii_case("any") || text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Some(PortRange { first, last, is_inherited: false })),
        _ => Err(Invalid::new(text, "FIRST-LAST with ports from 1 to 65535, such as 11000-11100, or any, or auto")),
    }
}

/// `host:port`. The host is not looked up here.
pub(crate) fn endpoint(text: &str) -> Result<Option<String>, Invalid> {
    match text.rsplit_once(':') {
        None if text.is_empty() => Ok(None),
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(Some(text.to_owned())),
        _ => Err(Invalid::new(
            text,
            "host:port with a port up to 65535 or 0 for automatic, such as node0:29500 or [::1]:29500",
        )),
    }
}

fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
    }
}
