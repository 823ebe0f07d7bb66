//! The pending operations, and the tokens of those that have ended.
//!
//! An operation is here from the post that could not complete it until the test that gives its outcome.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use allhands_schedule::{Destination, Fault, Header, OperationId, Rank, Token};
use slab::Slab;

use crate::{Data, Kind, Placement};

pub(crate) struct Operation {
    pub peer: Rank,
    pub header: Header,
    pub state: State,
    /// The send buffer that it is sent from.
    pub buffer: Option<u32>,
    /// Counts the operations in the order of their posts.
    pub serial: u64,
    token: Token,
}

#[derive(Clone, Copy)]
pub(crate) enum State {
    /// A send that needs credit or a request.
    Waiting(Data),
    /// A send that needs only room on the link.
    Queued(Data, Kind),
    /// A send that the link has.
    InFlight,
    /// A receive whose message has not arrived.
    Posted {
        destination: Destination,
        is_requested: bool,
    },
    /// A receive whose payload the link is fetching.
    Fetching {
        payload: u64,
    },
    /// A point-to-point receive without a message, from this rank or from any.
    Unmatched {
        from: Option<Rank>,
    },
    /// One that has matched the offer in its header.
    Offered,
    Sent(Result<(), Fault>),
    Received(Result<(Placement, u64), Fault>),
}

/// Names an operation in a queue that may outlast it, which spares a cancel the search.
#[derive(Clone, Copy)]
pub(crate) struct Reference {
    pub id: OperationId,
    serial: u64,
}

#[derive(Default)]
pub(crate) struct Operations {
    pending: Slab<Operation>,
    posted: u64,
    pub completions: VecDeque<Token>,
}

impl Operations {
    pub fn insert(&mut self, peer: Rank, header: &Header, token: Token, state: State) -> OperationId {
        self.posted += 1;
        let operation = Operation { peer, header: *header, state, buffer: None, token, serial: self.posted };
        self.pending.insert(operation) as OperationId
    }

    /// The number that the next operation will get.
    #[inline]
    pub fn next_id(&self) -> OperationId {
        self.pending.vacant_key() as OperationId
    }

    pub fn reference(&self, id: OperationId) -> Reference {
        Reference { id, serial: self[id].serial }
    }

    /// `None` if the operation has gone.
    pub fn state_of(&self, reference: Reference) -> Option<State> {
        let operation = self.pending.get(reference.id as usize)?;
        (operation.serial == reference.serial).then_some(operation.state)
    }

    pub fn end(&mut self, id: OperationId, outcome: State) {
        let operation = &mut self.pending[id as usize];
        operation.state = outcome;
        self.completions.push_back(operation.token);
    }

    pub fn remove(&mut self, id: OperationId) -> Operation {
        self.pending.remove(id as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }
}

impl Index<OperationId> for Operations {
    type Output = Operation;

    fn index(&self, id: OperationId) -> &Operation {
        &self.pending[id as usize]
    }
}

impl IndexMut<OperationId> for Operations {
    fn index_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.pending[id as usize]
    }
}
