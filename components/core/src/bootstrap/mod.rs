//! Joins a job: meets the other ranks, maps the memory of those on this node, and opens the network if there are more.
//!
//! Every rank goes through the same rounds and carries its own errors into them, so all end with the same outcome.

mod cgroup;
mod fabric;
mod host;
mod network;
mod node;
mod oob;
mod oversubscription;
mod profile;

use std::sync::Arc;

use allhands_cl::check_algorithm_names;
use allhands_control::Process;
use allhands_schedule::Rank;
use allhands_settings::{Config, TransportName};
use allhands_tl::{Links, Router, os};
use host::Host;
pub use oob::{Oob, Solo};
use oversubscription::CpuLimits;
use profile::{HOST_NAME_BYTES, PROFILE_BYTES, Profile};
use socket2::Socket;

use crate::control::{self, Address, Control, Directory, ReactorThread};
use crate::error::Error;
use crate::job::{Job, Options};
use crate::log::{self, Log};
use crate::team::Registry;

/// All that a context is made of.
pub(crate) struct Joined {
    pub job: Job,
    pub control: Control,
    pub reactor: ReactorThread,
    pub registry: Arc<Registry>,
    pub router: Router,
}

/// What a rank sets up by itself.
struct Local {
    config: Config,
    log: Log,
    unix_listener: Option<Socket>,
    profile: Profile,
}

pub(crate) fn join(oob: &mut dyn Oob, config: Result<Config, Error>, options: Options) -> Result<Joined, Error> {
    if oob.rank() >= oob.size() || Rank::try_from(oob.size()).is_err() {
        return Err(Error::invalid(format!("the out-of-band exchange says rank {} of {}", oob.rank(), oob.size())));
    }
    let rank = oob.rank() as Rank;

    // Who the ranks are.
    let limits = CpuLimits::probe();
    let local = config.and_then(|config| prepare(oob, config, &limits, options.shared_bytes));
    let own_profile = local.as_ref().map(|local| local.profile.clone()).map_err(Error::clone);
    let profiles = oob::agree(oob, PROFILE_BYTES, own_profile)?;
    let Local { config, log, unix_listener, .. } = local?;
    let settings = config.settings();
    profile::check_protocols(&profiles)?;
    profile::check_settings(&profiles)?;
    let id = profiles[0].nonce;
    let processes: Arc<[Process]> = profiles.iter().map(Profile::process).collect();

    // The control plane's thread, which also hands out this rank's shared memory.
    let registry = Arc::new(Registry::default());
    let control_config = allhands_control::Config {
        rank,
        processes: processes.clone(),
        link_timeout: settings.link_timeout,
        stall_report: settings.stall_report,
    };
    let directory = Directory::new(rank, profiles.iter().map(|profile| profile.address).collect());
    let spawned = Control::spawn(id, control_config, directory, registry.clone()).map_err(Error::from);
    let limits = oob::agree_on_any_length(oob, spawned.as_ref().map(|_| limits).map_err(Error::clone))?;
    let oversubscription =
        oversubscription::ranks_per_cpu(profiles.iter().map(|profile| profile.host.kernel).zip(&limits));
    let (control, reactor) = spawned?;
    if let Some(listener) = unix_listener {
        control.listen(listener);
    }

    // The transports. UCC's tl/ucp covers the ranks of a node too, so those who name it expect them to share memory.
    let may_share = settings.transports.allows(TransportName::Shm) || settings.transports.names(TransportName::Ucp);
    let mut node = node::join(oob, &control, &profiles, may_share)?;
    if let Some(trouble) = &node.trouble {
        log.warn(format_args!("rank {rank} on {} cannot share memory, and uses the network: {trouble}", log::host()));
    }
    let spans_nodes = node.of_rank.iter().any(|node| *node != 0);
    let opened =
        spans_nodes.then(|| network::join(oob, &control, &profiles, &node.of_rank, &settings, &log)).transpose()?;
    let fabric = opened.as_ref().map(|opened| opened.fabric).unwrap_or_default();
    let (network, transport) = opened.map(|opened| (opened.name, opened.link)).unzip();

    // A peer that cannot be reached must show now, while an MPI can still fall back. On one node no data needs the
    // control plane's links, so it only goes on dialling.
    let started = control.start();
    oob::agree(oob, 0, if spans_nodes { started.and_then(|()| control.check_reachability()) } else { Ok(()) })?;

    let locations = profile::locations(&profiles, &node.of_rank, settings.topology.as_deref());
    node.shm.set_distances(|peer| profile::distance(locations[rank as usize], locations[peer as usize]));
    // A single copy makes the sender wait for its receiver, which takes long if they share a core.
    if settings.single_copy.unwrap_or_else(|| oversubscription <= 1.0 && !allhands_tl::os::has_seccomp_filter()) {
        node.shm.allow_single_copy(settings.single_copy.is_some());
    }
    let job = Job {
        id,
        rank,
        processes,
        locations,
        oversubscription,
        network,
        fabric,
        config,
        settings,
        options,
        log,
        heap: node.heap,
    };
    let router = Router::new(Links::new(rank, node.shm, transport), profiles.len());
    Ok(Joined { job, control, reactor, registry, router })
}

fn prepare(oob: &dyn Oob, config: Config, limits: &CpuLimits, heap_bytes: usize) -> Result<Local, Error> {
    let settings = config.settings();
    check_algorithm_names(&settings.tuning).map_err(Error::invalid)?;
    for (_, tuning) in config.section_tunings() {
        check_algorithm_names(&tuning).map_err(Error::invalid)?;
    }
    let pretend_node = match &settings.nodes {
        // A context without an OOB has one rank, whatever the job's placement says.
        Some(nodes) if oob.size() > 1 => nodes.node_of(oob.rank(), oob.size())?,
        _ => 0,
    };
    let log = Log::new(&settings)?;
    let warn = |error: &std::io::Error| {
        log.warn(format_args!(
            "rank {} on {} has no unix socket, and uses the network: {error}",
            oob.rank(),
            log::host()
        ));
    };
    let (unix_listener, unix_name) = control::listen_locally().inspect_err(warn).ok().unzip();
    let host = Host::probe(&limits.affinity);
    let profile = Profile {
        pretend_node,
        host_name: os::host_name().bytes().take(HOST_NAME_BYTES).collect(),
        pid: std::process::id(),
        address: Address { namespace: host.namespace(), unix_name, secret: os::random()? },
        host,
        nonce: u64::from_le_bytes(os::random()?),
        settings: profile::shared_settings(&config, &settings),
        heap_bytes,
        unexpected_limit: settings.unexpected_limit,
        protocol: profile::PROTOCOL,
    };
    Ok(Local { config, log, unix_listener, profile })
}
