//! What each rank tells all others first, and what follows from everyone's answers.

use allhands_cl::Location;
use allhands_settings::{Config, Settings, TransportName};
use allhands_tl::mesh::Card;
use foldhash::HashMap;

use super::host::{Host, UNBOUND};
use crate::digest::digest_of;
use crate::wire::{Reader, Writer};
use crate::{Error, ErrorKind};

const NAME_BYTES: usize = 64;
pub(super) const PROFILE_BYTES: usize = 16 + 8 * (11 + 1) + NAME_BYTES;

/// The groups of settings that must be equal on all ranks.
const SHARED_SETTINGS: [&str; 3] =
    ["UCC_CLS, *_TUNE, *_PIPELINE, *_RADIX or ALLHANDS_REPRODUCIBLE", "UCC_TLS", "ALLHANDS_TOPOLOGY"];

#[derive(Clone, Debug)]
pub(super) struct Profile {
    pub name: String,
    pub host: Host,
    pub card: Card,
    /// A random number that, unlike the secret, may be shown.
    pub nonce: u64,
    pub pretend_node: u32,
    pub settings: [u64; 3],
}

pub(super) fn shared_settings(config: &Config, settings: &Settings) -> [u64; 3] {
    let transports = [TransportName::Shm, TransportName::Tcp, TransportName::Ucp];
    let transports = transports.map(|name| (settings.transports.allows(name), settings.transports.names(name)));
    let mut sections = config.section_tunings();
    sections.retain(|(_, tuning)| *tuning != settings.tuning);
    [digest_of(&(&settings.tuning, sections)), digest_of(&transports), digest_of(&settings.topology)]
}

impl Profile {
    pub fn encode(&self) -> Writer {
        let Self { host, card, .. } = self;
        Writer::default()
            .bytes(&card.secret)
            .words([card.namespace, card.local_name, host.kernel, self.pretend_node.into(), self.nonce])
            .words(host.domains.map(u64::from))
            .words(self.settings)
            .text(&self.name, NAME_BYTES)
    }

    pub fn decode(reader: &mut Reader) -> Option<Self> {
        let (secret, [namespace, local_name, kernel, pretend_node, nonce]) = (reader.bytes()?, reader.words()?);
        let (domains, settings) = (reader.words()?.map(|domain| domain as u32), reader.words()?);
        let (host, card) = (Host { kernel, domains }, Card { namespace, local_name, secret });
        Some(Self { name: reader.text()?, host, card, nonce, pretend_node: pretend_node as u32, settings })
    }
}

/// Ranks with different settings could choose different algorithms, and would then wait for each other for ever.
pub(super) fn check_settings(profiles: &[Profile]) -> Result<(), Error> {
    for (group, names) in SHARED_SETTINGS.iter().enumerate() {
        let mut holders = HashMap::<u64, usize>::default();
        profiles.iter().for_each(|profile| *holders.entry(profile.settings[group]).or_default() += 1);
        let rarest = profiles.iter().enumerate().rev().min_by_key(|(_, profile)| holders[&profile.settings[group]]);
        if let Some((rank, profile)) = rarest.filter(|_| holders.len() > 1) {
            let message =
                format!("settings differ: rank {rank} on {} has another value of {names} than the rest", profile.name);
            return Err(Error::blaming(ErrorKind::Mismatch, Some(rank), message));
        }
    }
    Ok(())
}

/// Every rank's place. A level within a node counts only if all of the node's ranks are bound to one of its domains.
pub(super) fn locations(profiles: &[Profile], nodes: &[u32], pretended: Option<&[u32]>) -> Vec<Location> {
    let mut mates = HashMap::<u32, Vec<usize>>::default();
    nodes.iter().enumerate().for_each(|(rank, node)| mates.entry(*node).or_default().push(rank));
    let mut locations = vec![Location::default(); nodes.len()];
    for (node, ranks) in mates {
        let is_bound = [0, 1, 2].map(|level| ranks.iter().all(|rank| profiles[*rank].host.domains[level] != UNBOUND));
        for (index, rank) in ranks.iter().enumerate() {
            let [socket, numa, cache] = [0, 1, 2].map(|level| match pretended {
                Some(factors) => {
                    (index * factors.iter().take(level + 1).map(|n| *n as usize).product::<usize>() / ranks.len())
                        as u32
                }
                None if is_bound[level] => profiles[*rank].host.domains[level],
                None => 0,
            });
            locations[*rank] = [node, socket, numa, cache];
        }
    }
    locations
}
