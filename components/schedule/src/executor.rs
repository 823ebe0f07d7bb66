//! What a schedule needs from the rank that runs it: a transport, arithmetic and send buffers.

use crate::{Fault, Lane, Region, Transport};

/// One pass over a chunk: folds the inputs from left to right, or copies a single one.
#[derive(Clone, Copy, Debug)]
pub struct Combine<'a> {
    /// Regions of one length. `output` may be one of them.
    pub inputs: &'a [Region],
    /// Where the result is kept.
    pub output: Option<Region>,
    /// Where the result is sent from: see [`Executor::take_send_buffer`].
    pub send_buffer: Option<Region>,
    /// Whether to divide the result by the team's size.
    pub divide: bool,
    /// Whether the plan is done with `output` after this, so that it need not stay in cache.
    pub is_final: bool,
}

/// A transport together with the arithmetic of one call.
pub trait Executor {
    /// The kind of transport.
    type Transport: Transport;

    /// The transport.
    fn transport(&mut self) -> &mut Self::Transport;

    /// Runs one pass.
    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault>;

    /// A send buffer: memory from which `len` bytes reach `targets` with no further copy. Where there is none, the
    /// answer is `None` unless memory is `required`.
    fn take_send_buffer(&mut self, targets: &[Lane], len: usize, required: bool) -> Result<Option<Region>, Fault>;

    /// Hands a send buffer back once every send from it is done.
    fn return_send_buffer(&mut self, send_buffer: Region);
}
