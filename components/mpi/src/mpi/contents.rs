//! What the MPI says about a datatype. Each call here passes a live one, and room for the answer.

use std::ffi::c_int;
use std::vec::IntoIter;

use super::{Code, Handle, Handles, Mpi, abi, pmpi, pmpi_function};

/// Which constructor has made a datatype, and how many arguments of each kind it had.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub combiner: c_int,
    /// Integers, addresses, large counts and datatypes.
    lens: [usize; 4],
}

/// The arguments of a datatype's constructor, to be taken in their order.
pub struct Contents {
    mpi: &'static Mpi,
    integers: IntoIter<c_int>,
    addresses: IntoIter<isize>,
    /// A large-count constructor has its counts and its addresses here.
    large_counts: Option<IntoIter<isize>>,
    pub datatypes: Vec<Handle>,
}

impl Mpi {
    pub fn envelope(&self, datatype: Handle) -> Result<Envelope, Code> {
        let mut combiner: c_int = 0;
        let mut lens = [0usize; 4];
        let [integers, addresses, large_counts, datatypes] = &mut lens;
        // SAFETY: see the module's comment. An `int` fills the lower half of a length.
        unsafe {
            match has_large_counts() {
                true => {
                    pmpi!(Type_get_envelope_c(datatype, integers, addresses, large_counts, datatypes, &mut combiner))
                }
                false => pmpi!(Type_get_envelope(datatype, integers, addresses, datatypes, &mut combiner)),
            }
        }?;
        Ok(Envelope { combiner, lens })
    }

    /// Whether a datatype with this envelope can be freed.
    pub fn is_derived(&self, envelope: Envelope) -> bool {
        use abi::*;
        [COMBINER_NAMED, COMBINER_F90_REAL, COMBINER_F90_COMPLEX, COMBINER_F90_INTEGER, COMBINER_VALUE_INDEX]
            .into_iter()
            .all(|combiner| envelope.combiner != self.number(combiner))
    }

    pub fn contents(&'static self, datatype: Handle, Envelope { lens, .. }: Envelope) -> Result<Contents, Code> {
        let mut integers: Vec<c_int> = vec![0; lens[0]];
        let mut addresses = vec![0isize; lens[1]];
        let mut large_counts = vec![0isize; lens[2]];
        let mut handles = vec![0usize; lens[3]];
        let (i, a, c, d) =
            (integers.as_mut_ptr(), addresses.as_mut_ptr(), large_counts.as_mut_ptr(), handles.as_mut_ptr());
        // SAFETY: see the module's comment.
        let datatypes = unsafe {
            match has_large_counts() {
                true => pmpi!(Type_get_contents_c(datatype, lens[0], lens[1], lens[2], lens[3], i, a, c, d)),
                false => pmpi!(Type_get_contents(datatype, lens[0], lens[1], lens[3], i, a, d)),
            }?;
            Handles::new(self, d.expose_provenance())
        };
        Ok(Contents {
            mpi: self,
            datatypes: (0..lens[3]).map(|index| datatypes.get(index)).collect(),
            integers: integers.into_iter(),
            addresses: addresses.into_iter(),
            large_counts: (lens[2] > 0).then(|| large_counts.into_iter()),
        })
    }

    /// The bytes of data in an element.
    pub fn datatype_size(&self, datatype: Handle) -> Result<usize, Code> {
        let mut size = 0usize;
        // SAFETY: see the module's comment.
        unsafe { pmpi!(Type_size_x(datatype, &mut size)) }.map(|()| size)
    }

    /// From one element to the next.
    pub fn extent(&self, datatype: Handle) -> Result<isize, Code> {
        let mut extent = 0isize;
        // SAFETY: see the module's comment.
        unsafe { pmpi!(Type_get_extent(datatype, &mut 0isize, &mut extent)) }.map(|()| extent)
    }

    /// From an element's first byte of data to its last.
    pub fn true_extent(&self, datatype: Handle) -> Result<usize, Code> {
        let mut extent = 0usize;
        // SAFETY: see the module's comment.
        unsafe { pmpi!(Type_get_true_extent(datatype, &mut 0isize, &mut extent)) }.map(|()| extent)
    }
}

fn has_large_counts() -> bool {
    pmpi_function!(Type_get_envelope_c).get().is_some()
}

impl Contents {
    pub fn integer(&mut self) -> c_int {
        self.integers.next().expect("the standard lists each constructor's integers")
    }

    pub fn count(&mut self) -> isize {
        self.large_count().unwrap_or_else(|| self.integer() as isize)
    }

    pub fn address(&mut self) -> isize {
        self.large_count().or_else(|| self.addresses.next()).expect("the standard lists each constructor's addresses")
    }

    /// An array of one kind of argument.
    pub fn several<T>(&mut self, len: usize, take: fn(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| take(self)).collect()
    }

    fn large_count(&mut self) -> Option<isize> {
        self.large_counts.as_mut()?.next()
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        for datatype in &mut self.datatypes {
            if self.mpi.envelope(*datatype).is_ok_and(|envelope| self.mpi.is_derived(envelope)) {
                // SAFETY: the MPI gave us this reference.
                let _ = unsafe { pmpi!(Type_free(datatype)) };
            }
        }
    }
}
