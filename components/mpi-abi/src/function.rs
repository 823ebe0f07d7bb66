//! Calls a function of the MPI. All of their parameters are integers or pointers, so each is one machine word.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::loader;

/// The most parameters that any function here has.
pub const MAX_PARAMETERS: usize = 11;

/// The address of a C function that returns an `int`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(pub usize);

impl Function {
    /// The first definition after ours.
    pub fn find(name: &str) -> Option<Self> {
        loader::find_next(name).map(Self)
    }

    /// The C calling conventions let a function ignore extra arguments.
    ///
    /// # Safety
    /// The arguments begin with valid ones for this function.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(self, arguments: [usize; N]) -> c_int {
        type W = usize;
        type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> c_int;
        type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W) -> c_int;
        const { assert!(N <= MAX_PARAMETERS) };
        let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
        // SAFETY: the caller's promise.
        unsafe {
            if N <= 6 {
                return std::mem::transmute::<usize, Short>(self.0)(at(0), at(1), at(2), at(3), at(4), at(5));
            }
            let function = std::mem::transmute::<usize, Long>(self.0);
            function(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10))
        }
    }
}

/// A function that is looked for at its first use.
pub struct LazyFunction {
    name: &'static str,
    found: OnceLock<Option<Function>>,
}

impl LazyFunction {
    pub const fn new(name: &'static str) -> Self {
        Self { name, found: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> Option<Function> {
        *self.found.get_or_init(|| Function::find(self.name))
    }

    /// For one that every MPI has.
    #[inline]
    pub fn require(&self) -> Function {
        self.get().unwrap_or_else(|| panic!("the MPI has no {}", self.name))
    }
}

/// An argument of a C function.
pub trait Word {
    fn word(self) -> usize;
}

impl Word for usize {
    #[inline]
    fn word(self) -> usize {
        self
    }
}

impl Word for c_int {
    #[inline]
    fn word(self) -> usize {
        self as usize
    }
}

impl<T> Word for &mut T {
    fn word(self) -> usize {
        std::ptr::from_mut(self).expose_provenance()
    }
}

impl<T> Word for *mut T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

impl<T> Word for *const T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

/// The MPI's own `PMPI_` function of this name.
#[macro_export]
macro_rules! pmpi_function {
    ($name:ident) => {{
        static FUNCTION: $crate::LazyFunction = $crate::LazyFunction::new(concat!("PMPI_", stringify!($name)));
        &FUNCTION
    }};
}

/// Calls that function, and gives its error code as a `Result`.
#[macro_export]
macro_rules! pmpi {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::check($crate::pmpi_function!($name).require().call([$($crate::Word::word($argument)),*]))
    };
}
