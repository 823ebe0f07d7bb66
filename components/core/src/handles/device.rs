//! What contexts and requests offer for GPUs.

use allhands_cuda::{self as cuda, Gate, RawStream};

use super::context::Context;
use super::request::Request;
use crate::device::DeviceUsage;
use crate::engine::Parts;
use crate::error::Error;
use crate::request::Requests;

impl Context {
    /// What the context has done with GPUs, and what it holds for them.
    pub fn device_usage(&self) -> DeviceUsage {
        self.engine.with(|parts| parts.requests.device_usage()).unwrap_or_default()
    }

    /// Gives back its pinned memory and unmaps its peers' GPU memory, unless a request is running. Says whether it did.
    pub fn trim_device_memory(&self) -> bool {
        let trim = |parts: &mut Parts| {
            // A free waits for the GPU, which may be waiting for a running request.
            if parts.queue.is_empty() {
                parts.requests.trim_devices();
            }
            parts.queue.is_empty()
        };
        self.engine.with(trim).unwrap_or(true)
    }
}

impl Request {
    /// Posts the collective after the work that is in a CUDA stream now, and holds the stream's later work until the
    /// request has stopped running. Without a progress thread, someone must poll meanwhile.
    pub fn post_on(&self, stream: RawStream) -> Result<(), Error> {
        let (gate_pool, home) = self.with_requests(Requests::prepare_for_gate)??;
        // Without the engine's lock: CUDA may make this thread wait for another, which waits for an earlier gate.
        let context = cuda::Context::of_stream(stream).or_else(|error| home.ok_or(error));
        let gate = match context.and_then(|context| Gate::close(gate_pool, &context, stream)) {
            Ok(gate) => gate,
            Err(cause) => {
                let error = Error::from(cause);
                self.with_requests(|requests, index| requests.fail_on_device(index, &error))?;
                return Err(error);
            }
        };
        self.with_requests(|requests, index| requests.set_gate(index, Some(gate)))?;
        self.post().inspect_err(|_| drop(self.with_requests(|requests, index| requests.set_gate(index, None))))
    }
}
