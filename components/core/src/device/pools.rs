//! What posts on streams take their parts from. Any thread may use it, without the engine's lock.

use std::sync::{Arc, Mutex, PoisonError};

use allhands_cuda::{Context, Error, GatePool, HostCopies, Stream, WindowKernels};
use foldhash::HashMap;

#[derive(Clone, Default)]
pub(super) struct Pools {
    pub gates: GatePool,
    pub host_copies: HostCopies,
    idle_streams: ByContext<Arc<Stream>>,
    window_kernels: ByContext<WindowKernels>,
}

type ByContext<T> = Arc<Mutex<HashMap<u64, T>>>;

impl Pools {
    /// A stream without work, whose query reports a fault anywhere in its context.
    pub fn idle_stream(&self, context: &Arc<Context>) -> Result<Arc<Stream>, Error> {
        get_or_make(&self.idle_streams, context, || Stream::new(context).map(Arc::new))
    }

    /// The first call for a context may wait for all of its work.
    pub fn window_kernels(&self, context: &Arc<Context>) -> Result<WindowKernels, Error> {
        get_or_make(&self.window_kernels, context, || WindowKernels::load(context))
    }
}

fn get_or_make<T: Clone>(
    all: &ByContext<T>,
    context: &Context,
    make: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = all.get(&context.id()) {
        return Ok(known.clone());
    }
    Ok(all.entry(context.id()).or_insert(make()?).clone())
}
