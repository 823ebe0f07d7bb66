//! What posts on streams take their parts from. Any thread may use it, without the engine's lock.

use std::sync::{Arc, Mutex, PoisonError};

use allhands_cuda::{Context, CopyKernel, Error, GatePool, HostCopies, NoHeldStreams, Stream, WindowKernels};
use foldhash::HashMap;

const SPARE_STREAMS: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Pools {
    pub gates: GatePool,
    pub host_copies: HostCopies,
    idle_streams: ByContext<Arc<Stream>>,
    spare_streams: ByContext<Vec<Stream>>,
    window_kernels: ByContext<WindowKernels>,
    /// `None` where the kernel cannot be loaded.
    copy_kernels: ByContext<Option<CopyKernel>>,
}

type ByContext<T> = Arc<Mutex<HashMap<u64, T>>>;

impl Pools {
    /// A stream without work, whose query reports a fault anywhere in its context.
    pub fn idle_stream(&self, context: &Arc<Context>) -> Result<Arc<Stream>, Error> {
        get_or_make(&self.idle_streams, context, || {
            if let Some(exclusion) = NoHeldStreams::new() {
                self.make_spare_streams(context, &exclusion);
            }
            self.new_stream(context).map(Arc::new)
        })
    }

    /// Creating a stream may wait for all of a context's work, so some are made while no call holds a stream.
    pub fn make_spare_streams(&self, context: &Arc<Context>, _: &NoHeldStreams) {
        let mut all = self.spare_streams.lock().unwrap_or_else(PoisonError::into_inner);
        let spares = all.entry(context.id()).or_default();
        if spares.is_empty() {
            spares.extend((0..SPARE_STREAMS).map_while(|_| Stream::new(context).ok()));
        }
    }

    /// It never waits, since the caller may hold the engine's lock.
    pub fn spare_stream(&self, context: &Context) -> Option<Stream> {
        self.spare_streams.try_lock().ok()?.get_mut(&context.id())?.pop()
    }

    pub fn new_stream(&self, context: &Arc<Context>) -> Result<Stream, Error> {
        let mut all = self.spare_streams.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = all.get_mut(&context.id()).and_then(Vec::pop);
        drop(all);
        spare.map_or_else(|| Stream::new(context), Ok)
    }

    /// The first call for a context may wait for all of its work.
    pub fn window_kernels(&self, context: &Arc<Context>) -> Result<WindowKernels, Error> {
        get_or_make(&self.window_kernels, context, || WindowKernels::load(context))
    }

    /// Where that fails, as on an old or a full card, the driver does all copies.
    pub fn load_copy_kernel(&self, context: &Arc<Context>, _: &NoHeldStreams) {
        let _ = get_or_make(&self.copy_kernels, context, || Ok(CopyKernel::load(context).ok()));
    }

    pub fn has_tried_copy_kernel(&self, context: &Context) -> bool {
        self.copy_kernels.lock().unwrap_or_else(PoisonError::into_inner).contains_key(&context.id())
    }

    /// `None` unless it has been loaded.
    pub fn copy_kernel(&self, context: &Context) -> Option<CopyKernel> {
        self.copy_kernels.lock().unwrap_or_else(PoisonError::into_inner).get(&context.id())?.clone()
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
