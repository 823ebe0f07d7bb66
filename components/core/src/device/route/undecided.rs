//! A plain post has a place in its route's order only if some peer posts that call on a stream. So a later post on a
//! stream must find that out before it takes a ticket.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allhands_control::Participation;
use allhands_schedule::Rank;

use super::{Route, lock};
use crate::control::Control;
use crate::device::caller::Caller;
use crate::device::status_query::StatusQuery;

/// The program may depend on the post's return, so after this long it takes it that no peer will put the plain post on a
/// stream. If one does, the ranks report a mismatch.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The ids of the records of the plain posts that may still have to join.
#[derive(Clone, Default)]
pub(super) struct UndecidedPosts(Arc<Mutex<Vec<u64>>>);

/// Keeps a post among those while it lives.
pub(in crate::device) struct UndecidedPost(UndecidedPosts, u64);

impl UndecidedPosts {
    fn remove(&self, post: u64) {
        lock(&self.0).retain(|undecided| *undecided != post);
    }
}

impl Drop for UndecidedPost {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

/// What the peers are asked while a post on a stream waits for one plain post.
struct Inquiry {
    about_plain_post: StatusQuery,
    about_stream_post: StatusQuery,
    /// Those that may yet put the plain post on a stream.
    unsettled: Vec<Rank>,
}

impl Route {
    pub fn note_plain_post(&self, post: u64) -> UndecidedPost {
        lock(&self.undecided_posts.0).push(post);
        UndecidedPost(self.undecided_posts.clone(), post)
    }

    /// Waits until the next ticket is that of the post on a stream whose record has this id.
    pub fn await_plain_posts(&self, stream_post: u64, control: &Control, caller: &impl Caller) {
        let earlier = lock(&self.undecided_posts.0).clone();
        if earlier.is_empty() {
            return;
        }
        let peers: Vec<_> = self.layout.members().iter().copied().filter(|rank| *rank != self.job.rank).collect();
        let started = Instant::now();
        let has_next_ticket = Cell::new(false);
        for plain_post in earlier {
            let inquiry = RefCell::new(Inquiry {
                about_plain_post: StatusQuery::default(),
                about_stream_post: StatusQuery::default(),
                unsettled: peers.clone(),
            });
            caller.progress_until(&|| {
                if has_next_ticket.get() || !lock(&self.undecided_posts.0).contains(&plain_post) {
                    return true;
                }
                let Inquiry { about_plain_post, about_stream_post, unsettled } = &mut *inquiry.borrow_mut();
                for (peer, answer) in about_plain_post.participations() {
                    unsettled.retain(|rank| {
                        *rank != peer || !matches!(answer, Participation::Plain | Participation::Bypassed)
                    });
                }
                if unsettled.is_empty() || started.elapsed() > LONGEST_WAIT {
                    self.undecided_posts.remove(plain_post);
                }
                let is_next = |(_, answer)| answer == Participation::OnRoute(lock(&self.order).next.0);
                has_next_ticket.set(about_stream_post.participations().any(is_next));
                about_plain_post.ask_if_due(control, (self.team.key, plain_post), unsettled, false);
                about_stream_post.ask_if_due(control, (self.team.key, stream_post), &peers, false);
                has_next_ticket.get()
            });
        }
    }
}
