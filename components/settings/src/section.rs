//! The file's `[...]` sections, which apply only to some teams and CPUs.

use std::ops::RangeInclusive;

use crate::Invalid;
use crate::cpu::{self, Cpu};
use crate::values::{choose, numbers::count_range};

/// The shape of a team. Every rank must pass the same facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TeamFacts {
    /// The number of ranks.
    pub team_size: usize,
    /// The most ranks on one node.
    pub ppn: usize,
    /// The number of nodes.
    pub nodes: usize,
    /// The number of sockets that a node's ranks are spread over.
    pub sockets: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Section {
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Vendor(String),
    Model(String),
    Count(Fact, RangeInclusive<usize>),
}

/// What a condition counts in a team.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Fact {
    Ranks,
    RanksPerNode,
    Nodes,
    RanksPerSocket,
}

impl TeamFacts {
    fn count(&self, fact: Fact) -> usize {
        match fact {
            Fact::Ranks => self.team_size,
            Fact::RanksPerNode => self.ppn,
            Fact::Nodes => self.nodes,
            Fact::RanksPerSocket => self.ppn.div_ceil(self.sockets.max(1)),
        }
    }
}

impl Section {
    pub(crate) fn parse(header: &str) -> Result<Self, Invalid> {
        let tight = header.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        Ok(Self { conditions: tight.split_whitespace().map(Condition::parse).collect::<Result<_, _>>()? })
    }

    pub(crate) fn matches(&self, team: &TeamFacts) -> bool {
        self.matches_cpu() && self.team_conditions().iter().all(|(fact, range)| range.contains(&team.count(*fact)))
    }

    pub(crate) fn matches_cpu(&self) -> bool {
        self.conditions.iter().all(|condition| match condition {
            Condition::Vendor(name) => Cpu::here().vendor == Some(name),
            Condition::Model(name) => Cpu::here().model == Some(name),
            Condition::Count(..) => true,
        })
    }

    pub(crate) fn team_conditions(&self) -> Vec<(Fact, RangeInclusive<usize>)> {
        let counts = self.conditions.iter().filter_map(|condition| match condition {
            Condition::Count(fact, range) => Some((*fact, range.clone())),
            _ => None,
        });
        counts.collect()
    }

    /// A vendor or model that no CPU is ever recognised as.
    pub(crate) fn unknown_cpu(&self) -> Option<Invalid> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Vendor(name) => choose(name, cpu::VENDORS, |vendor| vendor).err(),
            Condition::Model(name) => choose(name, cpu::model_names(), |model| model).err(),
            Condition::Count(..) => None,
        })
    }
}

impl Condition {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(text, "vendor=, model=, team_size=, ppn=, sock= or nnodes=");
        let lower = text.to_ascii_lowercase();
        let (key, value) = lower.split_once('=').ok_or_else(invalid)?;
        Ok(match key {
            "vendor" => Self::Vendor(value.to_owned()),
            "model" => Self::Model(value.to_owned()),
            "team_size" => Self::Count(Fact::Ranks, count_range(value)?),
            "ppn" => Self::Count(Fact::RanksPerNode, count_range(value)?),
            "nnodes" => Self::Count(Fact::Nodes, count_range(value)?),
            // In UCC's files this counts the ranks on one socket, not the sockets.
            "sock" => Self::Count(Fact::RanksPerSocket, count_range(value)?),
            _ => return Err(invalid()),
        })
    }
}
