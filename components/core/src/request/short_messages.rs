//! A blocking send or receive of a short message in host memory, if it can be done on the spot. It then needs no request.
//!
//! Whatever is unusual, be it an error, is left to the request that the caller makes instead.

use allhands_control::{PointToPoint as Described, Side};
use allhands_kernels::Store;
use allhands_schedule::{Incoming, MatchKey, PointToPoint, Probe, Rank, Transport};

use super::executor::HostExecutor;
use super::lifecycle::Requests;
use crate::point_to_point::{Receipt, Receive, Send};
use crate::team::{TeamState, TeamTable};

/// Up to here, overlapping the two copies within a node gains less than a stream of chunks costs.
const MAX_UNPIPELINED_BYTES: usize = 64 << 10;

impl<Owner> Requests<Owner> {
    /// Says whether it has sent the message.
    #[inline(always)]
    pub fn try_send(&mut self, teams: &mut TeamTable, team: &TeamState, tag: u64, Send { to, data }: Send) -> bool {
        let Some(to) = working_member(team, to) else { return false };
        let key = MatchKey { team: team.key, tag };
        let is_sent = self.router.try_send_short(to, key, data)
            || data.len() <= MAX_UNPIPELINED_BYTES && self.router.try_send_copy(to, key, data);
        if is_sent {
            teams.record_point_to_point(team, Described { side: Side::Send, peer: Some(to), tag }.into());
        }
        is_sent
    }

    /// `patience` gives the polls that may be in vain, for a sender that is or is not on another node.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        teams: &mut TeamTable,
        team: &TeamState,
        tag: u64,
        Receive { from, buffer, element }: Receive,
        patience: impl FnOnce(bool) -> u32,
    ) -> Option<Receipt> {
        let member = from?;
        let sender = working_member(team, member)?;
        let incoming = Incoming { from: Some(sender), buffer, element };
        let mut patience = patience(self.job.is_remote(sender));
        // Before the wait, when it costs nothing.
        teams.record_point_to_point(team, Described { side: Side::Receive, peer: Some(sender), tag }.into());
        let chunk = loop {
            match self.router.probe_short(sender, MatchKey { team: team.key, tag }, |len| incoming.fits(len)) {
                Ok(Probe::Arrived(chunk)) => break chunk,
                Ok(Probe::NotYet) if patience > 0 => patience -= 1,
                // The endpoint remembers a fault.
                Ok(Probe::NotYet | Probe::MustPost) | Err(_) => return None,
            }
            self.router.poll();
        };
        let stored = incoming.store(chunk, &mut HostExecutor::without_arithmetic(&mut self.router, Store::Cached));
        let receipt = stored.expect("a short message is the transport's own copy, so nobody can take it back");
        Some(Receipt { from: member, bytes: receipt.len })
    }
}

/// A member's rank, unless there is no such member or the team has failed.
#[inline(always)]
fn working_member(team: &TeamState, member: usize) -> Option<Rank> {
    team.layout.members().get(member).copied().filter(|_| team.error().is_none())
}
