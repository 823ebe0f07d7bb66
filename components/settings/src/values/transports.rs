//! `UCC_CLS` and the `*_TLS` settings: which layers and transports may be used.

use std::fmt;

use super::{choose, is_any, items};
use crate::{Invalid, Settings};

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
}

impl TransportName {
    /// Every transport.
    pub const ALL: [Self; 6] = [Self::SelfLoop, Self::Shm, Self::Tcp, Self::Ucp, Self::Cuda, Self::Nccl];

    /// The name used in settings.
    pub const fn name(self) -> &'static str {
        ["self", "shm", "tcp", "ucp", "cuda", "nccl"][self as usize]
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
        self.overall.allows(transport) && self.layers.iter().flatten().any(|list| list.allows(transport))
    }

    /// Whether the transport may be used and was asked for by name, not through `all` or `^`.
    pub fn names(&self, transport: TransportName) -> bool {
        self.allows(transport) && self.layers.iter().flatten().chain([&self.overall]).any(|list| list.names(transport))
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

    fn parse(text: &str) -> Result<Self, Invalid> {
        if is_any(text, &["all"]) {
            return Ok(Self::ALL);
        }
        let ours = TransportName::ALL.map(TransportName::name);
        let names = text.strip_prefix('^').unwrap_or(text);
        let named = chosen(names, &[&ours[..], &LACKING_TRANSPORTS].concat())?;
        Ok(Self { listed: ours.map(|name| named.contains(&name)), excludes: text.starts_with('^') })
    }

    fn allows(&self, transport: TransportName) -> bool {
        self.listed[transport as usize] != self.excludes
    }

    fn names(&self, transport: TransportName) -> bool {
        self.listed[transport as usize] && !self.excludes
    }
}

fn chosen(text: &str, choices: &[&'static str]) -> Result<Vec<&'static str>, Invalid> {
    items(text, ',').map(|item| choose(item, choices.iter().copied(), |name| name)).collect()
}

#[derive(Clone, Copy)]
pub(crate) enum Layer {
    Basic,
    Hier,
}

pub(crate) fn enable_layers(settings: &mut Settings, text: &str) -> Result<(), Invalid> {
    let named = chosen(text, &[&["basic", "hier", "all"][..], &LACKING_LAYERS].concat())?;
    let [basic, hier] = ["basic", "hier"].map(|layer| named.contains(&layer) || named.contains(&"all"));
    if !basic && !hier {
        return Err(Invalid::new(text, "a list with basic, hier or all in it"));
    }
    (settings.tuning.basic, settings.tuning.hier) = (basic, hier);
    Ok(())
}

pub(crate) fn allow(settings: &mut Settings, text: &str) -> Result<(), Invalid> {
    List::parse(text).map(|list| settings.transports.overall = list)
}

pub(crate) fn narrow(settings: &mut Settings, layer: Layer, text: &str) -> Result<(), Invalid> {
    let enabled = [settings.tuning.basic, settings.tuning.hier][layer as usize];
    List::parse(text).map(|list| settings.transports.layers[layer as usize] = enabled.then_some(list))
}

/// The components that a list asks for and we lack. Excluding one needs no remark.
pub(crate) fn lacking(text: &str) -> Vec<&str> {
    let is_lacking = |item: &&str| is_any(item, &LACKING_TRANSPORTS) || is_any(item, &LACKING_LAYERS);
    if text.starts_with('^') { Vec::new() } else { items(text, ',').filter(is_lacking).collect() }
}
