//! An executor that runs the host's plan on device buffers: each chunk of theirs is swapped for a copy in host memory.
//!
//! The run wraps the host's executor in one for each turn. No device address ever reaches a transport or a host kernel.

use allhands_cuda::{Error, View, Worker};
use allhands_schedule::{Combine, Executor, Fault, Header, Lane, Message, Rank, Region, Sent, Tag, Transport};
use foldhash::HashMap;
use smallvec::SmallVec;

/// The copies of chunks, which outlast one turn.
#[derive(Default)]
pub(super) struct Copies {
    spare: Vec<Vec<u8>>,
    /// A transport may keep pointing at a chunk that it has not yet taken.
    unsent: HashMap<(Rank, Tag), Vec<u8>>,
}

pub(super) struct StagedExecutor<'a, E> {
    pub host: &'a mut E,
    pub worker: &'a mut Worker,
    pub view: View<'a>,
    pub copies: &'a mut Copies,
    /// The real cause of the fault that stopped the schedule, if the GPU failed.
    pub error: Option<Error>,
}

impl<E> StagedExecutor<'_, E> {
    fn is_on_device(&self, region: Region) -> bool {
        !region.is_empty() && self.view.range_at(region.address()).is_some()
    }

    fn take_buffer(&mut self, len: usize) -> Vec<u8> {
        let mut copy = self.copies.spare.pop().unwrap_or_default();
        copy.resize(len, 0);
        copy
    }

    fn fetch(&mut self, region: Region) -> Result<Vec<u8>, Fault> {
        let mut copy = self.take_buffer(region.len());
        // SAFETY: the view is of the running request's buffers, and the run waits for the stream before it ends.
        let outcome = unsafe { self.worker.read(self.view, region.address(), &mut copy) };
        self.check(outcome).map(|()| copy)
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
    type Transport = Self;

    fn transport(&mut self) -> &mut Self {
        self
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let mut inputs = SmallVec::<[Region; 16]>::from_slice(pass.inputs);
        let mut copies = SmallVec::<[_; 4]>::new();
        for input in &mut inputs {
            if self.is_on_device(*input) {
                let mut copy = self.fetch(*input)?;
                *input = region_of(&mut copy);
                copies.push(copy);
            }
        }
        let on_device = pass.output.filter(|output| self.is_on_device(*output));
        let mut result = on_device.map(|output| (output.address(), self.take_buffer(output.len())));
        let output = result.as_mut().map(|(_, copy)| region_of(copy)).or(pass.output);
        self.host.combine(Combine { inputs: &inputs, output, ..pass })?;
        if let Some((address, copy)) = result {
            // SAFETY: as for a fetch, and this is an output.
            let outcome = unsafe { self.worker.write(self.view, address, &copy) };
            self.check(outcome)?;
            copies.push(copy);
        }
        self.copies.spare.extend(copies);
        Ok(())
    }

    fn take_send_buffer(&mut self, targets: &[Lane], len: usize, required: bool) -> Result<Option<Region>, Fault> {
        self.host.take_send_buffer(targets, len, required)
    }

    fn return_send_buffer(&mut self, buffer: Region) {
        self.host.return_send_buffer(buffer);
    }
}

impl<E: Executor> Transport for StagedExecutor<'_, E> {
    fn send(&mut self, to: Rank, header: &Header, data: Region, allow_zero_copy: bool) -> Result<Sent, Fault> {
        if !self.is_on_device(data) {
            return self.host.transport().send(to, header, data, allow_zero_copy);
        }
        let mut copy = self.copies.unsent.remove(&(to, header.tag)).map_or_else(|| self.fetch(data), Ok)?;
        let sent = self.host.transport().send(to, header, region_of(&mut copy), false);
        match sent {
            // Zero copy is not allowed, so the transport has its own copy of what is in flight.
            Ok(Sent::Done | Sent::InFlight) => self.copies.spare.push(copy),
            Ok(Sent::NotYet) | Err(_) => {
                self.copies.unsent.insert((to, header.tag), copy);
            }
        }
        sent
    }

    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        self.host.transport().receive(from, tag)
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        self.host.transport().release(from)
    }

    fn is_send_complete(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        self.host.transport().is_send_complete(to, tag)
    }

    fn cancel(&mut self, call: u64) {
        self.host.transport().cancel(call);
    }
}
