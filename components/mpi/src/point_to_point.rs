//! The MPI as a way to set the context up, and as the transport between nodes.
//!
//! Every call here is on our private copy of `MPI_COMM_WORLD`, whose errors are fatal.

use std::ffi::c_int;

use allhands_core::{Error, ErrorKind, Oob, Rank, Region};
use allhands_tl::mpi::{MessagePassing, RequestId};

use crate::mpi::{Abi, Code, Handle, Handles, Mpi, Word, abi, pmpi, without_yields};

/// The transport's tags are all lower.
pub const UNUSED_TAG: c_int = 32767;

#[derive(Clone, Copy)]
pub struct PrivateWorld {
    pub mpi: &'static Mpi,
    pub communicator: Handle,
    pub rank: usize,
    size: usize,
    is_thread_safe: bool,
}

impl PrivateWorld {
    pub fn new(mpi: &'static Mpi, is_thread_safe: bool) -> Result<Self, Code> {
        let mut communicator = Handle::default();
        // SAFETY: the MPI has started, and the handles are its own.
        unsafe {
            pmpi!(Comm_dup(mpi.world, &mut communicator))?;
            pmpi!(Comm_set_errhandler(communicator, mpi.predefined(abi::ERRORS_ARE_FATAL).unwrap_or_default()))?;
        }
        Ok(Self { mpi, communicator, rank: mpi.rank(communicator)?, size: mpi.size(communicator)?, is_thread_safe })
    }

    /// Lets the MPI move its own messages. A peer may be blocked in a send to this rank.
    pub fn make_progress(&self) {
        let ignored = self.mpi.address(abi::STATUS_IGNORE);
        // SAFETY: it writes only the flag.
        let _ = without_yields(|| unsafe { pmpi!(Iprobe(self.rank, UNUSED_TAG, self.communicator, &mut 0, ignored)) });
    }
}

impl Oob for PrivateWorld {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut all = vec![0; mine.len() * self.size];
        let (len, byte) = (count(mine.len()), self.mpi.byte);
        // SAFETY: both buffers have these lengths.
        unsafe { pmpi!(Allgather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, self.communicator)) }
            .map_err(|Code(code)| Error::new(ErrorKind::Io, format!("MPI_Allgather failed with code {code}")))?;
        Ok(all)
    }

    fn message_passing(&mut self) -> Option<Box<dyn MessagePassing>> {
        Some(Box::new(Messages {
            world: *self,
            handles: Vec::new(),
            ids: Vec::new(),
            indices: Vec::new(),
            has_just_matched: false,
        }))
    }
}

struct Messages {
    world: PrivateWorld,
    /// Room for the array that `MPI_Testsome` takes, which has a handle for each of `ids`.
    handles: Vec<usize>,
    ids: Vec<RequestId>,
    indices: Vec<c_int>,
    has_just_matched: bool,
}

impl Messages {
    fn handles(&mut self) -> Handles {
        // SAFETY: no handle is wider than a word, and the callers stay within `ids`.
        unsafe { Handles::new(self.world.mpi, self.handles.as_mut_ptr().word()) }
    }

    fn add(&mut self, id: RequestId, handle: Handle) {
        let index = self.ids.len();
        self.ids.push(id);
        self.handles.resize(self.handles.len().max(index + 1), 0);
        self.handles().set(index, handle);
    }

    fn start_send(&self, to: Rank, tag: u32, data: Region) -> Handle {
        let PrivateWorld { mpi, communicator, .. } = self.world;
        let mut handle = Handle::default();
        // SAFETY: the region is the MPI's until the request has ended.
        let _ = unsafe {
            pmpi!(Isend(
                data.start(),
                count(data.len()),
                mpi.byte,
                to as c_int,
                tag as c_int,
                communicator,
                &mut handle
            ))
        };
        handle
    }
}

impl MessagePassing for Messages {
    fn send(&mut self, to: Rank, tag: u32, data: Region, request: RequestId) {
        self.add(request, self.start_send(to, tag, data));
    }

    fn send_and_test(&mut self, to: Rank, tag: u32, data: Region, request: RequestId) -> bool {
        let mut handle = self.start_send(to, tag, data);
        let mut is_complete: c_int = 0;
        let ignored = self.world.mpi.address(abi::STATUS_IGNORE);
        // SAFETY: the request was just made.
        let _ = without_yields(|| unsafe { pmpi!(Test(&mut handle, &mut is_complete, ignored)) });
        if is_complete == 0 {
            self.add(request, handle);
        }
        is_complete != 0
    }

    fn receive(&mut self, from: Rank, tag: u32, buffer: Region, request: RequestId) {
        let PrivateWorld { mpi, communicator, .. } = self.world;
        let from = from as c_int;
        let mut handle = Handle::default();
        // SAFETY: the region is the MPI's until the request has ended.
        let _ = unsafe {
            pmpi!(Irecv(buffer.start(), count(buffer.len()), mpi.byte, from, tag as c_int, communicator, &mut handle))
        };
        self.add(request, handle);
    }

    fn receive_if_arrived(&mut self, tag: u32, buffer: Region, request: RequestId) -> bool {
        let PrivateWorld { mpi, communicator, .. } = self.world;
        let (any_source, ignored) = (mpi.number(abi::ANY_SOURCE), mpi.address(abi::STATUS_IGNORE));
        let (mut message, mut handle) = (Handle::default(), Handle::default());
        let mut probe = || {
            let mut has_arrived: c_int = 0;
            // SAFETY: it writes only the flag and the handle.
            let _ = unsafe {
                pmpi!(Improbe(any_source, tag as c_int, communicator, &mut has_arrived, &mut message, ignored))
            };
            has_arrived != 0
        };
        // Open MPI looks among its messages first, and only then at the network. Right after a match, that is enough.
        let should_look_twice = mpi.abi == Abi::OpenMpi && !self.has_just_matched;
        self.has_just_matched = without_yields(|| probe() || should_look_twice && probe());
        if self.has_just_matched {
            // SAFETY: the region is the MPI's until the request has ended.
            let _ = unsafe { pmpi!(Imrecv(buffer.start(), count(buffer.len()), mpi.byte, &mut message, &mut handle)) };
            self.add(request, handle);
        }
        self.has_just_matched
    }

    fn sum_counts(&mut self, counts: Region, sum: Region, request: RequestId) {
        let PrivateWorld { mpi, communicator, .. } = self.world;
        let [datatype, op] = [abi::UINT64_T, abi::SUM].map(|handle| mpi.predefined(handle).unwrap_or_default());
        let mut handle = Handle::default();
        // SAFETY: the regions are the MPI's until the request has ended.
        let _ = unsafe {
            pmpi!(Ireduce_scatter_block(counts.start(), sum.start(), 1, datatype, op, communicator, &mut handle))
        };
        self.add(request, handle);
    }

    fn test(&mut self, ended: &mut Vec<RequestId>) {
        let (len, handles) = (self.ids.len(), self.handles());
        let ignored = self.world.mpi.address(abi::STATUSES_IGNORE);
        let mut found: c_int = 0;
        self.indices.resize(len, 0);
        // SAFETY: both arrays have this length.
        let _ = without_yields(|| unsafe {
            pmpi!(Testsome(len, handles.address_of(0), &mut found, self.indices.as_mut_ptr(), ignored))
        });
        let indices = &mut self.indices[..found.max(0) as usize];
        indices.sort_unstable();
        for index in indices.iter().rev().map(|index| *index as usize) {
            ended.push(self.ids.swap_remove(index));
            handles.set(index, handles.get(self.ids.len()));
        }
    }

    fn is_thread_safe(&self) -> bool {
        self.world.is_thread_safe
    }
}

fn count(bytes: usize) -> c_int {
    bytes.try_into().expect("a message is a chunk, or a record of the set-up")
}
