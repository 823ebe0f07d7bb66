//! Copies on a stream that stay out of the GPU's copy queues.
//!
//! A driver's copy that waits behind a held stream blocks one of the context's few copy queues, and with it the copies of
//! other streams. On an H200, seven such streams stop all copies, so ranks that need one before their next post deadlock.

use std::sync::Arc;

use smallvec::smallvec;

use crate::error::Result;
use crate::kernel::{Module, Source};
use crate::{Context, Enqueuer, Kernel, Move, launch};

/// The kernel for that, loaded into one context.
#[derive(Clone)]
pub struct CopyKernel(Arc<Module>);

impl CopyKernel {
    /// This may wait for all of the context's work.
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        Module::load(context, Source::MOVES).map(|module| Self(Arc::new(module)))
    }

    /// # Safety
    /// As for [`Enqueuer::copy`]. The stream is in the kernel's context.
    pub unsafe fn copy(&self, stream: &Enqueuer, from: usize, to: usize, len: usize) -> Result<()> {
        let copy = Move { inputs: smallvec![from], outputs: smallvec![to], bytes: len };
        // SAFETY: the caller's promise.
        unsafe { launch::launch(&self.0, stream.raw(), Kernel::COPY, &[copy]) }
    }
}
