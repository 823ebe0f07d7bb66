//! Datatype handles: the predefined ones, and the caller's own.

use std::ffi::c_void;
use std::sync::Arc;

use allhands_core::{CustomType, Datatype, Element, Error, Region};

use crate::abi::{GenericOps, OK, ReduceParams, Status};
use crate::guard::{export, non_null, release, unknown};
use crate::masks::{GenericOpsFields, GenericOpsFlags};
use crate::packing::Packer;

const CLASS_MASK: u64 = 7;
const GENERIC: u64 = 1;

/// A request holds its own copy of what it needs, so a datatype may be destroyed while in use.
pub enum Generic {
    Contiguous(Arc<dyn CustomType>),
    Packed(Packer),
}

pub enum Resolved<'a> {
    Contiguous(Element<'a>),
    Packed(&'a Packer),
}

struct Contiguous {
    size: usize,
    reduce: Option<unsafe extern "C" fn(*const ReduceParams) -> Status>,
    reduce_context: usize,
}

impl CustomType for Contiguous {
    fn size(&self) -> usize {
        self.size
    }

    fn reduces(&self) -> bool {
        self.reduce.is_some()
    }

    fn reduce(&self, left: Region, right: Region, result: Region) -> bool {
        let params = ReduceParams {
            mask: 0,
            src1: left.start(),
            src2: right.start(),
            dst: result.start(),
            n_vectors: 1,
            count: left.len() / self.size,
            stride: left.len(),
            dt: std::ptr::from_ref(self).cast(),
            cb_ctx: self.reduce_context as *mut c_void,
        };
        // SAFETY: the regions hold `count` elements each, which is all that the header promises the callback.
        self.reduce.is_some_and(|reduce| unsafe { reduce(&params) } == OK)
    }
}

/// # Safety
/// If `datatype` is generic, it has not been destroyed.
#[inline(always)]
pub unsafe fn resolve<'a>(datatype: u64) -> Result<Resolved<'a>, Error> {
    match (datatype & CLASS_MASK, Datatype::ALL.get((datatype >> 3) as usize)) {
        (0, Some(builtin)) => Ok(Resolved::Contiguous(Element::Builtin(*builtin))),
        // SAFETY: the caller's promise.
        (GENERIC, _) if datatype != GENERIC => Ok(match unsafe { &*generic(datatype) } {
            Generic::Contiguous(custom) => Resolved::Contiguous(Element::Custom(custom)),
            Generic::Packed(packer) => Resolved::Packed(packer),
        }),
        _ => Err(unknown("datatype", datatype)),
    }
}

pub fn is_predefined(datatype: u64) -> bool {
    datatype & CLASS_MASK == 0
}

fn generic(datatype: u64) -> *mut Generic {
    std::ptr::with_exposed_provenance_mut((datatype & !CLASS_MASK) as usize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_dt_create_generic(ops: *const GenericOps, context: *mut c_void, out: *mut u64) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let ops = non_null(ops)?;
        let out = non_null(out)?;
        let has_flags = (*ops).mask.contains(GenericOpsFields::FLAGS);
        let flags = if has_flags { (*ops).flags } else { GenericOpsFlags::empty() };
        let generic = if flags.contains(GenericOpsFlags::CONTIG) {
            let mut contiguous = Contiguous { size: (*ops).contig_size, reduce: None, reduce_context: 0 };
            if contiguous.size == 0 {
                return Err(Error::invalid("a contiguous datatype needs a size"));
            }
            if flags.contains(GenericOpsFlags::REDUCE) {
                contiguous.reduce = (*ops).reduce;
                contiguous.reduce_context = (*ops).reduce_context as usize;
            }
            Generic::Contiguous(Arc::new(contiguous))
        } else {
            Generic::Packed(Packer::new((*ops).packing, context)?)
        };
        out.write(Box::into_raw(Box::new(generic)).expose_provenance() as u64 | GENERIC);
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_dt_destroy(datatype: u64) {
    if datatype & CLASS_MASK == GENERIC {
        // SAFETY: the header's contract.
        export(|| unsafe { release(generic(datatype)) });
    }
}
