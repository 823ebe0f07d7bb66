//! `UCC_CLS` and the `*_TLS` settings: which layers and transports may be used.

use std::fmt;

use super::{choose, is_any, items};
use crate::Invalid;

/// Components that only UCC has. A list may name them.
const LACKING_TRANSPORTS: [&str; 3] = ["rccl", "sharp", "mlx5"];
const LACKING_LAYERS: [&str; 1] = ["doca_urom"];

/// A transport that `UCC_TLS` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TransportName {
    /// From a rank to itself.
    SelfLoop,
    /// Shared memory.
    Shm,
    /// TCP sockets.
    Tcp,
    /// UCX.
    Ucp,
    /// CUDA within a node.
    Cuda,
    /// NCCL.
    Nccl,
    /// The point-to-point calls of the MPI that the library is preloaded into.
    Mpi,
}

impl TransportName {
    /// Every transport.
    pub const ALL: [Self; 7] = [Self::SelfLoop, Self::Shm, Self::Tcp, Self::Ucp, Self::Cuda, Self::Nccl, Self::Mpi];

    /// The name used in settings.
    pub const fn name(self) -> &'static str {
        ["self", "shm", "tcp", "ucp", "cuda", "nccl", "mpi"][self as usize]
    }
}

impl fmt::Display for TransportName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The transports that may be used: those of `UCC_TLS` that some enabled layer allows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transports {
    overall: List,
    /// Indexed by [`Layer`]; `None` if it is disabled.
    layers: [Option<List>; 2],
}

impl Transports {
    /// Whether the transport may be used.
    pub fn allows(&self, transport: TransportName) -> bool {
        use TransportName::*;
        // In UCC a GPU transport stands alone. Ours need a host transport to agree on each call.
        let is_needed_by_gpus = match transport {
            Shm => !self.lists(Tcp) && !self.lists(Ucp),
            Tcp => !self.lists(Ucp) && !self.names(Mpi),
            _ => false,
        };
        self.lists(transport) || is_needed_by_gpus && (self.names(Cuda) || self.names(Nccl))
    }

    /// Whether the transport may be used and was asked for by name, not through `all` or `^`.
    pub fn names(&self, transport: TransportName) -> bool {
        self.lists(transport) && self.layers.iter().flatten().chain([&self.overall]).any(|list| list.names(transport))
    }

    /// Applies `UCC_TLS`.
    pub(crate) fn set_overall(&mut self, text: &str) {
        self.overall = List::parse(text);
    }

    /// Applies a layer's own list. `UCC_TLS` must have been applied, and for the hier layer the basic one's list too.
    pub(crate) fn set_layer(&mut self, layer: Layer, is_enabled: bool, text: &str) {
        let own = List::parse(text);
        let list = match layer {
            // UCC runs only the basic layer by default, so its users narrow only that one, and mean both.
            Layer::Hier if own == self.overall => self.layers[Layer::Basic as usize].unwrap_or(own),
            _ => own,
        };
        self.layers[layer as usize] = is_enabled.then_some(list);
    }

    fn lists(&self, transport: TransportName) -> bool {
        self.overall.allows(transport) && self.layers.iter().flatten().any(|list| list.allows(transport))
    }
}

impl Default for Transports {
    fn default() -> Self {
        Self { overall: List::ALL, layers: [Some(List::ALL); 2] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct List {
    listed: [bool; TransportName::ALL.len()],
    excludes: bool,
}

impl List {
    const ALL: Self = Self { listed: [false; _], excludes: true };

    /// Unknown names are left out; see [`unknown`].
    fn parse(text: &str) -> Self {
        if is_any(text, &["all"]) {
            return Self::ALL;
        }
        let is_listed = |transport: TransportName| listed(text).any(|item| is_any(item, &[transport.name()]));
        Self { listed: TransportName::ALL.map(is_listed), excludes: text.starts_with('^') }
    }

    fn allows(&self, transport: TransportName) -> bool {
        self.listed[transport as usize] != self.excludes
    }

    fn names(&self, transport: TransportName) -> bool {
        self.listed[transport as usize] && !self.excludes
    }
}

fn listed(text: &str) -> impl Iterator<Item = &str> {
    items(text.strip_prefix('^').unwrap_or(text), ',')
}

/// The names in a list that nobody is known to have. UCC takes plug-ins of any name, so they are no error.
pub(crate) fn unknown(text: &str) -> Vec<Invalid> {
    if is_any(text, &["all"]) {
        return Vec::new();
    }
    let known = [&TransportName::ALL.map(TransportName::name)[..], &LACKING_TRANSPORTS].concat();
    listed(text).filter_map(|item| choose(item, known.iter().copied(), |name| name).err()).collect()
}

fn chosen(text: &str, choices: &[&'static str]) -> Result<Vec<&'static str>, Invalid> {
    items(text, ',').map(|item| choose(item, choices.iter().copied(), |name| name)).collect()
}

#[derive(Clone, Copy)]
pub(crate) enum Layer {
    Basic,
    Hier,
}

/// What `UCC_CLS` enables.
pub(crate) struct EnabledLayers {
    pub basic: bool,
    pub hier: bool,
}

pub(crate) fn enabled_layers(text: &str) -> Result<EnabledLayers, Invalid> {
    let named = chosen(text, &[&["basic", "hier", "all"][..], &LACKING_LAYERS].concat())?;
    let is_enabled = |layer| named.contains(&layer) || named.contains(&"all");
    let layers = EnabledLayers { basic: is_enabled("basic"), hier: is_enabled("hier") };
    if !layers.basic && !layers.hier {
        return Err(Invalid::new(text, "a list with basic, hier or all in it"));
    }
    Ok(layers)
}

/// The components that a list asks for and we lack. Excluding one needs no remark.
pub(crate) fn lacking(text: &str) -> Vec<&str> {
    let is_lacking = |item: &&str| is_any(item, &LACKING_TRANSPORTS) || is_any(item, &LACKING_LAYERS);
    if text.starts_with('^') { Vec::new() } else { items(text, ',').filter(is_lacking).collect() }
}
