//! Keeps a request past its release, for callers that make an init and a release for each call.

use std::sync::Arc;

use super::request::Request;
use crate::engine::Engine;
use crate::request::{Custody, Holder, RequestStatus, Status};

/// A claim to a request. When its caller [releases](Request::release) it, it comes here instead of going to the pool.
///
/// The claim and the request must not be used by two threads at once.
pub struct KeptRequest {
    status: Arc<RequestStatus<Engine>>,
    /// Tells this claim from later ones, once the request has gone to the pool after all.
    claim: u64,
}

impl KeptRequest {
    /// For a request that has just had its init. `None` unless it can be repeated.
    pub fn new(request: &Request) -> Option<Self> {
        if may_use_gpu() {
            return None;
        }
        request.with_requests(|requests, index| requests.prepare_to_repeat(index)).ok()?.then(|| {
            let claim = request.0.custody().claim + 1;
            request.0.set_custody(Custody { claim, holder: Holder::CallerForKeeper });
            Self { status: request.0.clone(), claim }
        })
    }

    /// Whether the request has yet to be released.
    pub fn is_in_use(&self) -> bool {
        self.holder() == Some(Holder::CallerForKeeper)
    }

    /// Does what an init with the same arguments would. `None` unless the request has come back.
    #[inline]
    pub fn renew(&self) -> Option<Request> {
        if self.holder() != Some(Holder::Keeper) || may_use_gpu() {
            return None;
        }
        self.status.owner.with(|parts| parts.requests.renew(self.status.index, &mut parts.teams)).ok()?;
        Some(self.hand_to(Holder::CallerForKeeper))
    }

    #[inline(always)]
    fn holder(&self) -> Option<Holder> {
        let custody = self.status.custody();
        (custody.claim == self.claim).then_some(custody.holder)
    }

    /// Only for a request that has come back.
    #[inline(always)]
    fn hand_to(&self, holder: Holder) -> Request {
        self.status.set_custody(Custody { claim: self.claim, holder });
        // SAFETY: the release has left its reference behind, and the change of holder lets only this take it.
        unsafe { Request::from_raw(Arc::as_ptr(&self.status).cast()) }
    }
}

impl Drop for KeptRequest {
    fn drop(&mut self) {
        match self.holder() {
            Some(Holder::Keeper) => drop(self.hand_to(Holder::Caller)),
            Some(Holder::CallerForKeeper) => {
                self.status.set_custody(Custody { claim: self.claim, holder: Holder::Caller });
            }
            Some(Holder::Caller) | None => {}
        }
    }
}

impl Request {
    /// Drops the request, unless it is done and someone keeps it. That spares both the lock and an atomic update.
    #[inline]
    pub fn release(self) {
        let custody = self.0.custody();
        if custody.holder == Holder::CallerForKeeper && self.status() == Status::Done && !may_use_gpu() {
            self.0.set_custody(Custody { holder: Holder::Keeper, ..custody });
            self.into_raw();
        }
    }
}

/// An init then has to find out where the buffers are, and whether the team has a route.
#[inline(always)]
fn may_use_gpu() -> bool {
    #[cfg(feature = "cuda")]
    return allhands_cuda::is_loaded();
    #[cfg(not(feature = "cuda"))]
    false
}
