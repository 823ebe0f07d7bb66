//! How the ranks of a team agree on its route. All are inside a post meanwhile, so this is plain blocking code.
//!
//! Each step ends with an exchange of its outcomes. So all ranks take the same turns, and a part of the route that
//! fails on one rank is left out on all.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allhands_cl::{NodeCounts, Shape, Topology};
use allhands_cuda::nccl::{self, Comm, Id};
use allhands_cuda::{
    self as cuda, Context, Enqueuer, Geometry, Handle, Kernel, MAX_MEMBERS, Status, Stream, Ticket, WindowAddress,
    Windows,
};
use allhands_schedule::{Collective, Rank};
use allhands_settings::{TransportName, printable};
use allhands_tl::os::spawn_without_signals;
use foldhash::HashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Route;
use super::hierarchy::Rail;
use super::nccl::Nccl;
use super::order::Order;
use super::windowed::Windowed;
use crate::device::host_steps::Pools;
use crate::device::identity::{self, PROCESS};
use crate::error::Error;
use crate::job::Job;
use crate::team::{Layout, TeamState};

const RECORD_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 400;
/// As many as keep the links between GPUs busy. The rest of the GPU is left to the caller's work.
const BLOCKS_ON_OWN_GPU: usize = 32;
/// A link or a network that does not work may give no error.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The engine, as the thread that posts reaches it.
pub(crate) trait Peers {
    /// Moves the context's calls along until `is_done`.
    fn progress_until(&mut self, is_done: &dyn Fn() -> bool);

    /// Every member's bytes. It fails if the team does.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error>;
}

pub(in crate::device) struct Setup<'a> {
    pub job: &'a Arc<Job>,
    pub team: &'a Arc<TeamState>,
    pub layout: &'a Arc<Layout>,
    pub context: &'a Arc<Context>,
    pub pools: &'a Pools,
    pub peers: &'a mut dyn Peers,
}

/// Why a step has not given its result.
enum Stop {
    /// On all ranks alike.
    Unusable(String),
    TeamFailed(Error),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Facts {
    process: u64,
    context: u64,
    gpu: u64,
    multiprocessors: usize,
    window_bytes: usize,
    allows_windows: bool,
    allows_nccl: bool,
}

#[derive(Serialize, Deserialize)]
struct WindowOffer {
    base: usize,
    #[serde(with = "serde_bytes")]
    handle: Option<Handle>,
    signals: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct NcclId(#[serde(with = "serde_bytes")] Option<[u8; 128]>);

impl Setup<'_> {
    /// Gives the route, or why there is none. `refusal` is this rank's reason to want none. `retired` are the routes of
    /// destroyed teams: freeing them waits for the GPU, as this does anyway.
    pub fn run(mut self, refusal: Option<String>, retired: Vec<Arc<Route>>) -> Result<Result<Route, String>, Error> {
        if !retired.is_empty() {
            let free = move || {
                drop(retired);
                Ok(())
            };
            self.beside_progress(free)??;
        }
        match self.route(refusal) {
            Ok(route) => Ok(Ok(route)),
            Err(Stop::Unusable(reason)) => Ok(Err(reason)),
            Err(Stop::TeamFailed(error)) => Err(error),
        }
    }

    fn route(&mut self, refusal: Option<String>) -> Result<Route, Stop> {
        let own = refusal.map_or_else(|| self.own_parts(), |reason| Err(cuda::Error::Unavailable(reason)));
        let facts = self.exchange(own.as_ref().map(|(facts, ..)| facts))?;
        let (_, stream, status) = own.expect("all ranks have succeeded");
        let mut route = Route {
            job: self.job.clone(),
            team: self.team.clone(),
            layout: self.layout.clone(),
            nccl: None,
            windowed: None,
            rail: None,
            stream: Arc::new(stream),
            status: Arc::new(status),
            order: Mutex::new(Order::new()),
            labels: Mutex::default(),
            undecided_posts: Arc::new(()),
        };
        let mut reasons = Vec::new();
        let is_one_node = self.layout.topology.node_counts().nodes == 1;
        if is_one_node {
            route.windowed = unless_unusable(self.windows(&facts, &route.stream), &mut reasons)?;
        }
        let may_prefer_nccl =
            self.layout.tuning.nccl_rules.iter().chain(&self.layout.tuning.cuda_rules).any(|rule| rule.score.is_some());
        if facts.len() > 1 && (route.windowed.is_none() || may_prefer_nccl) {
            route.nccl = unless_unusable(self.nccl(&facts), &mut reasons)?;
        }
        if !is_one_node
            && (route.nccl.is_none() || may_prefer_nccl)
            && let Some(rail) = self.rail()
        {
            route.windowed = unless_unusable(self.windows(&facts, &route.stream), &mut reasons)?;
            route.rail = Some(rail);
        }
        if route.windowed.is_none() && route.nccl.is_none() {
            return Err(Stop::Unusable(reasons.join("; ")));
        }
        Ok(route)
    }

    fn own_parts(&self) -> Result<(Facts, Stream, Status), cuda::Error> {
        let transports = &self.job.settings.transports;
        let facts = Facts {
            process: *PROCESS,
            context: self.context.id(),
            gpu: identity::gpu(self.context),
            multiprocessors: self.context.multiprocessors()?,
            window_bytes: self.job.settings.cuda_window,
            allows_windows: transports.allows(TransportName::Cuda),
            allows_nccl: transports.allows(TransportName::Nccl),
        };
        Ok((facts, Stream::new(self.context)?, Status::new(self.context)?))
    }

    /// The windows of the team's ranks on this node.
    fn windows(&mut self, facts: &[Facts], stream: &Arc<Stream>) -> Result<Windowed, Stop> {
        if !facts.iter().all(|facts| facts.allows_windows) {
            return Err(Stop::Unusable("UCC_TLS leaves cuda out".into()));
        } else if self.layout.topology.node_counts().most_on_a_node > MAX_MEMBERS {
            return Err(Stop::Unusable(format!("windows serve at most {MAX_MEMBERS} ranks of a node")));
        }
        let on_node = self.members_on_node_of(self.job.rank);
        let me = on_node.iter().position(|member| *member == self.layout.me).expect("a rank is on its own node");
        let node_facts: Vec<_> = on_node.iter().map(|member| facts[*member]).collect();
        let geometry = geometry_for(&node_facts);
        let own_stream = stream.clone();
        let made = self.beside_progress(move || Windows::new(&own_stream, geometry, me)).map_err(Stop::TeamFailed)?;
        let made = made.map_err(|error| error.wanting("a window was wanted", "ALLHANDS_CUDA_WINDOW sets its size"));

        let is_local = |facts: &Facts| facts.process == *PROCESS;
        let offer = made.as_ref().map_err(Clone::clone).and_then(|windows| {
            let handle = (!node_facts.iter().all(is_local)).then(|| windows.export()).transpose()?;
            Ok(WindowOffer { base: windows.base(), handle, signals: windows.signals_id() })
        });
        let offers = self.exchange(offer.as_ref())?;
        let address_of = |member: &usize| match offers[*member].handle {
            Some(handle) if !is_local(&facts[*member]) => WindowAddress::Exported(handle),
            _ => WindowAddress::Local(offers[*member].base),
        };
        let addresses: Vec<_> = on_node.iter().map(address_of).collect();
        let signals = offers[on_node[0]].signals;
        let mut windows = made.expect("all ranks have succeeded");
        let connect = move || windows.connect(&addresses, signals).map(|()| windows);
        let connected = self.beside_progress(connect).map_err(Stop::TeamFailed)?;
        self.exchange(connected.as_ref().map(|_| &()))?;

        let windowed = Windowed::new(connected.expect("all ranks have succeeded"), self.topology_of(&on_node), me);
        let tried = self.try_out(&windowed, stream);
        self.exchange(tried.as_ref()).map(|_| windowed)
    }

    /// A mapping can succeed between GPUs whose writes never arrive, so each rank sends a pattern to all.
    fn try_out(&mut self, windowed: &Windowed, stream: &Stream) -> Result<(), cuda::Error> {
        let pattern =
            |member: usize| u128::from_le_bytes(std::array::from_fn(|byte| (16 * member + byte) as u8 ^ 0xa5));
        let members = windowed.members().len();
        let status = Status::new(self.context)?;
        // SAFETY: the stream outlives this.
        let enqueuer = unsafe { Enqueuer::of(stream) }?;
        let memory = self.pools.host_copies.for_stream(&enqueuer, (1 + members) * size_of::<u128>())?;
        let words = std::ptr::with_exposed_provenance_mut::<u128>(memory.address());
        let buffers = [memory.address(), memory.address() + size_of::<u128>()];
        let post = cuda::Post { kernel: Kernel::COPY, buffers, signature: 0, label: 1, ticket: Some(Ticket::FIRST) };
        let call = Shape::new(Collective::Allgather, size_of::<u128>()).into();
        // SAFETY: the memory has these words, and this waits for the stream before it reads or frees anything.
        let enqueued = unsafe {
            words.write_bytes(0, 1 + members);
            words.write(pattern(windowed.me));
            windowed.enqueue(&enqueuer, &status, self.layout.policy(self.job), &call, post)
        };
        let started = Instant::now();
        let team = self.team;
        self.peers.progress_until(&|| {
            let has_stopped = status.fault().is_some() || stream.is_idle() != Ok(false);
            has_stopped || team.error().is_some() || started.elapsed() > TRIAL_TIMEOUT
        });
        let has_finished = status.has_finished(Ticket::FIRST);
        if !has_finished {
            status.abort();
            windowed.windows.abort();
        }
        enqueued.and(stream.synchronize())?;
        // SAFETY: as above.
        let is_right = (0..members).all(|member| unsafe { words.add(1 + member).read() } == pattern(member));
        let is_usable = has_finished && is_right && !status.has_failed();
        is_usable
            .then_some(())
            .ok_or_else(|| cuda::Error::Failed("a pattern did not arrive through the windows".into()))
    }

    fn nccl(&mut self, facts: &[Facts]) -> Result<Nccl, Stop> {
        if !facts.iter().all(|facts| facts.allows_nccl) {
            return Err(Stop::Unusable("UCC_TLS leaves nccl out".into()));
        }
        let gpus = self.exchange(Ok(&identity::gpu_for_nccl(self.context)))?;
        if HashSet::from_iter(&gpus).len() < gpus.len() {
            return Err(Stop::Unusable("NCCL refuses ranks that share a GPU".into()));
        }
        let me = self.layout.me;
        let make_id = move || nccl::check_non_blocking().and_then(|()| (me == 0).then(nccl::new_id).transpose());
        let id = self.beside_progress(make_id).map_err(Stop::TeamFailed)?;
        let ids = self.exchange(id.map(|id| NcclId(id.map(|id| id.0))).as_ref())?;
        let id = Id(ids[0].0.ok_or_else(|| Stop::Unusable("the first rank has no id for NCCL".into()))?);

        let context = self.context.clone();
        let team = self.team.clone();
        let ranks = facts.len();
        let started = Instant::now();
        let mut go_on = move || match team.error() {
            None if started.elapsed() < TRIAL_TIMEOUT => Ok(()),
            _ => Err(cuda::Error::Failed("NCCL's ranks did not find each other".into())),
        };
        let join = move || {
            let mut comm = Comm::join(&context, id, me, ranks)?;
            let settled = comm.settle(&mut go_on);
            let nccl = Nccl::new(comm);
            settled.map(|()| nccl)
        };
        let joined = self.beside_progress(join).map_err(Stop::TeamFailed)?;
        self.exchange(joined.as_ref().map(|_| &()))?;
        Ok(joined.expect("all ranks have succeeded"))
    }

    /// `None` unless all nodes have the same number of ranks, and more than one.
    fn rail(&self) -> Option<Rail> {
        let NodeCounts { nodes, most_on_a_node } = self.layout.topology.node_counts();
        let members = self.layout.members();
        if most_on_a_node < 2 || nodes * most_on_a_node != members.len() {
            return None;
        }
        let mut counts = foldhash::HashMap::<u32, usize>::default();
        let mut place_on_node = |rank: &Rank| {
            let count = counts.entry(self.job.locations[*rank as usize][0]).or_default();
            *count += 1;
            *count
        };
        let places: Vec<_> = members.iter().map(&mut place_on_node).collect();
        let rail: Vec<_> = (0..members.len()).filter(|member| places[*member] == places[self.layout.me]).collect();
        let me = rail.iter().position(|member| *member == self.layout.me)?;
        Some(Rail { topology: self.topology_of(&rail), me })
    }

    fn members_on_node_of(&self, rank: Rank) -> Vec<usize> {
        let node_of = |rank: Rank| self.job.locations[rank as usize][0];
        let members = self.layout.members();
        (0..members.len()).filter(|member| node_of(members[*member]) == node_of(rank)).collect()
    }

    fn topology_of(&self, members: &[usize]) -> Topology {
        let ranks = members.iter().map(|member| self.layout.members()[*member]).collect();
        Topology::new(ranks, &self.job.locations, self.job.oversubscription)
    }

    /// Gives every member's value, if all have one.
    fn exchange<T: Serialize + DeserializeOwned>(&mut self, own: Result<&T, &cuda::Error>) -> Result<Vec<T>, Stop> {
        let own = own.map_err(|error| {
            let mut reason = error.to_string();
            while reason.len() > MAX_REASON_BYTES {
                reason.pop();
            }
            reason
        });
        let mut record = [0; RECORD_BYTES];
        postcard::to_slice(&own, &mut record).expect("every value fits its record");
        let records = self.peers.allgather(&record).map_err(Stop::TeamFailed)?;
        let decode = |(record, rank): (&[u8], &Rank)| {
            let value = postcard::from_bytes(record).unwrap_or_else(|_| Err("its answer made no sense".to_owned()));
            value.map_err(|reason: String| Stop::Unusable(format!("on context rank {rank}, {}", printable(&reason))))
        };
        records.chunks(RECORD_BYTES).zip(self.layout.members()).map(decode).collect()
    }

    /// For work that may wait for the GPU, whose streams may in turn wait for this rank's earlier calls.
    fn beside_progress<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T, cuda::Error> + Send + 'static,
    ) -> Result<Result<T, cuda::Error>, Error> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let thread = spawn_without_signals("allhands-setup", move || drop(sender.send(work())))?;
        self.peers.progress_until(&|| thread.is_finished());
        Ok(outcome.recv().expect("the work has not panicked"))
    }
}

fn unless_unusable<T>(outcome: Result<T, Stop>, reasons: &mut Vec<String>) -> Result<Option<T>, Stop> {
    match outcome {
        Err(Stop::Unusable(reason)) => {
            reasons.push(reason);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Kernels of one context run side by side, so all their blocks must fit on the GPU at once. Those of several contexts
/// take turns, and must not spin.
fn geometry_for(facts: &[Facts]) -> Geometry {
    let sharers = |own: &Facts| facts.iter().filter(|other| other.gpu == own.gpu).collect::<Vec<_>>();
    let takes_turns =
        |own: &Facts| sharers(own).iter().any(|other| (other.process, other.context) != (own.process, own.context));
    let waits_between_kernels = facts.iter().any(takes_turns);
    let blocks_of = |own: &Facts| match sharers(own).len() {
        _ if takes_turns(own) || facts.len() == 1 => own.multiprocessors,
        1 => own.multiprocessors.min(BLOCKS_ON_OWN_GPU),
        ranks => own.multiprocessors / ranks,
    };
    let blocks = facts.iter().map(blocks_of).min().unwrap_or(1);
    let bytes = facts.iter().map(|facts| facts.window_bytes).min().unwrap_or(0);
    Geometry::new(facts.len(), blocks, bytes, waits_between_kernels)
}
