//! The names of algorithms. A name becomes an [`AlgorithmId`] here, and nothing else compares names.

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
    ByLevel = "by_level",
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
    /// A name, in lower case.
    Name(String),
    /// A place in the component's list of algorithms for the collective.
    Index(usize),
}

impl AlgorithmChoice {
    /// The algorithm of this name, if any collective has one. The collective layers refuse other names, since they can
    /// say which would do.
    pub fn id(&self) -> Option<AlgorithmId> {
        match self {
            Self::Name(name) => choose(name, AlgorithmId::ALL.iter().copied(), AlgorithmId::name).ok(),
            Self::Index(_) => None,
        }
    }
}

impl FromStr for AlgorithmChoice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Invalid::new(text, "an algorithm's name or index after @"));
        }
        Ok(text.parse().map_or_else(|_| Self::Name(text.to_ascii_lowercase()), Self::Index))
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
            Self::Index(index) => index.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
