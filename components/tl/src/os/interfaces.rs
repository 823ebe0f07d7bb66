//! The host's network addresses.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use super::errno::check;

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address.
    pub address: IpAddr,
    /// The leading bits that its subnet shares.
    pub prefix: u32,
}

/// Every IPv4 and IPv6 address of the interfaces that are up.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is valid to write.
    check(unsafe { libc::getifaddrs(&mut list) })?;
    // SAFETY: each link is null or an entry of the list, which lives until it is freed below.
    let entries = std::iter::successors(unsafe { list.as_ref() }, |entry| unsafe { entry.ifa_next.as_ref() });
    let found = entries.filter(|entry| entry.ifa_flags & libc::IFF_UP as u32 != 0).filter_map(|entry| {
        // SAFETY: an entry has a C string for a name, and addresses that are null or as long as their family says.
        let name = unsafe { CStr::from_ptr(entry.ifa_name) };
        // SAFETY: as above.
        let address = unsafe { ip(entry.ifa_addr) }?;
        // SAFETY: as above.
        let mask = unsafe { ip(entry.ifa_netmask) }?;
        let prefix = match mask {
            IpAddr::V4(mask) => mask.to_bits().leading_ones(),
            IpAddr::V6(mask) => mask.to_bits().leading_ones(),
        };
        Some(Interface { name: name.to_string_lossy().into_owned(), address, prefix })
    });
    let found = found.collect();
    // SAFETY: nothing refers to the list any more.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

/// # Safety
/// `address` is null, or as long as its family says.
unsafe fn ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure this is.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                Some(address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}
