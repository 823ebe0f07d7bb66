//! The transports under test, each with the kind of memory that its buffers are in.

mod direct;
mod gpu;
mod host;
mod mpi;
pub mod shm;
pub mod simulator;
mod staged;
mod tcp;
mod ucx;

use std::ops::Range;
use std::thread::JoinHandle;

use allhands_matching::Share;
use allhands_schedule::{Rank, Region, Transport};
use allhands_sim::Protocol;
use allhands_tl::shm::Shm;
use allhands_tl::{Links, Router};
use host::Host;
pub use ucx::library as ucx_library;

use crate::job::Job;
use crate::network::Network;

/// Room for a few small messages, and none for a large one.
pub const SMALL_BUDGET: usize = 64 << 10;
/// More than any sender may use.
pub const LARGE_BUDGET: usize = 64 << 20;
pub const BUDGETS: [usize; 3] = [0, SMALL_BUDGET, LARGE_BUDGET];

/// Names the contents of a buffer.
pub type Pattern = u16;

/// One rank's transport.
pub trait Node: Transport {
    /// Whether the rank may exit without losing the data of a send that has completed.
    fn has_delivered(&mut self) -> bool;

    /// Drops it on a thread of its own, for a link whose ranks close together.
    fn close_in_background(self: Box<Self>) -> JoinHandle<()> {
        unreachable!("only a plain router runs on such a link")
    }
}

impl Node for Router {
    fn has_delivered(&mut self) -> bool {
        self.link_mut().undelivered().is_empty()
    }

    fn close_in_background(self: Box<Self>) -> JoinHandle<()> {
        std::thread::spawn(move || drop(self))
    }
}

/// What the ranks run on.
pub trait Platform {
    /// A buffer that is valid until `free_all`.
    fn allocate(&mut self, rank: Rank, len: usize) -> Region;

    fn free_all(&mut self);

    /// Writes to one of its buffers, or to a send buffer.
    fn fill(&mut self, region: Region, pattern: Pattern);

    /// Reads one of its buffers, or a chunk.
    fn holds(&self, region: Region, pattern: Pattern) -> bool;

    /// Comes before each poll.
    fn pass_time(&mut self) {}

    /// Learns that a rank's transport has been dropped.
    fn note_exit(&mut self, _rank: Rank) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Shm,
    Tcp,
    /// No message but the smallest fits in the sockets' buffers.
    TcpTinyBuffers,
    /// The size of a message decides between eager and rendezvous.
    Ucx,
    /// The same at the size that holds over RDMA.
    UcxMixed,
    UcxEager,
    UcxRendezvous,
    /// With the most bytes that the MPI sends before their receive is posted.
    Mpi(usize),
    Simulator(Protocol),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Host,
    /// Peers read it in place.
    SharedHeap,
    /// Peers read large messages from the sender's process.
    SingleCopy,
    /// On the fake GPU, and staged through pinned memory.
    Gpu,
    /// On the fake GPU, and given to the link.
    GpuDirect,
}

pub struct Rig {
    pub name: &'static str,
    pub link: Link,
    pub memory: Memory,
}

const fn rig(name: &'static str, link: Link, memory: Memory) -> Rig {
    Rig { name, link, memory }
}

pub const RIGS: &[Rig] = &[
    rig("sim_copy", Link::Simulator(Protocol::Copy), Memory::Host),
    rig("sim_in_place", Link::Simulator(Protocol::InPlace), Memory::Host),
    rig("sim_rendezvous", Link::Simulator(Protocol::Rendezvous), Memory::Host),
    rig("shm", Link::Shm, Memory::Host),
    rig("shm_in_place", Link::Shm, Memory::SharedHeap),
    rig("shm_single_copy", Link::Shm, Memory::SingleCopy),
    rig("tcp", Link::Tcp, Memory::Host),
    rig("tcp_tiny_buffers", Link::TcpTinyBuffers, Memory::Host),
    rig("ucx", Link::Ucx, Memory::Host),
    rig("ucx_mixed", Link::UcxMixed, Memory::Host),
    rig("ucx_eager", Link::UcxEager, Memory::Host),
    rig("ucx_rendezvous", Link::UcxRendezvous, Memory::Host),
    rig("mpi", Link::Mpi(4096), Memory::Host),
    rig("mpi_eager", Link::Mpi(usize::MAX), Memory::Host),
    rig("mpi_rendezvous", Link::Mpi(0), Memory::Host),
    rig("gpu_shm", Link::Shm, Memory::Gpu),
    rig("gpu_tcp", Link::Tcp, Memory::Gpu),
    rig("gpu_ucx_rendezvous", Link::UcxRendezvous, Memory::Gpu),
    rig("gpu_direct_tcp", Link::Tcp, Memory::GpuDirect),
];

impl Rig {
    pub fn is_simulated(&self) -> bool {
        matches!(self.link, Link::Simulator(_))
    }

    pub fn needs_ucx(&self) -> bool {
        matches!(self.link, Link::Ucx | Link::UcxMixed | Link::UcxEager | Link::UcxRendezvous)
    }

    pub fn is_mpi(&self) -> bool {
        matches!(self.link, Link::Mpi(_))
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self.memory, Memory::Gpu | Memory::GpuDirect)
    }

    /// Whether a send from `Job::send` lasts until its chunk is released.
    pub fn reads_in_place(&self) -> bool {
        self.memory == Memory::SharedHeap || self.link == Link::Simulator(Protocol::InPlace)
    }

    /// Whether no data leaves before its receive is posted.
    pub fn is_rendezvous(&self) -> bool {
        matches!(self.link, Link::UcxRendezvous | Link::Simulator(Protocol::Rendezvous))
    }

    /// Whether a receive from a peer that has gone must fail. Elsewhere only the control plane knows.
    pub fn reports_loss(&self) -> bool {
        matches!(self.link, Link::Tcp | Link::TcpTinyBuffers | Link::Simulator(_))
    }

    pub fn seeds(&self) -> Range<u64> {
        match self.link {
            Link::Simulator(_) => 0..simulator::SEEDS,
            Link::Mpi(_) => 0..mpi::SEEDS,
            _ => 0..1,
        }
    }

    /// The variables of its process.
    pub fn settings(&self) -> Vec<(&'static str, &'static str)> {
        let ucx = || Network::UcxEager.settings().into_iter().filter(|(name, _)| *name != "UCX_RNDV_THRESH");
        match self.link {
            Link::Ucx => ucx().collect(),
            Link::UcxMixed => ucx().chain([("UCX_RNDV_THRESH", "128k")]).collect(),
            Link::UcxEager => Network::UcxEager.settings(),
            Link::UcxRendezvous => Network::UcxRendezvous.settings(),
            _ => Vec::new(),
        }
    }
}

/// What one run of a case is given.
#[derive(Clone, Copy)]
pub struct Setup {
    pub rig: &'static Rig,
    pub budget: usize,
    pub seed: u64,
}

impl Setup {
    /// A job in which no two ranks have talked yet.
    pub fn start(self, ranks: usize) -> Job {
        let share = Share::of(self.budget, ranks - 1);
        let networks = match self.rig.link {
            Link::Simulator(_) => return simulator::start(self, ranks).0,
            Link::Shm => return shm::start(self, ranks).0,
            Link::Tcp => tcp::networks(ranks, share, false),
            Link::TcpTinyBuffers => tcp::networks(ranks, share, true),
            Link::Ucx | Link::UcxMixed | Link::UcxEager | Link::UcxRendezvous => ucx::networks(ranks, share),
            Link::Mpi(eager_limit) => mpi::networks(ranks, share, eager_limit, self.seed),
        };
        let links = (0..).zip(networks).map(|(rank, network)| Links::new(rank, Shm::default(), Some(network)));
        let mut job = self.start_on(links.collect(), Host::default());
        job.is_on_mpi = self.rig.is_mpi();
        job
    }

    fn start_on(self, links: Vec<Links>, host: Host) -> Job {
        if self.rig.is_on_gpu() {
            return gpu::start(links, self.rig.memory == Memory::GpuDirect);
        }
        let ranks = links.len();
        Job::new(links.into_iter().map(|links| Box::new(Router::new(links, ranks)) as _).collect(), Box::new(host))
    }
}
