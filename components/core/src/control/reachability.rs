//! Checks at set-up that hosts can reach each other's ports, also where no link of the overlay joins them.
//!
//! Every rank calls [`check`] on its own thread, once all listen. A host's ranks share the other hosts between them, so
//! none dials more than a few. Each connection is closed after its handshake, and the control plane never hears of it.

use std::time::{Duration, Instant};

use allhands_control::{DialError, unreachable_at_start};
use allhands_schedule::Rank;
use foldhash::HashMap;
use socket2::SockAddr;

use super::command::Common;
use super::dial::{Dial, Outcome};
use super::hello::{Hello, Service};
use super::poller::Poller;
use crate::error::{Error, ErrorKind};

/// The most peers that one rank dials.
const MAX_PEERS: usize = 8;
const SHORTEST_ATTEMPT: Duration = Duration::from_millis(250);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(2);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// Fails if a peer cannot be reached within the link timeout.
pub(super) fn check(common: &Common) -> Result<(), Error> {
    let config = &common.config;
    let mut unreached = peers_to_dial(config.rank, config.processes.iter().map(|process| process.namespace));
    let started = Instant::now();
    let deadline = started.checked_add(config.link_timeout);
    while !unreached.is_empty() {
        let time_left = config.link_timeout.saturating_sub(started.elapsed());
        let failures = dial_all(common, &unreached, time_left.clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT), deadline)?;
        unreached.clear();
        for (peer, error) in failures {
            match error {
                // A refusal from another host may be a firewall's, during an outage.
                DialError::Unreachable(_) | DialError::Refused(_) if !time_left.is_zero() => unreached.push(peer),
                DialError::Unreachable(cause) | DialError::Refused(cause) => {
                    return Err(Error::new(ErrorKind::PeerLost, unreachable_at_start(config, peer, &cause)));
                }
                DialError::NoDescriptors => return Err(no_descriptors()),
            }
        }
        if !unreached.is_empty() {
            std::thread::sleep(REDIAL_PAUSE);
        }
    }
    Ok(())
}

/// Dials the peers side by side, and gives those that failed. `limit` is for reaching a peer's host. One whose host has
/// taken the connection is only slow or stopped, so it counts as reached if it has not answered by the `deadline`.
fn dial_all(
    common: &Common,
    peers: &[Rank],
    limit: Duration,
    deadline: Option<Instant>,
) -> Result<Vec<(Rank, DialError)>, Error> {
    let (mut poller, _waker) = Poller::new()?;
    let hello = Hello { from: common.config.rank, service: Service::Reachability };
    let new_dial = |peer| {
        let addresses = common.directory.network_addresses_of(peer).into_iter().map(SockAddr::from).collect();
        Dial::new(addresses, hello.encode(common.directory.secret_of(peer)), limit)
    };
    let mut dials: Vec<_> = peers.iter().map(|&peer| (peer, new_dial(peer))).collect();
    let mut failures = Vec::new();
    loop {
        dials.retain_mut(|(peer, dial)| {
            loop {
                match dial.advance(&mut poller) {
                    Outcome::Reached => {}
                    Outcome::Pending => return true,
                    Outcome::Connected(..) => return false,
                    Outcome::Failed(error) => {
                        failures.push((*peer, error));
                        return false;
                    }
                }
            }
        });
        // Only the dials that have yet to reach a host have a timeout.
        let next_timeout = dials.iter().filter_map(|(_, dial)| dial.next_timeout()).min();
        let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if dials.is_empty() || (next_timeout.is_none() && is_overdue) {
            return Ok(failures);
        }
        poller.wait(next_timeout.or(deadline))?;
    }
}

pub(super) fn no_descriptors() -> Error {
    Error::new(ErrorKind::Io, "it has reached its limit on open files (ulimit -n)")
}

/// This rank's share of the other hosts, and one rank on each. `host_of_rank` gives equal numbers for one host's ranks.
///
/// Hosts stand in a circle. If a host has too few ranks to dial all others, it dials some at even distances.
fn peers_to_dial(rank: Rank, host_of_rank: impl Iterator<Item = u64>) -> Vec<Rank> {
    let mut hosts = Vec::<Vec<Rank>>::new();
    let mut places = HashMap::<u64, usize>::default();
    let mut own_place = 0;
    let mut local_rank = 0;
    for (member, host) in (0..).zip(host_of_rank) {
        let place = *places.entry(host).or_insert(hosts.len());
        hosts.resize_with(places.len(), Vec::new);
        if member == rank {
            own_place = place;
            local_rank = hosts[place].len();
        }
        hosts[place].push(member);
    }
    let local_ranks = hosts[own_place].len();
    let other_hosts = hosts.len() - 1;
    let dialled_hosts = other_hosts.min(local_ranks * MAX_PEERS);
    let peer_for = |turn: usize| {
        let distance = 1 + turn * other_hosts / dialled_hosts;
        let members = &hosts[(own_place + distance) % hosts.len()];
        // Callers from different hosts go to different ranks.
        members[distance % members.len()]
    };
    (local_rank..dialled_hosts).step_by(local_ranks).map(peer_for).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Who dials whom, as hosts. No pair comes twice, and no rank dials or is dialled by more than its share.
    fn pairs(hosts: u64, ranks_on_each: u64) -> BTreeSet<(u64, u64)> {
        let ranks = hosts * ranks_on_each;
        let host_of = |rank: u64| rank % hosts;
        let mut pairs = BTreeSet::new();
        let mut callers = vec![0; ranks as usize];
        for rank in 0..ranks {
            let peers = peers_to_dial(rank as Rank, (0..ranks).map(host_of));
            assert!(peers.len() <= MAX_PEERS);
            for peer in peers {
                assert_ne!(host_of(rank), host_of(peer.into()));
                assert!(pairs.insert((host_of(rank), host_of(peer.into()))));
                callers[peer as usize] += 1;
            }
        }
        assert!(callers.iter().all(|callers| *callers <= MAX_PEERS * ranks_on_each.min(2) as usize));
        pairs
    }

    #[test]
    fn every_host_dials_every_other_if_it_has_the_ranks_for_it() {
        for (hosts, ranks_on_each) in [(1, 4), (2, 1), (2, 64), (9, 1), (17, 2), (65, 8)] {
            assert_eq!(pairs(hosts, ranks_on_each).len() as u64, hosts * (hosts - 1));
        }
    }

    #[test]
    fn in_a_larger_job_each_host_dials_an_even_sample() {
        let pairs = pairs(81, 1);
        assert_eq!(pairs.len(), 81 * MAX_PEERS);
        assert!(pairs.iter().filter(|(from, _)| *from == 0).map(|(_, to)| *to).eq((1..81).step_by(10)));
    }

    #[test]
    fn hosts_may_differ_in_size() {
        let peers = |rank| peers_to_dial(rank, [7, 7, 7, 5, 9, 9].into_iter());
        assert_eq!([0, 1, 2, 3, 4, 5].map(peers), [vec![3], vec![4], vec![], vec![5, 2], vec![1], vec![3]]);
    }
}
