//! What each rank tells all others first, and what follows from everyone's answers.

use allhands_cl::{LEVELS, Location};
use allhands_control::Process;
use allhands_settings::{Config, Settings, TransportName, printable};
use allhands_tl::shm::Distance;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::host::{Host, UNBOUND};
use crate::control::Address;
use crate::digest::digest_of;
use crate::error::{Error, ErrorKind};

/// Linux allows no longer name for a host.
pub(super) const HOST_NAME_BYTES: usize = 64;
/// The most that a profile takes on the wire.
pub(super) const PROFILE_BYTES: usize = 140 + HOST_NAME_BYTES;

/// It must go up whenever a build's messages or default plans no longer fit those of the build before.
pub(super) const PROTOCOL: u8 = 4;

/// The groups of settings that must be equal on all ranks.
const SHARED_SETTINGS: [&str; 3] =
    ["UCC_CLS, *_TUNE, *_PIPELINE, *_RADIX or ALLHANDS_REPRODUCIBLE", "UCC_TLS", "ALLHANDS_TOPOLOGY"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Profile {
    /// It comes first and has a fixed size, so that `examples/memory.rs` can stand in for many nodes.
    #[serde(with = "postcard::fixint::le")]
    pub pretend_node: u32,
    pub host_name: Vec<u8>,
    pub pid: u32,
    pub host: Host,
    pub address: Address,
    /// A random number that, unlike the secret, may be shown.
    pub nonce: u64,
    pub settings: [u64; 3],
    pub heap_bytes: usize,
    pub unexpected_limit: usize,
    /// It comes last, where builds from before the first protocol number have zeros.
    pub protocol: u8,
}

pub(super) fn shared_settings(config: &Config, settings: &Settings) -> [u64; 3] {
    let transports = [TransportName::Shm, TransportName::Tcp, TransportName::Ucp, TransportName::Mpi];
    let transports = transports.map(|name| (settings.transports.allows(name), settings.transports.names(name)));
    let mut sections = config.section_tunings();
    sections.retain(|(_, tuning)| *tuning != settings.tuning);
    [digest_of(&(&settings.tuning, sections)), digest_of(&transports), digest_of(&settings.topology)]
}

impl Profile {
    pub fn process(&self) -> Process {
        let host = printable(&String::from_utf8_lossy(&self.host_name));
        Process { host, pid: self.pid, namespace: self.address.namespace }
    }
}

/// Ranks with different protocols would not recognise each other's messages, and wait for ever.
pub(super) fn check_protocols(profiles: &[Profile]) -> Result<(), Error> {
    let Some(rank) = profiles.iter().position(|profile| profile.protocol != profiles[0].protocol) else {
        return Ok(());
    };
    let [first, other] = [0, rank].map(|rank| profiles[rank].process().host);
    let message = format!(
        "versions differ: rank 0 on {first} and rank {rank} on {other} run builds of Allhands that cannot work together"
    );
    Err(Error::blaming(ErrorKind::Mismatch, Some(rank), message))
}

/// Ranks with different settings could choose different algorithms, and would then wait for each other for ever.
pub(super) fn check_settings(profiles: &[Profile]) -> Result<(), Error> {
    for (group, names) in SHARED_SETTINGS.iter().enumerate() {
        let mut holders = HashMap::<u64, usize>::default();
        for profile in profiles {
            *holders.entry(profile.settings[group]).or_default() += 1;
        }
        let rarest = profiles.iter().enumerate().rev().min_by_key(|(_, profile)| holders[&profile.settings[group]]);
        if let Some((rank, profile)) = rarest.filter(|_| holders.len() > 1) {
            let host = profile.process().host;
            let message = format!("settings differ: rank {rank} on {host} has another value of {names} than the rest");
            return Err(Error::blaming(ErrorKind::Mismatch, Some(rank), message));
        }
    }
    Ok(())
}

/// A sender and its receiver must count with the same budget, so the job uses the smallest.
pub(super) fn unexpected_limit(profiles: &[Profile]) -> usize {
    profiles.iter().map(|profile| profile.unexpected_limit).min().unwrap_or(0)
}

/// Every rank's place. A level within a node counts only if all of the node's ranks are bound to one of its domains.
pub(super) fn locations(profiles: &[Profile], nodes: &[u32], pretended: Option<&[u32]>) -> Vec<Location> {
    let mut ranks_by_node = HashMap::<u32, Vec<usize>>::default();
    for (rank, node) in nodes.iter().enumerate() {
        ranks_by_node.entry(*node).or_default().push(rank);
    }
    let mut locations = vec![Location::default(); nodes.len()];
    for (node, ranks) in ranks_by_node {
        let is_bound = [0, 1, 2].map(|level| ranks.iter().all(|rank| profiles[*rank].host.domains[level] != UNBOUND));
        for (index, rank) in ranks.iter().enumerate() {
            let [socket, numa, cache] = [0, 1, 2].map(|level| match pretended {
                Some(factors) => (index * pretended_domains(factors, level) / ranks.len()) as u32,
                None if is_bound[level] => profiles[*rank].host.domains[level],
                None => 0,
            });
            locations[*rank] = [node, socket, numa, cache];
        }
    }
    locations
}

/// For two ranks of one node.
pub(super) fn distance(one: Location, other: Location) -> Distance {
    (1..LEVELS).find(|level| one[*level] != other[*level]).map_or(0, |level| LEVELS - level)
}

/// A node's domains at one of its three levels. Two factors are sockets and caches, and three have NUMA nodes between.
fn pretended_domains(factors: &[u32], level: usize) -> usize {
    let used = if factors.len() == 2 { [1, 1, 2][level] } else { level + 1 };
    factors.iter().take(used).map(|factor| *factor as usize).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_level_that_differs_gives_the_distance() {
        let others = [[7, 0, 0, 0], [7, 0, 0, 8], [7, 0, 1, 16], [7, 1, 2, 32]];
        assert_eq!(others.map(|other| distance([7, 0, 0, 0], other)), [0, 1, 2, 3]);
    }

    #[test]
    fn two_pretended_factors_are_sockets_and_caches() {
        let domains = |factors: &[u32]| [0, 1, 2].map(|level| pretended_domains(factors, level));
        assert_eq!([domains(&[2]), domains(&[2, 4]), domains(&[2, 3, 4])], [[2, 2, 2], [2, 2, 8], [2, 6, 24]]);
    }

    fn largest_profile() -> Profile {
        Profile {
            pretend_node: u32::MAX,
            host_name: vec![0xff; HOST_NAME_BYTES],
            pid: u32::MAX,
            host: Host { kernel: u64::MAX, domains: [u32::MAX; 3] },
            address: Address { namespace: u64::MAX, unix_name: Some(u64::MAX), secret: [0xff; 16] },
            nonce: u64::MAX,
            settings: [u64::MAX; 3],
            heap_bytes: usize::MAX,
            unexpected_limit: usize::MAX,
            protocol: PROTOCOL,
        }
    }

    #[test]
    fn the_largest_profile_fits_its_round() {
        assert!(postcard::to_stdvec(&largest_profile()).unwrap().len() <= PROFILE_BYTES);
    }

    #[test]
    fn a_build_without_a_protocol_number_is_named() {
        let mut padded = postcard::to_stdvec(&largest_profile()).unwrap();
        padded.pop();
        padded.resize(PROFILE_BYTES, 0);
        let profiles = [largest_profile(), largest_profile(), postcard::from_bytes(&padded).unwrap()];
        assert!(check_protocols(&profiles[..2]).is_ok());
        assert_eq!(check_protocols(&profiles).unwrap_err().rank(), Some(2));
    }
}
