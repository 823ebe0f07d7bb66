//! A request's part that is particular to a send, a receive or a sendrecv.

use allhands_cl::{Link, Medium, point_to_point_streaming};
use allhands_control::{Description, Misfit, Side};
use allhands_kernels::Store;
use allhands_schedule::{Fault, Incoming, MatchKey, Outgoing, Progress, Rank, Region, Transfer};
use allhands_tl::Router;

use super::executor::HostExecutor;
use crate::device::DeviceRun;
use crate::error::Error;
use crate::job::Job;
use crate::plan::{Steps, UNCACHEABLE_BYTES};
use crate::point_to_point::{PointToPoint, Receipt};
use crate::team::TeamState;

/// A call in the transport's terms.
#[derive(Clone, Copy, Default)]
pub(super) struct Messages {
    key: MatchKey,
    pub outgoing: Option<Outgoing>,
    pub incoming: Option<Incoming>,
    pub uses_network: bool,
}

pub(super) struct TransferState {
    pub messages: Messages,
    pub transfer: Transfer,
    _scratch: Vec<u8>,
}

impl Messages {
    #[inline]
    pub fn new(job: &Job, team: &TeamState, call: &PointToPoint) -> Result<Self, Error> {
        let members = team.layout.members();
        let outside = |member| Error::invalid(format!("rank {member} is outside a team of {}", members.len()));
        let rank_of = |member: usize| members.get(member).copied().ok_or_else(|| outside(member));
        let mut messages = Self { key: MatchKey { team: team.key, tag: call.tag }, ..Self::default() };
        if let Some(send) = call.send {
            let to = rank_of(send.to)?;
            messages.uses_network = job.is_remote(to);
            let medium = if messages.uses_network { Medium::Network } else { Medium::Shared };
            let link = Link { medium, oversubscription: job.oversubscription };
            let streaming = point_to_point_streaming(link, job.network, send.data.len());
            messages.outgoing = Some(Outgoing { to, data: send.data, streaming });
        }
        if let Some(receive) = call.receive {
            let from = receive.from.map(rank_of).transpose()?;
            messages.uses_network |= from.map_or(job.network.is_some(), |from| job.is_remote(from));
            messages.incoming = Some(Incoming { from, buffer: receive.buffer, element: receive.element });
        }
        Ok(messages)
    }
}

impl TransferState {
    #[cold]
    pub fn new(index: usize) -> Self {
        let mut scratch = vec![0; 2];
        // SAFETY: the scratch is kept, untouched, for as long as the transfer.
        let region = unsafe { Region::new(scratch.as_mut_ptr(), scratch.len()) };
        Self { messages: Messages::default(), transfer: Transfer::new(index as u32, region), _scratch: scratch }
    }

    /// Unless the data `is_ready`, it is first read in a turn.
    #[inline]
    pub fn start(&mut self, router: &mut Router, is_ready: bool) -> Result<(), Fault> {
        let Messages { key, outgoing, incoming, .. } = self.messages;
        self.transfer.start(router, key, outgoing, incoming, is_ready)
    }

    /// It is kept out of line, so that the collectives' turn stays small.
    #[inline(never)]
    pub fn advance(&mut self, router: &mut Router, device: Option<&mut DeviceRun>) -> Result<Progress, Fault> {
        let is_uncacheable = self.transfer.receipt().is_some_and(|receipt| receipt.len >= UNCACHEABLE_BYTES);
        let store = if is_uncacheable { Store::Streaming } else { Store::Cached };
        let mut executor = HostExecutor::without_arithmetic(router, store);
        match device {
            Some(device) => device.advance(Steps::PointToPoint(&mut self.transfer), &mut executor),
            None => self.transfer.advance(&mut executor),
        }
    }

    #[inline]
    pub fn receipt(&self, team: &TeamState) -> Option<Receipt> {
        let receipt = self.transfer.receipt()?;
        Some(Receipt { from: team.layout.member_of(receipt.from), bytes: receipt.len })
    }

    /// The message that the receive has matched and cannot take.
    pub fn misfit(&self) -> Option<Misfit> {
        let incoming = self.messages.incoming?;
        let receipt = self.transfer.receipt().filter(|receipt| !incoming.fits(receipt.len))?;
        Some(Misfit { sender: receipt.from, len: receipt.len, room: incoming.buffer.len(), element: incoming.element })
    }

    /// What a report calls it now. A sendrecv goes by its receive, unless it waits only or more surely for its send.
    #[inline]
    pub fn description(&self) -> Description {
        let Messages { key, outgoing, incoming, .. } = self.messages;
        let receipt = self.transfer.receipt();
        let sender = receipt.map(|receipt| receipt.from).or(incoming.and_then(|incoming| incoming.from));
        let awaits_sender = self.transfer.is_receiving() && sender.is_some() || self.misfit().is_some();
        let (side, peer) = match outgoing {
            Some(outgoing) if incoming.is_none() || self.transfer.is_sending() && !awaits_sender => {
                (Side::Send, Some(outgoing.to))
            }
            _ if receipt.is_some() => (Side::MatchedReceive, sender),
            _ => (Side::Receive, sender),
        };
        allhands_control::PointToPoint { side, peer, tag: key.tag }.into()
    }

    /// The receiver and the sender that it still waits for. `None` if it waits only for a message from any source.
    pub fn awaited(&self) -> Option<[Option<Rank>; 2]> {
        let Messages { outgoing, incoming, .. } = self.messages;
        let receiver = outgoing.filter(|_| self.transfer.is_sending()).map(|outgoing| outgoing.to);
        let sender =
            self.transfer.receipt().map(|receipt| receipt.from).or(incoming.and_then(|incoming| incoming.from));
        let is_receiving = self.transfer.is_receiving();
        (receiver.is_some() || sender.is_some() || !is_receiving).then_some([receiver, sender.filter(|_| is_receiving)])
    }
}
