//! Opens the way between nodes. A job on one node never gets here, and so never listens on a port.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use allhands_settings::{Settings, TransportName};
use allhands_tl::mesh::{self, MAX_ADDRESSES, Mesh};
use allhands_tl::tcp::Tcp;
use allhands_tl::{Network, os};

use super::oob::{Oob, agree};
use super::profile::Profile;
use crate::Error;
use crate::wire::{Reader, Writer};

pub(super) fn join(
    oob: &mut dyn Oob,
    mesh: &Arc<Mesh>,
    profiles: &[Profile],
    settings: &Settings,
) -> Result<(TransportName, Box<dyn Network>), Error> {
    route(oob, mesh, profiles, settings)?;
    if !settings.transports.allows(TransportName::Tcp) {
        return Err(Error::invalid("the job spans nodes, but UCC_TLS allows no transport between them; add tcp"));
    }
    Ok((TransportName::Tcp, Box::new(Tcp::new(mesh.clone(), settings.unexpected_limit))))
}

/// Lets the mesh reach every rank over TCP.
fn route(oob: &mut dyn Oob, mesh: &Mesh, profiles: &[Profile], settings: &Settings) -> Result<(), Error> {
    let is_confined = profiles.iter().all(|profile| profile.card.namespace == profiles[0].card.namespace);
    let interfaces = os::interfaces().map_err(Error::from);
    let published = interfaces.clone().and_then(|interfaces| {
        let addresses = mesh::to_publish(&interfaces, &settings.net, is_confined)?;
        let start = Writer::default().words([mesh.listen(&addresses)?.into(), addresses.len() as u64]);
        Ok(addresses.into_iter().fold(start, |writer, address| writer.bytes(&as_v6(address).octets())))
    });
    let addresses = agree(oob, 16 + 16 * MAX_ADDRESSES, published, decode)?;
    mesh.route(addresses, interfaces?);
    Ok(())
}

fn as_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

fn decode(reader: &mut Reader) -> Option<Vec<SocketAddr>> {
    let [port, count] = reader.words()?;
    (0..count)
        .map(|_| Some(SocketAddr::new(Ipv6Addr::from(reader.bytes::<16>()?).to_canonical(), port as u16)))
        .collect()
}
