//! Collectives as kernels on the caller's stream, over device memory that the library owns and maps once.
//!
//! Each rank has a *window*, with two slots for each peer. A message is cut into pieces, and the blocks of a kernel
//! take them in turn; a *slice* is one piece for each block. For each slice a block goes through the plan's stages: it
//! runs a stage's tasks, which write straight into the peers' slots, and then *meets* the same block of each peer that
//! it has sent to or is to receive from. In a meeting both raise a flag, and each waits for the other's.
//!
//! - A pair counts its meetings on the GPU, so a graph can be replayed. The count's parity picks the slot, which is
//!   free again since the peer has come to the meeting in between.
//! - A flag carries a digest of the call and of the pair's lengths, and a call's first meeting is with all peers. So no
//!   rank uses data from another call.
//! - Kernels spin on their flags, and look at an abort word meanwhile. Processes that share a GPU would spin through
//!   each other's time slices, so there a launch ends at each meeting, and the stream waits for a [`signals`] word.
//!
//! A rank makes its [`Windows`], hands their address to its peers, connects, and then only enqueues [`Program`]s.

mod layout;
mod program;
mod signals;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use allhands_schedule::Span;
pub use layout::Geometry;
use layout::{DATA_OFFSET, Launch, MAX_TASKS, Task};
pub use program::Program;
use signals::Signals;

use crate::error::{Error, Result};
use crate::ipc::{self, Handle, Mapping};
use crate::kernel::{Grid, Module, Source};
use crate::{Allocation, Context, DeviceMemory, Enqueuer, Kernel, MAX_MEMBERS, Status, Stream, Ticket};

/// Loading one waits for all of its context's work, so all teams and threads share it.
static MODULES: Mutex<Vec<Weak<Module>>> = Mutex::new(Vec::new());
/// A rank that is a thread keeps its peers' windows, since its kernels may write there after those have failed.
static WINDOWS: Mutex<Vec<Weak<DeviceMemory>>> = Mutex::new(Vec::new());

/// The kernels, loaded into one context.
#[derive(Clone)]
pub struct WindowKernels(Arc<Module>);

impl WindowKernels {
    /// Unless the context has them already, this may wait for all of its work.
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        let mut modules = lock(&MODULES);
        modules.retain(|module| module.strong_count() > 0);
        let mut known = modules.iter().filter_map(Weak::upgrade);
        if let Some(module) = known.find(|module| module.context().id() == context.id()) {
            return Ok(Self(module));
        }
        let module = Arc::new(Module::load(context, Source::WINDOWS)?);
        modules.push(Arc::downgrade(&module));
        Ok(Self(module))
    }
}

/// What a peer needs to reach a rank's window.
#[derive(Clone, Copy)]
pub enum WindowAddress {
    /// For a rank of the same process.
    Local(usize),
    /// For any other.
    Exported(Handle),
}

/// One run of a program.
#[derive(Clone, Copy)]
pub struct Post {
    /// How tasks with several inputs fold them.
    pub kernel: Kernel,
    /// The addresses of the input and the output.
    pub buffers: [usize; 2],
    /// Equal on all ranks that make the same call.
    pub signature: u32,
    /// What the status shows while it waits; not zero.
    pub label: u32,
    /// What the status shows when it has finished, if it is the last work of a call that is not captured.
    pub ticket: Option<Ticket>,
}

/// One rank's view of the windows of a group of ranks.
pub struct Windows {
    geometry: Geometry,
    me: usize,
    bases: [usize; MAX_MEMBERS],
    // Freeing this waits for the kernels, so it comes before all else that they use.
    own: Arc<DeviceMemory>,
    local_peers: Vec<Arc<DeviceMemory>>,
    mapped_peers: Vec<Mapping>,
    signals: Option<Signals>,
    module: Arc<Module>,
}

impl Windows {
    /// Makes member `me`'s window. The kernels and the stream are of one context.
    pub fn new(WindowKernels(module): WindowKernels, stream: &Stream, geometry: Geometry, me: usize) -> Result<Self> {
        let own = Arc::new(DeviceMemory::with_zeros(stream, geometry.window_bytes(), DATA_OFFSET)?);
        let mut known = lock(&WINDOWS);
        known.retain(|window| window.strong_count() > 0);
        known.push(Arc::downgrade(&own));
        let mut bases = [0; MAX_MEMBERS];
        bases[me] = own.start().addr();
        Ok(Self { geometry, me, bases, own, local_peers: Vec::new(), mapped_peers: Vec::new(), signals: None, module })
    }

    /// What all members have agreed on.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// For [`WindowAddress::Local`].
    pub fn base(&self) -> usize {
        self.own.start().addr()
    }

    /// For [`WindowAddress::Exported`].
    pub fn export(&self) -> Result<Handle> {
        ipc::export(self.module.context(), self.base())
    }

    /// If streams do the waiting, the first member makes the words for that, and tells the others this id.
    pub fn create_signals(&mut self) -> Result<Option<i32>> {
        if !self.geometry.waits_between_kernels || self.me > 0 {
            return Ok(None);
        }
        Ok(Some(self.signals.insert(Signals::create(self.module.context())?).id))
    }

    /// The context whose kernels reach the windows.
    pub fn context(&self) -> &Arc<Context> {
        self.module.context()
    }

    /// Maps the peers' windows. This member's own address is ignored.
    pub fn connect(&mut self, addresses: &[WindowAddress], signals_id: Option<i32>) -> Result<()> {
        let context = self.module.context().clone();
        for (member, address) in addresses.iter().enumerate().filter(|(member, _)| *member != self.me) {
            self.bases[member] = match address {
                WindowAddress::Local(base) => {
                    self.local_peers.push(find_local(&context, *base)?);
                    *base
                }
                WindowAddress::Exported(handle) => {
                    let mapping = Mapping::open(&context, handle)?;
                    let base = mapping.base;
                    self.mapped_peers.push(mapping);
                    base
                }
            };
        }
        if self.geometry.waits_between_kernels && self.signals.is_none() {
            let id = signals_id.ok_or_else(|| Error::Failed("the first rank has no words to wait on".into()))?;
            self.signals = Some(Signals::attach(&context, id)?);
        }
        Ok(())
    }

    /// Whether the stream's wait for a member is already over.
    pub fn has_signalled(&self, member: usize) -> bool {
        self.signals.as_ref().is_some_and(|signals| signals.is_ready(self.me, member))
    }

    /// Ends the streams' waits, now and later. The status must have been aborted first.
    pub fn abort(&self) {
        if let Some(signals) = &self.signals {
            signals.abort(self.me);
        }
    }

    /// Enqueues a program on a stream of the windows' context. All members must enqueue theirs in the same order, and
    /// no two may run at once.
    ///
    /// # Safety
    /// The buffers suit the program and are aligned for the kernel. The GPU reaches them, and they stay valid until the
    /// stream has passed the program. So does the status.
    pub unsafe fn enqueue(&self, stream: &Enqueuer, status: &Status, program: &Program, post: Post) -> Result<()> {
        let mut launch = self.launch_of(stream, status, program, post);
        let address_of = |span: Span| post.buffers[span.slot as usize] + span.offset;
        for (index, part) in program.parts.iter().enumerate() {
            for (task, placed) in launch.tasks.iter_mut().zip(&part.tasks) {
                let input = placed.input.map_or(0, address_of);
                *task = Task { input, output: placed.output.map_or(0, address_of), ..placed.task };
            }
            launch.task_count = part.tasks.len() as u32;
            launch.stages = part.stages;
            launch.greeted = part.greeted;
            for steps in &part.launches {
                launch.first_step = steps.first;
                launch.end_step = steps.end;
                launch.waited_for = std::mem::replace(&mut launch.to_wait_for, steps.to_wait_for);
                launch.is_last =
                    (post.ticket.is_some() && steps.to_wait_for == 0 && index + 1 == program.parts.len()).into();
                let grid = Grid { columns: part.blocks, rows: 1, threads: part.threads };
                // SAFETY: the caller's promise, and the windows are freed only once the kernel has ended.
                unsafe { self.module.launch(post.kernel, grid, stream.raw(), &mut launch) }?;
                self.wait_for(stream, steps.to_wait_for)?;
            }
        }
        Ok(())
    }

    fn launch_of(&self, stream: &Enqueuer, status: &Status, program: &Program, post: Post) -> Launch {
        let Geometry { members, blocks, region, .. } = self.geometry;
        Launch {
            arithmetic: post.kernel.arithmetic(members),
            windows: self.bases,
            status: status.address(),
            signals: self.signals.as_ref().map_or(0, |signals| signals.device_address),
            me: self.me as u32,
            members: members as u32,
            blocks: blocks as u32,
            region: region as u32,
            label: post.label,
            is_captured: stream.capture().is_some().into(),
            is_last: 0,
            ticket: post.ticket.map_or(0, |ticket| ticket.0),
            first_step: 0,
            end_step: 0,
            stages: 0,
            task_count: 0,
            greeted: 0,
            waited_for: 0,
            to_wait_for: 0,
            checks_sent: program.sent.map(|lengths| lengths ^ post.signature),
            checks_expected: program.expected.map(|lengths| lengths ^ post.signature),
            tasks: [Task::default(); MAX_TASKS],
        }
    }

    fn wait_for(&self, stream: &Enqueuer, members: u32) -> Result<()> {
        let Some(signals) = &self.signals else { return Ok(()) };
        let mut awaited = (0..self.geometry.members).filter(|member| members >> member & 1 == 1);
        awaited.try_for_each(|member| stream.wait_for_any_bit(signals.device_word(self.me, member)))
    }
}

fn find_local(context: &Context, base: usize) -> Result<Arc<DeviceMemory>> {
    let windows: Vec<_> = lock(&WINDOWS).iter().filter_map(Weak::upgrade).collect();
    let window = windows.into_iter().find(|window| window.start().addr() == base);
    let (Some(window), Some(allocation)) = (window, Allocation::at(base)?) else {
        return Err(Error::Failed("a peer's window has gone".into()));
    };
    if allocation.device != context.device() {
        context.enable_peer_access(&allocation)?;
    }
    Ok(window)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
