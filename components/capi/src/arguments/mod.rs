//! Reads a `ucc_coll_args_t`: only the fields that mean something for this collective, rank and mode.

mod fingerprint;
mod uneven;

use std::ffi::c_int;
use std::time::Duration;

use allhands_core::Collective::{self, *};
use allhands_core::UccCollective;
use allhands_core::{Aliasing, Callback, Datatype, Element, Error, Op, Operation, Region, Slot, Subset, Team};

pub use self::fingerprint::Fingerprint;
use crate::abi::{ActiveSet, Buffer, CollArgs, Info, Status};
use crate::datatype::{Resolved, resolve};
use crate::guard::unknown;
use crate::masks::{CollFields, CollFlags};
use crate::packing::{Packing, Role};

const MEMORY_HOST: c_int = 0;
const MEMORY_CUDA: c_int = 1;
const MEMORY_CUDA_MANAGED: c_int = 2;
const MEMORY_UNKNOWN: c_int = 5;

/// A caller's arguments, which keep to the header's contract.
pub struct Arguments {
    args: *const CollArgs,
    flags: CollFlags,
    /// This rank's index among the callers, and their number.
    me: usize,
    ranks: usize,
    /// Whether the input and the output have been read as one run of elements each.
    has_read: [bool; 2],
    pub packing: Packing,
}

impl Arguments {
    /// # Safety
    /// `args` and the buffers that it names keep to the header's contract.
    #[inline]
    pub unsafe fn new(args: *const CollArgs, me: usize, ranks: usize) -> Self {
        // SAFETY: the caller's promise.
        let flags =
            unsafe { if (*args).mask.contains(CollFields::FLAGS) { (*args).flags } else { CollFlags::empty() } };
        Self { args, flags, me, ranks, has_read: [false; 2], packing: Packing::default() }
    }

    #[inline]
    pub fn collective(&self) -> Result<Collective, Error> {
        // SAFETY: every call has a type.
        let bit = unsafe { (*self.args).coll_type };
        let collective = UccCollective::ALL.get(bit.trailing_zeros() as usize).filter(|_| bit.is_power_of_two());
        collective.map(|kind| (*kind).into()).ok_or_else(|| unknown("collective type", bit.into()))
    }

    /// Reads all but the buffers. Another thread of a threaded caller may be waiting for the post to return, so such a
    /// call counts as blocking only if it has the latency hint.
    #[inline(always)]
    pub fn read_options(&mut self, operation: &mut Operation, is_threaded: bool) -> Result<(), Error> {
        let args = self.args;
        // SAFETY: each field is read only if the mask, the flags or the collective select it.
        unsafe {
            let mask = (*args).mask;
            operation.is_persistent = self.flags.contains(CollFlags::PERSISTENT);
            operation.tag = mask.contains(CollFields::TAG).then(|| (*args).tag);
            operation.callback = mask
                .contains(CollFields::CB)
                .then(|| (*args).cb)
                .filter(|cb| cb[0] != 0)
                .map(|data| Callback { function: call_back, data });
            // Open MPI gives this hint with its blocking calls.
            let is_urgent = self.flags.contains(CollFlags::OPTIMIZE_LATENCY);
            operation.will_wait = operation.callback.is_none() && (is_urgent || !is_threaded);
            operation.blocks_caller = operation.callback.is_none() && is_urgent && !is_threaded;
            if self.flags.contains(CollFlags::TIMEOUT) {
                operation.timeout =
                    Duration::try_from_secs_f64((*args).timeout).ok().filter(|timeout| !timeout.is_zero());
            }
            if operation.collective.is_rooted() {
                operation.root = (*args).root as usize;
            }
            if operation.collective.reduces() {
                let op = (*args).op;
                operation.op = *Op::ALL.get(op as usize).ok_or_else(|| unknown("op", op.into()))?;
            }
            if mask.contains(CollFields::ACTIVE_SET) {
                self.restrict(operation, (*args).active_set)?;
            }
        }
        if operation.root >= self.ranks {
            return Err(unknown("root", operation.root as u64));
        }
        Ok(())
    }

    /// Declines the calls that we could run, but not in the way that this caller means them.
    #[inline(always)]
    pub fn check_is_served(&self, collective: Collective, is_from_mpi: bool, team: &Team) -> Result<(), Error> {
        // An MPI offers these on some ranks and not on others, which is safe only because UCC refuses them on all.
        let ucc_refuses = collective == Scatter
            || matches!(collective, Alltoall | Alltoallv) && self.flags.contains(CollFlags::IN_PLACE);
        if ucc_refuses && is_from_mpi {
            return Err(Error::unsupported("an MPI may keep this call to itself on other ranks"));
        }
        if collective == Alltoallv && self.has_mapped_buffers() && team.asks_for_one_sided_alltoallv() {
            return Err(Error::unsupported("UCC_TL_UCP_TUNE asks for the one-sided alltoallv, which Allhands lacks"));
        }
        Ok(())
    }

    /// Whether UCC would let a one-sided algorithm take the call.
    fn has_mapped_buffers(&self) -> bool {
        // SAFETY: every call has a mask.
        let mask = unsafe { (*self.args).mask };
        mask.contains(CollFields::GLOBAL_WORK_BUFFER)
            && (self.flags.contains(CollFlags::MEM_MAPPED_BUFFERS) || !mask.contains(CollFields::FLAGS))
    }

    /// Whether this is an in-place reduce-scatter whose blocks cannot all be equal.
    #[inline(always)]
    pub fn leaves_remainder(&self, collective: Collective) -> bool {
        // SAFETY: the output of this collective has a count.
        let count = || unsafe { (*self.side(Slot::Dst)).info.count as usize };
        collective == ReduceScatter && self.flags.contains(CollFlags::IN_PLACE) && count() % self.ranks != 0
    }

    /// Reads the buffers of a collective that is not a v-form.
    #[inline(always)]
    pub fn read_even(&mut self, operation: &mut Operation) -> Result<(), Error> {
        let collective = operation.collective;
        let is_root = operation.root == self.me;
        if collective.is_dataless() {
            return Ok(());
        }
        if collective == Bcast {
            // UCC describes a bcast's one buffer as its source.
            operation.dst = self.vector(operation, Slot::Src, if is_root { Role::Input } else { Role::Output })?;
            operation.bytes = operation.dst.len();
            return Ok(());
        }
        let buffers = collective.buffers(is_root, self.flags.contains(CollFlags::IN_PLACE));
        let src_blocks = buffers.src.blocks(self.ranks);
        let dst_blocks = buffers.dst.blocks(self.ranks);
        if src_blocks > 0 {
            operation.src = self.vector(operation, Slot::Src, Role::Input)?;
        }
        if dst_blocks > 0 {
            let role = if buffers.is_in_place { Role::Both } else { Role::Output };
            operation.dst = self.vector(operation, Slot::Dst, role)?;
        }
        // UCC also takes one rank's count for a gather's output. A packed output is our own copy, of just that size.
        if collective == Gather
            && src_blocks > 0
            && operation.dst.len() == operation.src.len()
            && self.packing.is_empty()
        {
            let len = operation.src.len().checked_mul(dst_blocks).ok_or_else(too_large)?;
            operation.dst = region(operation.dst.start(), len)?;
        }
        let (region, blocks) = if dst_blocks > 0 { (operation.dst, dst_blocks) } else { (operation.src, src_blocks) };
        operation.bytes = if blocks == 1 { region.len() } else { region.len() / blocks };
        if (operation.src.len(), operation.dst.len()) != (operation.bytes * src_blocks, operation.bytes * dst_blocks) {
            return Err(self.size_mismatch(operation));
        }
        if buffers.is_in_place {
            operation.aliasing = Aliasing::InPlace;
        }
        merge_equal_buffers(operation);
        Ok(())
    }

    /// One run of elements.
    #[inline(always)]
    fn vector(&mut self, operation: &mut Operation, slot: Slot, role: Role) -> Result<Region, Error> {
        let side = self.side(slot);
        // SAFETY: the caller reads a side only where the call gives it a meaning.
        let Info { buffer, count, datatype, mem_type } = unsafe { (*side).info };
        let count = count as usize;
        self.has_read[slot as usize] = true;
        note_memory(operation, mem_type)?;
        // SAFETY: as above.
        match unsafe { resolve(datatype) }? {
            Resolved::Contiguous(element) => {
                operation.element = element;
                region(buffer, count.checked_mul(element.size()).ok_or_else(too_large)?)
            }
            Resolved::Packed(_) if operation.collective.reduces() => {
                Err(Error::unsupported("a datatype with gaps cannot be reduced"))
            }
            Resolved::Packed(packer) => {
                operation.element = Element::Builtin(Datatype::Uint8);
                self.packing.add(*packer, buffer, count, role)
            }
        }
    }

    #[inline]
    fn side(&self, slot: Slot) -> *const Buffer {
        // SAFETY: both fields lie within the structure.
        unsafe { if slot == Slot::Src { &raw const (*self.args).src } else { &raw const (*self.args).dst } }
    }

    /// Renumbers this rank and the root within an active set.
    #[cold]
    fn restrict(&mut self, operation: &mut Operation, set: ActiveSet) -> Result<(), Error> {
        let subset = Subset { start: set.start as usize, stride: set.stride as isize, size: set.size as usize };
        let index = |rank: usize| {
            let distance = (rank as isize).wrapping_sub(subset.start as isize);
            let index = if distance == 0 {
                0
            } else {
                distance.checked_div(subset.stride).filter(|_| distance % subset.stride == 0)?
            };
            usize::try_from(index).ok().filter(|index| *index < subset.size)
        };
        let outside = |rank| Error::invalid(format!("rank {rank} is not in the active set {subset:?}"));
        if operation.collective.is_rooted() {
            operation.root = index(operation.root).ok_or_else(|| outside(operation.root))?;
        }
        self.me = index(self.me).ok_or_else(|| outside(self.me))?;
        self.ranks = subset.size.min(self.ranks);
        operation.subset = Some(subset);
        Ok(())
    }

    #[cold]
    fn size_mismatch(&self, Operation { collective, src, dst, .. }: &Operation) -> Error {
        Error::invalid(format!(
            "an input of {} bytes and an output of {} do not fit a {collective} on {} ranks",
            src.len(),
            dst.len(),
            self.ranks
        ))
    }
}

/// Open MPI passes one buffer twice without saying so, in every creation of a communicator.
#[inline]
fn merge_equal_buffers(operation: &mut Operation) {
    if operation.src.address() == operation.dst.address() && !operation.src.is_empty() && !operation.dst.is_empty() {
        match operation.collective {
            Allreduce | Reduce | Alltoall => operation.aliasing = Aliasing::InPlace,
            ReduceScatter | ReduceScatterv => {
                operation.aliasing = Aliasing::InPlaceAtStart;
                operation.dst = operation.src;
            }
            _ => {}
        }
    }
}

#[inline(always)]
fn note_memory(operation: &mut Operation, memory: c_int) -> Result<(), Error> {
    operation.may_be_on_device |= memory != MEMORY_HOST;
    let is_served = matches!(memory, MEMORY_HOST | MEMORY_CUDA | MEMORY_CUDA_MANAGED | MEMORY_UNKNOWN);
    if is_served { Ok(()) } else { Err(unknown("memory type", memory as u64)) }
}

#[inline(always)]
fn region(buffer: *mut u8, len: usize) -> Result<Region, Error> {
    if buffer.is_null() && len > 0 {
        return Err(Error::invalid("a buffer that is not empty is NULL"));
    }
    // SAFETY: the header has the caller keep its buffers valid and untouched while a request runs.
    Ok(unsafe { Region::new(buffer, len) })
}

#[cold]
fn too_large() -> Error {
    Error::invalid("a count or displacement reaches past the end of memory")
}

fn call_back([function, data]: [usize; 2], status: Status) {
    // SAFETY: this is the caller's function, which has this type, with its own argument.
    unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(usize, Status)>(function)(data, status) }
}
