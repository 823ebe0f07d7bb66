//! The benchmark's memory. Nothing else in it knows where a buffer lives.

use std::alloc::{self, Layout};
use std::marker::PhantomData;

use allhands::{Buffer as _, Context, Pod, Raw, SharedBuffer, View};
use allhands_core::cuda::{DeviceMemory, Stream};
use allhands_core::{Region, Slot};
use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::gpu::Gpu;
use crate::elements::{AffineMap, Elements};

const PAGE: usize = 4096;

/// Where buffers come from.
#[derive(Args, Clone, Debug, Default)]
pub struct Memory {
    /// The kind of memory
    #[arg(short = 'm', long = "memory", value_name = "KIND", default_value = "host", ignore_case = true)]
    kind: Kind,
    /// Whether buffers come from the library's shared memory, which the ranks of a node read in place
    #[arg(short = 'M', long, value_name = "HOW", default_value = "none", ignore_case = true)]
    map: Map,
    /// Queue the calls on a GPU stream in batches, and time those with events
    #[arg(short = 'T', long)]
    triggered: bool,
    /// Capture each batch in a CUDA graph, and time its replays; implies -T
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    gpu: Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Kind {
    #[default]
    Host,
    Cuda,
}

/// UCC tells local registration from global. Here both mean shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Map {
    #[default]
    None,
    Local,
    Global,
}

/// A call's input and output buffer. Either may be empty.
pub struct Buffers {
    /// The input, unless the call is in place.
    pub src: Buffer,
    /// The output.
    pub dst: Buffer,
}

/// Page-aligned memory that a call may read and write while it runs.
pub struct Buffer {
    start: *mut u8,
    len: usize,
    owner: Owner,
}

/// A [`Buffer`] as the library takes it, with elements of `T`.
#[derive(Clone, Copy)]
pub(super) struct Address<T>(View, PhantomData<T>);

// SAFETY: whoever has made it has promised that.
unsafe impl<T> allhands::Buffer for Address<T> {
    type Item = T;

    #[inline]
    fn view(&self) -> View {
        self.0
    }
}

// SAFETY: as above.
unsafe impl<T> allhands::BufferMut for Address<T> {
    #[inline]
    fn view_mut(&mut self) -> View {
        self.0
    }
}

enum Owner {
    Heap(Layout),
    Shared { _memory: SharedBuffer<u8> },
    Device(DeviceMemory),
}

impl Memory {
    /// What the output calls it.
    pub fn name(&self) -> &'static str {
        match (self.kind, self.map) {
            (Kind::Host, Map::None) => "host",
            (Kind::Host, _) => "host, shared",
            (Kind::Cuda, _) => "cuda",
        }
    }

    /// Whether the buffers are on a GPU.
    pub fn is_on_device(&self) -> bool {
        self.kind == Kind::Cuda
    }

    pub(super) fn is_on_stream(&self) -> bool {
        self.triggered || self.graph
    }

    pub(super) fn is_in_graph(&self) -> bool {
        self.graph
    }

    /// The address space that a context must set aside, if a rank's buffers have `bytes` in `buffers` pieces.
    pub fn shared_bytes(&self, bytes: usize, buffers: usize) -> usize {
        if self.map == Map::None { 0 } else { bytes.saturating_add(buffers * PAGE) }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.graph || self.kind != Kind::Host, "--graph needs GPU memory, and -m is host");
        ensure!(!self.triggered || self.kind != Kind::Host, "-T needs GPU memory, and -m is host");
        ensure!(self.map == Map::None || self.kind == Kind::Host, "-M shares host memory, and -m is cuda");
        self.gpu.check(self.kind == Kind::Cuda)
    }

    /// Refuses more than the host has free. Linux would let the allocation succeed, and later kill some process.
    pub fn check_free_memory(&self, bytes: usize) -> Result<()> {
        if self.kind == Kind::Cuda {
            return Ok(());
        }
        let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let field = info.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
        let free = field.and_then(|kib| kib.trim().parse().ok()).map_or(usize::MAX, |kib: usize| kib >> 10);
        let needed = bytes >> 20;
        ensure!(needed <= free, "the buffers need {needed} MiB on a host that has {free} MiB free; lower -e");
        Ok(())
    }

    /// A stream on the GPU that has this rank's buffers.
    pub(super) fn new_stream(&self, context: &Context) -> Result<Stream> {
        Ok(Stream::new(&self.gpu.open(context)?)?)
    }

    pub(super) fn allocate(&self, context: &Context, len: usize) -> Result<Buffer> {
        if self.kind == Kind::Cuda {
            let memory = DeviceMemory::new(&self.gpu.open(context)?, len)?;
            return Ok(Buffer { start: memory.start(), len, owner: Owner::Device(memory) });
        }
        if self.map != Map::None {
            let mut memory = context.allocate_shared(len)?;
            return Ok(Buffer { start: memory.as_mut_ptr(), len, owner: Owner::Shared { _memory: memory } });
        }
        let layout = Layout::from_size_align(len.max(1), PAGE)?;
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        ensure!(!start.is_null(), "no memory for {len} bytes");
        Ok(Buffer { start, len, owner: Owner::Heap(layout) })
    }
}

impl Buffers {
    pub(super) fn slot(&self, slot: Slot) -> &Buffer {
        if slot == Slot::Src { &self.src } else { &self.dst }
    }
}

impl Buffer {
    /// The whole buffer.
    ///
    /// # Safety
    /// The region is used only within blocking calls, and only while the buffer lives.
    pub unsafe fn region(&self) -> Region {
        // SAFETY: the memory is this buffer's, and it never leaves its thread, so nothing else runs meanwhile.
        unsafe { Region::new(self.start, self.len) }
    }

    /// # Safety
    /// A call that is given the result ends before the buffer is read, written or dropped.
    pub(super) unsafe fn address<T>(&self, elements: Elements) -> Address<T> {
        let bytes = self.view::<u8>();
        let view = match elements {
            Elements::Numbers(datatype, _) => Raw(Address::<u8>(bytes, PhantomData), datatype).view(),
            Elements::Bools(_) => bytes.as_bools(),
            Elements::Located(value, _) => bytes.as_located(value),
            Elements::AffineMaps => self.view::<AffineMap>(),
        };
        Address(view, PhantomData)
    }

    fn view<T: Pod>(&self) -> View {
        let view = if self.is_on_device() { View::anywhere } else { View::new };
        view(self.start.cast_const().cast::<T>(), self.len / size_of::<T>())
    }

    /// Whether it is in a GPU's memory.
    pub fn is_on_device(&self) -> bool {
        matches!(self.owner, Owner::Device(_))
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if let Owner::Device(memory) = &self.owner {
            return Ok(memory.write(offset, bytes)?);
        }
        assert!(offset + bytes.len() <= self.len);
        // SAFETY: the range lies in the buffer, to which no reference exists.
        unsafe { self.start.add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub(super) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if let Owner::Device(memory) = &self.owner {
            return Ok(memory.read(offset, bytes)?);
        }
        assert!(offset + bytes.len() <= self.len);
        // SAFETY: as above.
        unsafe { self.start.add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Heap(layout) = self.owner {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start, layout) }
        }
    }
}
