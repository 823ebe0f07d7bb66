//! The names of algorithms. A rule's text is parsed into an [`AlgorithmId`] here, and nothing else compares names.

use std::{fmt, str::FromStr};

use super::choose;
use crate::Invalid;

/// Declares [`AlgorithmId`], so that each variant stands next to its name.
macro_rules! algorithm_ids {
    ($($variant:ident = $name:literal,)*) => {
        /// An algorithm, as `*_TUNE` settings and traces name it. One id may stand for an algorithm of several
        /// collectives, and some stand for one that only UCC has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum AlgorithmId {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl AlgorithmId {
            /// Every id.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in settings and traces.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

algorithm_ids! {
    Batched = "batched",
    Bruck = "bruck",
    Chain = "chain",
    Dbt = "dbt",
    Gab = "gab",
    Halving = "halving",
    Hybrid = "hybrid",
    Knomial = "knomial",
    Linear = "linear",
    Neighbor = "neighbor",
    NodeSplit = "node_split",
    OneSided = "onesided",
    Pairwise = "pairwise",
    Rab = "rab",
    Relay = "relay",
    Ring = "ring",
    Rrs = "rrs",
    SagKnomial = "sag_knomial",
    SlidingWindow = "sliding_window",
    Sparbit = "sparbit",
    SplitRail = "split_rail",
    SraKnomial = "sra_knomial",
    Srg = "srg",
    Tree = "tree",
    TwoStep = "2step",
    ViaAllreduce = "allreduce",
}

/// What follows the `@` in a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AlgorithmChoice {
    /// A name that some collective has.
    Id(AlgorithmId),
    /// A place in the component's list of algorithms for the collective.
    Index(usize),
    /// Any other name. The collective layers refuse it, since they can say which names would do.
    Unknown(String),
}

impl FromStr for AlgorithmChoice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Invalid::new(text, "an algorithm's name or index after @"));
        }
        if let Ok(index) = text.parse() {
            return Ok(Self::Index(index));
        }
        Ok(match choose(text, AlgorithmId::ALL.iter().copied(), AlgorithmId::name) {
            Ok(id) => Self::Id(id),
            Err(_) => Self::Unknown(text.to_ascii_lowercase()),
        })
    }
}

impl fmt::Display for AlgorithmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for AlgorithmChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Index(index) => index.fmt(f),
            Self::Unknown(name) => name.fmt(f),
        }
    }
}
