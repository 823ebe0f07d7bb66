//! An executor for calls that only move data, between buffers that have a [`Packing`].
//!
//! It packs straight into the transport's send buffers and unpacks straight from its chunks, so the gaps cost no copy.

use allhands_kernels::Store;
use allhands_schedule::{Combine, Executor, Fault, Operand, Region, Transport};
use allhands_tl::Router;

use super::executor::HostExecutor;
use crate::packing::{Packing, locate};

/// Data that goes from one packing to another passes through the cache in pieces of this size.
const PIECE_BYTES: usize = 16 << 10;
/// It needs no such piece where one side has this much without a gap.
const MIN_RUN_BYTES: usize = 1 << 10;

pub(super) struct PackedBuffers {
    /// Of the input and the output.
    packings: [Option<Box<dyn Packing>>; 2],
    piece: Vec<u8>,
}

pub(super) struct PackingExecutor<'a> {
    pub host: HostExecutor<'a>,
    pub buffers: &'a mut PackedBuffers,
}

impl PackedBuffers {
    pub fn new(packings: [Option<Box<dyn Packing>>; 2]) -> Self {
        Self { packings, piece: Vec::new() }
    }

    fn find(&self, region: Region) -> Option<(&dyn Packing, usize)> {
        let (slot, offset) = locate(region)?;
        Some((self.packings[slot].as_deref().expect("a stand-in has a packing"), offset))
    }

    /// At least one of the two is a stand-in.
    fn copy(&mut self, from: Region, to: Region, store: Store) {
        match (self.find(from), self.find(to)) {
            (Some((packing, offset)), None) => packing.pack(offset, to, store),
            (None, Some((packing, offset))) => packing.unpack(offset, from, store),
            _ => {
                let mut done = 0;
                while done < from.len() {
                    done += self.copy_start(from.skip(done), to.skip(done), store);
                }
            }
        }
    }

    /// Both are stand-ins. Gives the bytes that it has copied.
    fn copy_start(&mut self, from: Region, to: Region, store: Store) -> usize {
        let long_run = |stand_in: Region| {
            let run = self.find(stand_in).map(|(packing, offset)| packing.run_at(offset))?;
            (run.len() >= MIN_RUN_BYTES).then(|| run.part(0, run.len().min(stand_in.len())))
        };
        if let Some(run) = long_run(to) {
            self.copy(from.part(0, run.len()), run, store);
            return run.len();
        } else if let Some(run) = long_run(from) {
            self.copy(run, to.part(0, run.len()), store);
            return run.len();
        }
        self.piece.resize(PIECE_BYTES, 0);
        // SAFETY: the piece is this state's own, and is used only below.
        let piece = unsafe { Region::new(self.piece.as_mut_ptr(), PIECE_BYTES.min(from.len())) };
        self.copy(from.part(0, piece.len()), piece, Store::Cached);
        self.copy(piece, to.part(0, piece.len()), store);
        piece.len()
    }
}

impl Executor for PackingExecutor<'_> {
    type Transport = Router;

    fn transport(&mut self) -> &mut Router {
        self.host.transport()
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let [input] = pass.inputs else { unreachable!("a call with a packing does not reduce") };
        let router = self.host.transport();
        // SAFETY: these regions are used only in this pass, which does not change the transport.
        let as_region = |memory: allhands_schedule::Borrowed| unsafe { Region::new(memory.start(), memory.bytes()) };
        let mut input = match input {
            Operand::Local(region) => *region,
            Operand::Chunk(chunk) => as_region(router.read(chunk)),
        };
        let mut rest = pass;
        if locate(input).is_some()
            && let Some(buffer) = rest.send_buffer.take()
        {
            let buffer = as_region(router.fill(buffer));
            self.buffers.copy(input, buffer, router.link().send_buffer_store());
            input = buffer;
        }
        if let Some(output) = rest.output.take_if(|output| locate(input).or(locate(*output)).is_some()) {
            self.buffers.copy(input, output, self.host.store_for(rest.is_final));
        }
        self.host.combine(Combine { inputs: &[Operand::Local(input)], ..rest })
    }

    fn is_opaque(&self, region: Region) -> bool {
        locate(region).is_some()
    }
}
