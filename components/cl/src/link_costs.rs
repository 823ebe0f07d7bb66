//! What a message costs at each distance and on each kind of network.
//!
//! The figures for a small node and for TCP are fitted to measurements. The others are estimates for server hardware.
//! None comes from a timing at run time, because the choice of algorithm decides the bits of a result.

/// How far apart the farthest two ranks of a group are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    /// They share a cache, and so does the rest of their team on this node, which takes only a few cores.
    SmallNode,
    SameCache,
    OtherCache,
    OtherNumaNode,
    OtherSocket,
    OtherNode,
}

/// The kind of network between nodes, with the rated speed of the slowest node's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    /// The kernel's TCP, or a network of which nothing is known.
    Tcp {
        /// Megabits per second, unless the device is virtual.
        mbits: Option<u32>,
    },
    /// A network that bypasses the kernel, such as InfiniBand or RoCE.
    Rdma {
        /// Megabits per second.
        mbits: u32,
    },
}

impl Default for Fabric {
    fn default() -> Self {
        Self::Tcp { mbits: None }
    }
}

/// Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinkCosts {
    /// From a send to its arrival.
    pub latency: f64,
    /// What a rank spends to send or to receive one message.
    pub overhead: f64,
    pub per_byte: f64,
    /// How many ranks of a domain can cross its boundary at once before they slow each other.
    pub parallel_ranks: f64,
}

/// What one core can push through the kernel's TCP, however fast the device is.
const TCP_PER_BYTE: f64 = 5e-4;

impl LinkCosts {
    /// On a small node the cache misses of several messages overlap, so wide trees pay. Beyond it the model does not
    /// count on that, and the overhead of a message is the time to move one cache line that far.
    pub fn of(distance: Distance, fabric: Fabric) -> Self {
        let wire = |mbits: u32| 8.0 / f64::from(mbits.max(1));
        let (latency, overhead, per_byte, parallel_ranks) = match (distance, fabric) {
            (Distance::SmallNode, _) => (0.2, 0.03, 0.7e-4, f64::INFINITY),
            (Distance::SameCache, _) => (0.12, 0.07, 0.7e-4, f64::INFINITY),
            (Distance::OtherCache, _) => (0.14, 0.1, 0.9e-4, 2.0),
            (Distance::OtherNumaNode, _) => (0.15, 0.11, 1e-4, 4.0),
            (Distance::OtherSocket, _) => (0.2, 0.2, 1.4e-4, 8.0),
            (Distance::OtherNode, Fabric::Rdma { mbits }) => (1.5, 0.3, wire(mbits), 1.0),
            (Distance::OtherNode, Fabric::Tcp { mbits }) => (10.0, 2.0, mbits.map_or(0.0, wire).max(TCP_PER_BYTE), 1.0),
        };
        Self { latency, overhead, per_byte, parallel_ranks }
    }
}
