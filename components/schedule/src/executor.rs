//! What a schedule needs from the rank that runs it: a transport, arithmetic, and a way to GPU memory.

use crate::{Chunk, Fault, Lane, Region, SendBuffer, Traffic, Transport};

/// One input of a pass.
#[derive(Debug)]
pub enum Operand {
    /// In the caller's buffers or in scratch.
    Local(Region),
    /// In the transport's memory.
    Chunk(Chunk),
}

/// One pass over a chunk: folds the inputs from left to right, or copies a single one.
#[derive(Clone, Copy, Debug)]
pub struct Combine<'a> {
    /// All have one length. `output` may be one of them.
    pub inputs: &'a [Operand],
    /// Where the result is kept.
    pub output: Option<Region>,
    /// Where the result is sent from.
    pub send_buffer: Option<&'a SendBuffer>,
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

    /// `None` unless the call only moves data, and has it in plain host memory.
    #[inline]
    fn traffic(&self) -> Option<Traffic> {
        None
    }

    /// Whether only [`combine`](Self::combine) can touch a region, unless it has been exposed: it is GPU memory, or
    /// stands for a buffer with gaps.
    #[inline]
    fn is_opaque(&self, _region: Region) -> bool {
        false
    }

    /// Readies GPU memory for the transport to send it to `peers` or to receive it from them, if it can.
    fn expose(&mut self, _region: Region, _peers: &[Lane]) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Learns that the transport has written to GPU memory.
    fn note_device_write(&mut self, _region: Region) -> Result<(), Fault> {
        Ok(())
    }
}
