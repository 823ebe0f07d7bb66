//! Opens the way between nodes. A job on one node never gets here, and so never listens on a port.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use allhands_cl::Fabric;
use allhands_matching::Share;
use allhands_schedule::Rank;
use allhands_settings::{Settings, TransportName};
use allhands_tl::mpi::Mpi;
use allhands_tl::tcp::Tcp;
use allhands_tl::ucp::{self, Ucp, Worker};
use allhands_tl::{Network, os};

use super::fabric::{self, DEVICES_BYTES, Devices};
use super::oob::{NUMBER_BYTES, Oob, agree};
use super::profile::{self, Profile};
use crate::control::{self, Control, MAX_ADDRESSES};
use crate::error::{Error, ErrorKind};
use crate::log::{self, Log};

/// The most that a rank's port and addresses take on the wire.
const ADDRESSES_BYTES: usize = 2 * NUMBER_BYTES + 17 * MAX_ADDRESSES;

/// The open way between nodes.
pub(super) struct Opened {
    pub name: TransportName,
    pub fabric: Fabric,
    pub link: Box<dyn Network>,
}

pub(super) fn join(
    oob: &mut dyn Oob,
    control: &Control,
    profiles: &[Profile],
    nodes: &[u32],
    settings: &Settings,
    log: &Log,
) -> Result<Opened, Error> {
    let Settings { transports, .. } = settings;
    let mpi = oob.message_passing().filter(|_| transports.allows(TransportName::Mpi));
    let fallback = match mpi {
        Some(_) => Some(TransportName::Mpi),
        None => Some(TransportName::Tcp).filter(|tcp| transports.allows(*tcp)),
    };
    let allows_ucp = transports.allows(TransportName::Ucp);
    if fallback.is_none() && !allows_ucp {
        return Err(Error::invalid(
            "UCC_TLS allows no transport between some ranks; add shm for ranks on one node, and tcp or ucp for others",
        ));
    }
    let share = Share::of(profile::unexpected_limit(profiles), profiles.len() - 1);
    let ucx = if allows_ucp { join_ucx(oob, share, fallback, settings, log)? } else { None };
    let ucx_has_rdma = ucx.as_ref().is_some_and(|(_, has_rdma)| *has_rdma);
    let mut ucp = ucx.map(|(ucp, _)| ucp);
    // Only now, since UCX has no other ports than those of its range, which ours may come from too.
    let devices = publish_addresses(oob, control, profiles, settings, ucx_has_rdma)?;
    let opened = |name, link: Box<dyn Network>| Opened { name, fabric: fabric::of_job(name, &devices), link };
    if let Some(link) = &mut ucp {
        let reached = reach_next_node(link, oob.rank(), profiles, nodes, settings);
        if let (Err(cause), Some(fallback)) = (&reached, fallback) {
            log.warn(format_args!("{}", fallback_note(oob.rank(), fallback, cause)));
        }
        let has_reached = if fallback.is_some() { Ok(reached.is_ok()) } else { reached.map(|()| true) };
        if agree(oob, 1, has_reached)?.contains(&false) {
            ucp = None;
        }
    }
    if let Some(ucp) = ucp {
        return Ok(opened(TransportName::Ucp, Box::new(ucp)));
    }
    if let Some(calls) = mpi {
        return Ok(opened(TransportName::Mpi, Box::new(Mpi::new(calls, oob.rank() as Rank, oob.size(), share))));
    }
    let tcp = Tcp::new(oob.rank() as Rank, Box::new(control.clone()), share).map_err(Error::from);
    agree(oob, 0, tcp.as_ref().map(drop).map_err(Error::clone))?;
    Ok(opened(TransportName::Tcp, Box::new(tcp?)))
}

/// Each rank connects to one of the next node, so that closed ports show while the job can still do without UCX.
fn reach_next_node(
    ucp: &mut Ucp,
    me: usize,
    profiles: &[Profile],
    nodes: &[u32],
    settings: &Settings,
) -> Result<(), Error> {
    let ranks_of = |node: u32| (0..nodes.len()).filter(move |rank| nodes[*rank] == node);
    // A node goes by its lowest rank.
    let next = nodes.iter().copied().filter(|node| *node > nodes[me]).min().unwrap_or(0);
    let index = ranks_of(nodes[me]).take_while(|rank| *rank < me).count();
    let peer = ranks_of(next).cycle().nth(index).expect("a node has ranks");
    if ucp.reach(peer as Rank, settings.link_timeout) {
        return Ok(());
    }
    let host = profiles[peer].process().host;
    let advice = "UCX_NET_DEVICES chooses the network, and UCX_TCP_PORT_RANGE the ports";
    Err(Error::new(ErrorKind::PeerLost, format!("rank {peer} on {host} cannot be reached through UCX; {advice}")))
}

/// Gives `None` on all ranks if any has no use for UCX, and otherwise also whether it does RDMA on this rank.
fn join_ucx(
    oob: &mut dyn Oob,
    share: Share,
    fallback: Option<TransportName>,
    settings: &Settings,
    log: &Log,
) -> Result<Option<(Ucp, bool)>, Error> {
    let opened = open_ucx(oob, fallback, settings, log);
    let address_len = |opened: &Option<(Worker, Vec<u8>)>| opened.as_ref().map_or(0, |(_, address)| address.len());
    let lens = agree(oob, NUMBER_BYTES, opened.as_ref().map(address_len).map_err(Error::clone))?;
    let Some((worker, address)) = opened?.filter(|_| !lens.contains(&0)) else { return Ok(None) };
    let longest = lens.into_iter().max().unwrap_or(0);
    let addresses = agree(oob, NUMBER_BYTES + longest, Ok(Box::<[u8]>::from(address)))?;
    if oob.rank() == 0 {
        log.with(|| tracing::info!("using {}", worker.findings()));
    }
    let has_rdma = worker.findings().has_rdma();
    // Without RDMA, UCX stages GPU memory itself, and more slowly than we do.
    let takes_device_memory = settings.ucx_force_gpu || has_rdma;
    let options = ucp::Options { share, link_timeout: settings.link_timeout, takes_device_memory };
    // SAFETY: these are the ranks' addresses, as their workers gave them.
    let ucp = unsafe { Ucp::new(worker, oob.rank() as Rank, addresses, options) }.map_err(Error::from);
    agree(oob, 0, ucp.as_ref().map(drop).map_err(Error::clone))?;
    ucp.map(|ucp| Some((ucp, has_rdma)))
}

/// This rank's worker and its address, if UCX was asked for or does RDMA here. Failing is an error only without a
/// fallback.
fn open_ucx(
    oob: &dyn Oob,
    fallback: Option<TransportName>,
    settings: &Settings,
    log: &Log,
) -> Result<Option<(Worker, Vec<u8>)>, Error> {
    let is_asked_for = settings.transports.names(TransportName::Ucp) || fallback.is_none();
    if !is_asked_for && !ucp::has_rdma_hardware() {
        return Ok(None);
    }
    let worker = Worker::open(settings.ucx_library.as_deref(), oob.size());
    let (cause, fallback) =
        match (worker.and_then(|worker| worker.address().map(|address| (worker, address))), fallback) {
            (Ok((worker, _)), Some(fallback)) if !is_asked_for && !worker.findings().has_rdma() => {
                (worker.findings().to_string(), fallback)
            }
            (Ok(opened), _) => return Ok(Some(opened)),
            (Err(error), Some(fallback)) => (error.to_string(), fallback),
            (Err(error), None) => return Err(error.into()),
        };
    let note = fallback_note(oob.rank(), fallback, &cause);
    match is_asked_for {
        true => log.warn(format_args!("{note}")),
        false => log.with(|| tracing::info!("{note}")),
    }
    Ok(None)
}

fn fallback_note(rank: usize, fallback: TransportName, cause: &dyn Display) -> String {
    format!("the job uses {fallback}, not ucp, because of rank {rank} on {}: {cause}", log::host())
}

/// Listens on TCP, and tells the control plane where every rank does. Gives all ranks' devices.
fn publish_addresses(
    oob: &mut dyn Oob,
    control: &Control,
    profiles: &[Profile],
    settings: &Settings,
    ucx_has_rdma: bool,
) -> Result<Vec<Devices>, Error> {
    let is_confined = profiles.iter().all(|profile| profile.address.namespace == profiles[0].address.namespace);
    let interfaces = os::interfaces()
        .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot list the network interfaces: {cause}")));
    let own = interfaces.clone().and_then(|interfaces| {
        let addresses = control::to_publish(&interfaces, &settings.net, is_confined)?;
        let (listener, port) = control::listen_on_network(&addresses, settings.port_range)?;
        control.listen(listener);
        let first = interfaces.iter().find(|interface| interface.address == addresses[0]);
        Ok(((port, addresses), Devices::probe(first.map(|interface| &interface.name[..]), ucx_has_rdma)))
    });
    let with_port = |(port, addresses): (u16, Vec<IpAddr>)| {
        addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()
    };
    let (published, devices): (Vec<_>, _) = agree(oob, ADDRESSES_BYTES + DEVICES_BYTES, own)?.into_iter().unzip();
    control.add_routes(published.into_iter().map(with_port).collect(), interfaces?);
    Ok(devices)
}
