//! Joins a job: meets the other ranks, maps the memory of those on this node, and opens the network if there are more.
//!
//! Every rank goes through the same rounds and carries its own errors into them, so all end with the same outcome.

mod cgroup;
mod crowding;
mod host;
mod network;
mod node;
mod oob;
mod profile;

use std::sync::Arc;

use allhands_cl::{Location, check_algorithm_names};
use allhands_schedule::Rank;
use allhands_settings::{Config, Settings, TransportName};
use allhands_tl::Router;
use allhands_tl::mesh::{Card, Mesh};
use allhands_tl::shm::Heap;
use crowding::CpuLimits;
use host::Host;
pub use oob::{Oob, Solo};
use profile::{PROFILE_BYTES, Profile};

use crate::diagnosis::Board;
use crate::log::{self, Log};
use crate::{Error, Options};

/// What a context knows about its job. It never changes.
pub(crate) struct Job {
    /// Equal on all ranks of this job, and on no others.
    pub id: u64,
    pub rank: Rank,
    pub hosts: Vec<String>,
    pub locations: Vec<Location>,
    pub crowding: f64,
    /// The transport between nodes, if there are several.
    pub network: Option<TransportName>,
    pub config: Config,
    pub settings: Settings,
    pub log: Log,
    pub mesh: OpenMesh,
    pub board: Arc<Board>,
    pub heap: Option<Arc<Heap>>,
    pub on_failure: Option<fn(&Error, &Settings)>,
}

impl Job {
    pub fn size(&self) -> usize {
        self.hosts.len()
    }
}

/// What a rank sets up by itself.
struct Local {
    log: Log,
    mesh: OpenMesh,
    profile: Profile,
}

/// Stops the mesh's thread when dropped, as when set-up fails.
pub(crate) struct OpenMesh(Arc<Mesh>);

impl std::ops::Deref for OpenMesh {
    type Target = Arc<Mesh>;

    fn deref(&self) -> &Arc<Mesh> {
        &self.0
    }
}

impl Drop for OpenMesh {
    fn drop(&mut self) {
        self.close();
    }
}

pub(crate) fn join(
    oob: &mut dyn Oob,
    config: Result<Config, Error>,
    options: &Options,
) -> Result<(Job, Router), Error> {
    if oob.rank() >= oob.size() || Rank::try_from(oob.size()).is_err() {
        return Err(Error::invalid(format!("the out-of-band exchange says rank {} of {}", oob.rank(), oob.size())));
    }
    let board = Arc::new(Board::default());
    let limits = CpuLimits::probe();
    let local = config.clone().and_then(|config| prepare(oob, &config, &limits, board.clone()));
    let mine = local.as_ref().map(|local| local.profile.encode()).map_err(Error::clone);
    let profiles = oob::agree(oob, PROFILE_BYTES, mine, Profile::decode)?;
    let Local { log, mesh, .. } = local?;
    let config = config?;
    let settings = config.settings();
    profile::check_settings(&profiles)?;
    let limits = oob::agree_on_any_length(oob, limits.encode(), CpuLimits::decode)?;
    let crowding = crowding::crowding(profiles.iter().map(|profile| profile.host.kernel).zip(&limits));

    mesh.introduce(profiles.iter().map(|profile| profile.card).collect());
    // UCC's tl/ucp covers the ranks of a node too, so those who name it expect them to share memory.
    let may_share = settings.transports.allows(TransportName::Shm) || settings.transports.names(TransportName::Ucp);
    let wishes =
        node::Wishes { may_share, heap_bytes: options.shared_bytes, unexpected_limit: settings.unexpected_limit };
    let node = node::join(oob, &mesh, &profiles, &wishes)?;
    if let Some(trouble) = &node.trouble {
        log.warn(format_args!(
            "rank {} on {} cannot share memory, and uses the network: {trouble}",
            oob.rank(),
            log::host()
        ));
    }
    let spans_nodes = node.of_rank.iter().any(|node| *node != 0);
    let (network, transport) =
        spans_nodes.then(|| network::join(oob, &mesh, &profiles, &settings, &log)).transpose()?.unzip();
    mesh.watch_successor();

    let id = profiles[0].nonce;
    let locations = profile::locations(&profiles, &node.of_rank, settings.topology.as_deref());
    let hosts = profiles.into_iter().map(|profile| profile.name).collect();
    let (rank, heap, on_failure) = (mesh.rank(), node.heap, options.on_failure);
    let job =
        Job { id, rank, hosts, locations, crowding, network, config, settings, log, mesh, board, heap, on_failure };
    Ok((job, Router::new(node.shm, transport)))
}

fn prepare(oob: &dyn Oob, config: &Config, limits: &CpuLimits, board: Arc<Board>) -> Result<Local, Error> {
    let settings = &config.settings();
    check_algorithm_names(&settings.tuning).map_err(Error::invalid)?;
    for (_, tuning) in config.section_tunings() {
        check_algorithm_names(&tuning).map_err(Error::invalid)?;
    }
    // A context without an OOB has one rank, whatever the job's placement says.
    let pretend_node = settings
        .nodes
        .as_ref()
        .filter(|_| oob.size() > 1)
        .map_or(Ok(0), |nodes| nodes.node_of(oob.rank(), oob.size()))?;
    let (log, host, reply) =
        (Log::new(settings)?, Host::probe(&limits.affinity), Box::new(move |letter: &[u8]| board.answer(letter)));
    let mesh = OpenMesh(Mesh::start(oob.rank() as Rank, oob.size(), settings.link_timeout, reply)?);
    let local_name = mesh.listen_locally().unwrap_or_else(|error| {
        log.warn(format_args!(
            "rank {} on {} has no unix socket, and uses the network: {error}",
            oob.rank(),
            log::host()
        ));
        0
    });
    let card = Card { namespace: host.namespace(), local_name, secret: mesh.secret() };
    let profile = Profile {
        name: log::host(),
        host,
        card,
        nonce: u64::from_le_bytes(allhands_tl::os::random()?),
        pretend_node,
        settings: profile::shared_settings(config, settings),
    };
    Ok(Local { log, mesh, profile })
}
