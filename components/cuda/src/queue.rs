//! Launches and copies, in order on one stream.

use smallvec::smallvec;

use crate::error::Result;
use crate::kernel::{Module, Source};
use crate::launch::launch;
use crate::{Kernel, Move, Stream};

/// A stream, and the kernels once they are needed.
pub(crate) struct Queue {
    pub stream: Stream,
    module: Option<Module>,
}

impl Queue {
    pub fn new(stream: Stream) -> Self {
        Self { stream, module: None }
    }

    pub fn load_kernels(&mut self) -> Result<()> {
        if self.module.is_none() {
            self.module = Some(Module::load(self.stream.context(), Source::MOVES)?);
        }
        Ok(())
    }

    pub unsafe fn launch(&mut self, kernel: Kernel, moves: &[Move]) -> Result<()> {
        self.load_kernels()?;
        let module = self.module.as_ref().expect("it was just loaded");
        // SAFETY: the caller's promise.
        unsafe { launch(module, self.stream.as_raw(), kernel, moves) }
    }

    /// The driver's own copies lock the context of the memory, which is what a private context is there to avoid.
    pub unsafe fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise, as for `Stream::copy`.
        unsafe {
            match self.stream.context().is_private() {
                true => self.launch(Kernel::COPY, &[Move { inputs: smallvec![from], outputs: smallvec![to], bytes }]),
                false => self.stream.copy(from, to, bytes),
            }
        }
    }
}
