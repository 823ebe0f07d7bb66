//! A team's latest small calls. An MPI makes an init and a finalize for each call, which cost more than a small call itself.
//!
//! When a call comes for the second time its request is kept, and from then on it serves each call with those arguments.

use allhands_core::{KeptRequest, Request};

use crate::abi::CollArgs;
use crate::arguments::Fingerprint;

struct RecentCall {
    fingerprint: Fingerprint,
    request: Option<KeptRequest>,
}

#[derive(Default)]
pub struct RecentCalls(allhands_core::RecentCalls<RecentCall>);

impl RecentCalls {
    /// The request for a call that is like one that is kept.
    ///
    /// # Safety
    /// `args` keeps to the header's contract.
    #[inline(always)]
    pub unsafe fn renew(&mut self, args: *const CollArgs) -> Option<Request> {
        // SAFETY: the caller's promise.
        self.0.find(|call| unsafe { call.fingerprint.matches(args) })?.request.as_ref()?.renew()
    }

    /// Notes a call that has had an ordinary init.
    pub fn note(&mut self, fingerprint: Fingerprint, request: &Request) {
        match self.0.find(|call| call.fingerprint == fingerprint) {
            Some(call) if call.request.as_ref().is_some_and(KeptRequest::is_in_use) => {}
            Some(call) => call.request = KeptRequest::new(request),
            None => self.0.add(RecentCall { fingerprint, request: None }),
        }
    }
}
