//! Gives each call and each post a name that is equal on all members, without a word between them.
//!
//! The engine calls [`Sequence::identify`] at a request's init, and [`Sequence::name_post`] at each post. An ordered
//! call takes its number at init, as in UCC, so ranks may post their requests in any order.

use allhands_control::{Record, TeamKey};
use allhands_schedule::CallId;

use super::tagged_posts::TaggedPosts;
use crate::digest::digest_of;
use crate::operation::Operation;

/// An odd number whose multiples lie far apart.
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) struct Sequence {
    team: TeamKey,
    ordered_calls: u64,
    /// A digest of all ordered calls so far, so that a mismatch which nobody read shows at the next call.
    chain: u64,
    tagged_posts: TaggedPosts,
}

/// What a request keeps from its init to name its posts.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallIdentity {
    /// The call's place in the team's order, or a digest of its tag and subset.
    number: u64,
    is_tagged: bool,
    is_persistent: bool,
    signature: u64,
    posts: u64,
}

impl CallIdentity {
    pub fn is_ordered_and_single(&self) -> bool {
        !self.is_tagged && !self.is_persistent
    }

    /// Calls with the same channel follow one order. All ordered calls have zero.
    pub fn channel(&self) -> u64 {
        if self.is_tagged { self.number } else { 0 }
    }

    /// The id of the next post's record, unless the call is tagged.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub fn next_post_id(&self) -> Option<u64> {
        (!self.is_tagged).then(|| Record::ordered_id(self.number, self.posts + u64::from(self.is_persistent)))
    }

    /// The id of the init's record, which an ordered call has until it is posted.
    #[inline]
    pub fn init_id(&self) -> Option<u64> {
        (!self.is_tagged && self.posts == 0).then(|| Record::ordered_id(self.number, 0))
    }
}

impl Sequence {
    pub(super) fn new(team: TeamKey, tagged_posts: TaggedPosts) -> Self {
        Self { team, ordered_calls: 0, chain: team, tagged_posts }
    }

    /// `signature` is a digest of the arguments that all members must pass alike.
    #[inline(always)]
    pub fn identify(&mut self, operation: &Operation, signature: u64) -> CallIdentity {
        if operation.tag.is_some() || operation.subset.is_some() {
            let number = digest_of(&(operation.tag, operation.subset));
            return CallIdentity { number, is_tagged: true, signature, ..CallIdentity::default() };
        }
        self.identify_ordered(signature, operation.is_persistent)
    }

    #[inline(always)]
    pub fn identify_ordered(&mut self, signature: u64, is_persistent: bool) -> CallIdentity {
        self.ordered_calls += 1;
        // The signature is well mixed already. Each operation is reversible, so no difference is ever lost.
        self.chain = (self.chain.rotate_left(23) ^ signature).wrapping_mul(ODD);
        CallIdentity { number: self.ordered_calls, is_tagged: false, is_persistent, signature: self.chain, posts: 0 }
    }

    /// Names the next post for the transports, and gives the id of its record.
    #[inline(always)]
    pub fn name_post(&mut self, identity: &mut CallIdentity) -> (CallId, u64) {
        // The team's key is a digest already, and the odd factor keeps the posts of one call far from those of any other.
        let first = self.team.wrapping_add(identity.number.wrapping_mul(ODD));
        let (name, record_id) = if identity.is_tagged {
            let name = self.tagged_posts.name_next(first);
            (name, Record::tagged_id(name))
        } else {
            let post = identity.posts;
            identity.posts += 1;
            // A plain call's init stands for its first post.
            (first.wrapping_add(post), Record::ordered_id(identity.number, post + u64::from(identity.is_persistent)))
        };
        (CallId { team: self.team, name, signature: identity.signature }, record_id)
    }
}
