//! An executor that runs the host's plan on device buffers: each chunk of theirs is swapped for a copy in host memory.
//!
//! A request wraps the host's executor in one for each turn. No device address ever reaches a host kernel, and one
//! reaches the transport only if that can use it, and after the pinned copies of those bytes have gone.

use allhands_schedule::{Combine, Executor, Fault, Lane, Operand, Region, Transport};
use smallvec::SmallVec;

use crate::{Error, View, Worker};

/// Host memory for the copies of chunks, kept from turn to turn.
#[derive(Default)]
pub struct Copies(Vec<Vec<u8>>);

/// Lets a schedule run on the device memory of one post.
pub struct StagedExecutor<'a, E> {
    /// It does the arithmetic, and has the transport.
    pub host: &'a mut E,
    /// It has the pinned pages.
    pub worker: &'a mut Worker,
    /// Those of the schedule's buffers that are on the device. They stay valid until the stream has passed the post.
    pub view: View<'a>,
    /// See [`Copies`].
    pub copies: &'a mut Copies,
    /// Whether a transport may use the device's memory itself.
    pub may_expose: bool,
    /// The real cause of the fault that stopped the schedule, if the GPU failed.
    pub error: Option<Error>,
}

impl<E> StagedExecutor<'_, E> {
    fn take_buffer(&mut self, len: usize) -> Vec<u8> {
        let mut copy = self.copies.0.pop().unwrap_or_default();
        copy.resize(len, 0);
        copy
    }

    fn fetch(&mut self, region: Region) -> Result<Vec<u8>, Fault> {
        let mut copy = self.take_buffer(region.len());
        // SAFETY: the view is of the running request's buffers, and the run waits for the stream before it ends.
        let outcome = unsafe { self.worker.read(self.view, region.address(), &mut copy) };
        self.check(outcome).map(|()| copy)
    }

    fn evict(&mut self, region: Region) -> Result<(), Fault> {
        let outcome = self.worker.evict(self.view.owner, region.address()..region.address() + region.len());
        self.check(outcome)
    }

    fn check(&mut self, outcome: Result<(), Error>) -> Result<(), Fault> {
        outcome.map_err(|error| {
            self.error = Some(error);
            Fault::OutOfMemory
        })
    }
}

fn region_of(copy: &mut [u8]) -> Region {
    // SAFETY: each copy is kept, untouched, until the host's executor is done with it.
    unsafe { Region::new(copy.as_mut_ptr(), copy.len()) }
}

impl<E: Executor> Executor for StagedExecutor<'_, E> {
    type Transport = E::Transport;

    fn transport(&mut self) -> &mut E::Transport {
        self.host.transport()
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let mut inputs = SmallVec::<[Operand; 16]>::new();
        let mut copies = SmallVec::<[_; 4]>::new();
        for input in pass.inputs {
            inputs.push(Operand::Local(match input {
                Operand::Local(region) if self.is_opaque(*region) => {
                    copies.push(self.fetch(*region)?);
                    region_of(copies.last_mut().expect("it was just pushed"))
                }
                Operand::Local(region) => *region,
                Operand::Chunk(chunk) => {
                    let payload = self.host.transport().read(chunk);
                    // SAFETY: the region is used only by the pass below, which does not change the transport.
                    unsafe { Region::new(payload.start(), payload.bytes()) }
                }
            }));
        }
        let on_device = pass.output.filter(|output| self.is_opaque(*output));
        let mut result = on_device.map(|output| (output.address(), self.take_buffer(output.len())));
        let output = result.as_mut().map(|(_, copy)| region_of(copy)).or(pass.output);
        self.host.combine(Combine { inputs: &inputs, output, ..pass })?;
        if let Some((address, copy)) = result {
            // SAFETY: as for a fetch, and this is an output.
            let outcome = unsafe { self.worker.write(self.view, address, &copy) };
            self.check(outcome)?;
            copies.push(copy);
        }
        self.copies.0.extend(copies);
        Ok(())
    }

    fn is_opaque(&self, region: Region) -> bool {
        !region.is_empty() && self.view.range_at(region.address()).is_some()
    }

    fn expose(&mut self, region: Region, peers: &[Lane]) -> Result<bool, Fault> {
        let transport = self.host.transport();
        if !self.may_expose || !peers.iter().all(|peer| transport.reaches_device_memory(peer.rank)) {
            return Ok(false);
        }
        self.evict(region).map(|()| true)
    }

    /// A page that was fetched for its other bytes has these as they were before.
    fn note_device_write(&mut self, region: Region) -> Result<(), Fault> {
        self.evict(region)
    }
}
