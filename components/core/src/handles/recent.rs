//! The list in which a front end remembers a team's latest small calls.

/// A kept request holds its scratch, and a larger call gains little.
pub const MAX_KEPT_BYTES: usize = 128 << 10;
const KEPT_CALLS: usize = 8;

/// The last few calls that were added, in no order. Most programs make the same few again and again.
pub struct RecentCalls<Call> {
    calls: Vec<Call>,
    oldest: usize,
}

impl<Call> Default for RecentCalls<Call> {
    fn default() -> Self {
        Self { calls: Vec::new(), oldest: 0 }
    }
}

impl<Call> RecentCalls<Call> {
    /// The first that `matches`.
    #[inline(always)]
    pub fn find(&mut self, matches: impl Fn(&Call) -> bool) -> Option<&mut Call> {
        self.calls.iter_mut().find(|call| matches(call))
    }

    /// Once the list is full, the call takes the place of the oldest.
    pub fn add(&mut self, call: Call) {
        if self.calls.len() < KEPT_CALLS {
            // A job may have thousands of teams, most of which make one or two kinds of call.
            self.calls.reserve_exact(1);
            return self.calls.push(call);
        }
        self.calls[self.oldest] = call;
        self.oldest = (self.oldest + 1) % KEPT_CALLS;
    }
}
