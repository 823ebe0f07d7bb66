//! The datatypes that calls have used. Each is decoded once, and an attribute tells us when its handle may be reused.

mod copy;
mod decode;
mod layout;
pub mod retention;
mod scalar;

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use copy::HostData;
pub use layout::Layout;
pub use scalar::Class;

use crate::failure::Failure;
use crate::mpi::{Code, Handle, Mpi, abi, pmpi};
use crate::table::Table;

/// Counts the datatypes that have been decoded.
static SERIALS: AtomicUsize = AtomicUsize::new(1);

pub struct Datatype {
    /// Unlike the handle, it is never reused.
    pub serial: usize,
    pub layout: Layout,
    pub extent: isize,
    /// Set if any number of elements lie back to back: where the first one's data starts.
    pub start: Option<isize>,
    /// That of a predefined datatype, with the engine's type for it.
    pub class: Option<Class>,
    pub number: Option<allhands_core::Datatype>,
}

impl Datatype {
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }
}

pub struct Datatypes {
    mpi: &'static Mpi,
    known: Table<Datatype, 1024>,
    attribute: c_int,
}

/// The MPI may delete attributes until its very end.
static DATATYPES: OnceLock<Datatypes> = OnceLock::new();

impl Datatypes {
    pub fn start(mpi: &'static Mpi) -> Result<&'static Self, Code> {
        let mut attribute: c_int = 0;
        // SAFETY: the callbacks have the standard's types.
        unsafe { pmpi!(Type_create_keyval(copy_nothing as *const (), forget as *const (), &mut attribute, 0)) }?;
        Ok(DATATYPES.get_or_init(|| Self { mpi, known: Table::default(), attribute }))
    }

    /// The result may be used for as long as the handle.
    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&Datatype, Failure> {
        match self.known.get(handle.0) {
            Some(datatype) => Ok(datatype),
            None => self.learn(handle),
        }
    }

    #[cold]
    fn learn(&self, handle: Handle) -> Result<&Datatype, Failure> {
        let mpi = self.mpi;
        if handle == mpi.datatype_null || !mpi.is_like(handle, abi::BYTE) {
            return Err(Failure::new(abi::ERR_TYPE, "a datatype is MPI_DATATYPE_NULL, or is not a datatype"));
        }
        let envelope = mpi.envelope(handle)?;
        let layout = decode::layout_of(mpi, handle)?;
        let (size, extent) = (mpi.datatype_size(handle)?, mpi.extent(handle)?);
        if layout.size() != size {
            return Err(Failure::new(
                abi::ERR_TYPE,
                format!("a datatype of {size} bytes decodes to {}", layout.size()),
            ));
        }
        let start = layout.start().filter(|_| extent == size as isize || size == 0);
        let class = Class::of(mpi, handle, envelope);
        let number = class.and_then(|class| class.number(size));
        let (datatype, is_new) = self
            .known
            .insert(handle.0, Datatype { serial: SERIALS.fetch_add(1, Relaxed), layout, extent, start, class, number });
        // Setting it twice would delete the first.
        if is_new && mpi.is_derived(envelope) {
            // SAFETY: both are live.
            unsafe { pmpi!(Type_set_attr(handle, self.attribute, 0)) }?;
        }
        Ok(datatype)
    }
}

/// The copy callback of an attribute that a duplicate does not get.
pub extern "C" fn copy_nothing(_: usize, _: c_int, _: usize, _: usize, _: usize, is_copied: &mut c_int) -> c_int {
    *is_copied = 0;
    abi::SUCCESS
}

extern "C" fn forget(handle: usize, _: c_int, _: usize, _: usize) -> c_int {
    if let Some(Datatypes { mpi, known, .. }) = DATATYPES.get() {
        // SAFETY: the datatype is being freed, so no call may use it. Running ones have their own copies of the layout.
        unsafe { known.remove(mpi.handle(handle).0) };
    }
    abi::SUCCESS
}
