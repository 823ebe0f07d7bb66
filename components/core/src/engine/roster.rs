//! A team's run state, and how its calls get names that are equal on all ranks.

use std::time::Duration;

use allhands_schedule::CallId;
use foldhash::HashMap;

use super::plans::Prepared;
use crate::Operation;
use crate::diagnosis::{Case, Record};
use crate::digest::{digest_of, mix};

pub(crate) struct TeamState {
    pub case: Case,
    /// The handle and the requests. The state goes with the last of them.
    pub users: usize,
    /// Whether the library made the team for itself, so that nobody needs to hear of it.
    pub is_internal: bool,
    pub has_announced_failure: bool,
    /// When the vigils last met a call of this team.
    pub last_vigil: Duration,
    sequence: u64,
    /// A digest of all ordered calls so far, so that a mismatch which nobody read shows at the next call.
    chain: u64,
    /// The posts so far under each tag and subset.
    tagged: HashMap<u64, u64>,
}

/// What a request keeps from its init to name its posts.
#[derive(Clone, Copy, Default)]
pub(super) struct Identity {
    /// The call's place in the team's order, or a digest of its tag and subset.
    number: u64,
    is_tagged: bool,
    is_persistent: bool,
    signature: u64,
    posts: u64,
}

impl Identity {
    /// The id of the first post's record, where that is also the init's.
    pub fn first_post(&self) -> Option<u64> {
        (!self.is_tagged && self.posts == 0).then(|| Record::ordered_id(self.number, 0))
    }
}

impl TeamState {
    pub fn new(case: Case, is_internal: bool) -> Self {
        let chain = case.log.key;
        Self {
            case,
            users: 1,
            is_internal,
            has_announced_failure: false,
            last_vigil: Duration::ZERO,
            sequence: 0,
            chain,
            tagged: HashMap::default(),
        }
    }

    /// An ordered call takes its number at init, as in UCC, so ranks may post their requests in any order.
    #[inline(always)]
    pub(super) fn identify(&mut self, operation: &Operation, prepared: &Prepared) -> Identity {
        if operation.tag.is_some() || operation.subset.is_some() {
            let number = digest_of(&(operation.tag, operation.subset));
            return Identity { number, is_tagged: true, signature: prepared.signature, ..Identity::default() };
        }
        self.sequence += 1;
        self.chain = mix(self.chain, prepared.signature);
        Identity {
            number: self.sequence,
            is_tagged: false,
            signature: self.chain,
            is_persistent: operation.is_persistent,
            posts: 0,
        }
    }

    /// Peers take a call that is in the history but not on the roll for one on host buffers, so this comes last.
    #[inline(always)]
    pub(super) fn record_init(&self, identity: &Identity, prepared: &Prepared) {
        if let Some(id) = identity.first_post() {
            self.case.log.history.push(Record { id, description: prepared.description });
        }
    }

    /// Comes last, like [`record_init`](Self::record_init). A plain call's init stands for its first post.
    #[inline]
    pub(super) fn record_post(&self, record: Record) {
        if record.sequence().is_none() {
            self.case.log.history.push(record);
        }
    }

    /// Names the next post, for the engine and for diagnosis.
    #[inline]
    pub(super) fn name_post(&mut self, identity: &mut Identity, prepared: &Prepared) -> (CallId, Record) {
        let posts =
            if identity.is_tagged { self.tagged.entry(identity.number).or_default() } else { &mut identity.posts };
        let post = std::mem::replace(posts, *posts + 1);
        let name = mix(mix(self.case.log.key, identity.number), post);
        let start = post + u64::from(identity.is_persistent);
        let id = if identity.is_tagged { Record::tagged_id(name) } else { Record::ordered_id(identity.number, start) };
        let record = Record { id, description: prepared.description };
        (CallId { name, signature: identity.signature }, record)
    }
}
