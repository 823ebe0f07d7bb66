//! Opens the way between nodes. A job on one node never gets here, and so never listens on a port.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use allhands_schedule::Rank;
use allhands_settings::{Settings, TransportName};
use allhands_tl::mesh::{self, MAX_ADDRESSES, Mesh};
use allhands_tl::tcp::Tcp;
use allhands_tl::ucp::{self, Ucp, Worker};
use allhands_tl::{Network, os};

use super::oob::{Oob, agree};
use super::profile::Profile;
use crate::Error;
use crate::log::{self, Log};
use crate::wire::{Reader, Writer};

pub(super) fn join(
    oob: &mut dyn Oob,
    mesh: &Arc<Mesh>,
    profiles: &[Profile],
    settings: &Settings,
    log: &Log,
) -> Result<(TransportName, Box<dyn Network>), Error> {
    let [allows_tcp, allows_ucp] =
        [TransportName::Tcp, TransportName::Ucp].map(|name| settings.transports.allows(name));
    if !allows_tcp && !allows_ucp {
        return Err(Error::invalid(
            "UCC_TLS allows no transport between some ranks; add shm for ranks on one node, and tcp or ucp for others",
        ));
    }
    route(oob, mesh, profiles, settings)?;
    if allows_ucp && let Some(ucp) = join_ucx(oob, settings, log)? {
        return Ok((TransportName::Ucp, Box::new(ucp)));
    }
    Ok((TransportName::Tcp, Box::new(Tcp::new(mesh.clone(), settings.unexpected_limit))))
}

/// Gives `None` on all ranks if any has no use for UCX.
fn join_ucx(oob: &mut dyn Oob, settings: &Settings, log: &Log) -> Result<Option<Ucp>, Error> {
    let opened = open_ucx(oob, settings, log);
    let address_len = |opened: &Option<(Worker, Vec<u8>)>| opened.as_ref().map_or(0, |(_, address)| address.len());
    let mine =
        opened.as_ref().map(|opened| Writer::default().words([address_len(opened) as u64])).map_err(Error::clone);
    let lens = agree(oob, 8, mine, |reader| reader.words().map(|[len]| len as usize))?;
    let Some((worker, address)) = opened?.filter(|_| !lens.contains(&0)) else { return Ok(None) };
    let longest = lens.into_iter().max().unwrap_or(0);
    let addresses = agree(oob, longest, Ok(Writer(address)), |reader| Some(reader.0.into()))?;
    if oob.rank() == 0 {
        log.with(|| tracing::info!("using {}", worker.findings()));
    }
    // SAFETY: these are the ranks' addresses, and UCX does not read the padding after one.
    let ucp =
        unsafe { Ucp::new(worker, oob.rank() as Rank, addresses, settings.unexpected_limit, settings.link_timeout) }
            .map_err(Error::from);
    agree(oob, 0, ucp.as_ref().map(|_| Writer::default()).map_err(Error::clone), |_| Some(()))?;
    ucp.map(Some)
}

/// This rank's worker and its address, if UCX was asked for or does RDMA here. Failing is an error only without TCP.
fn open_ucx(oob: &dyn Oob, settings: &Settings, log: &Log) -> Result<Option<(Worker, Vec<u8>)>, Error> {
    let has_fallback = settings.transports.allows(TransportName::Tcp);
    let is_asked_for = settings.transports.names(TransportName::Ucp) || !has_fallback;
    if !is_asked_for && !ucp::has_rdma_hardware() {
        return Ok(None);
    }
    let worker = Worker::open(settings.ucx_library.as_deref(), oob.size());
    let cause = match worker.and_then(|worker| worker.address().map(|address| (worker, address))) {
        Ok((worker, address)) if is_asked_for || worker.findings().has_rdma() => return Ok(Some((worker, address))),
        Ok((worker, _)) => worker.findings().to_string(),
        Err(error) if has_fallback => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    let note = format!("the job uses tcp, not ucp, because of rank {} on {}: {cause}", oob.rank(), log::host());
    match is_asked_for {
        true => log.warn(format_args!("{note}")),
        false => log.with(|| tracing::info!("{note}")),
    }
    Ok(None)
}

/// Lets the mesh reach every rank over TCP.
fn route(oob: &mut dyn Oob, mesh: &Mesh, profiles: &[Profile], settings: &Settings) -> Result<(), Error> {
    let is_confined = profiles.iter().all(|profile| profile.card.namespace == profiles[0].card.namespace);
    let interfaces = os::interfaces()
        .map_err(|cause| Error::new(crate::ErrorKind::Io, format!("cannot list the network interfaces: {cause}")));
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
