//! One intercepted call: its arguments, and the way on to the MPI.

use std::ffi::c_int;
use std::sync::OnceLock;

use allhands_core::report;

use crate::loader::Object;
use crate::mpi::{Function, MAX_PARAMETERS};
use crate::pointer_authentication;

/// The arguments that come in registers.
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
/// `MPI_ERR_OTHER` in two ABIs, and an error in any.
const MISSING_FUNCTION: c_int = 16;

/// Gives the call's error code, or `None` to pass the call on as it is.
pub type Handler = fn(Call) -> Option<c_int>;

/// A function that we define, under its `MPI_` and its `PMPI_` name.
pub struct Entry {
    pub name: &'static str,
    /// Stands in if the MPI lacks the function. A program that probes for it finds ours, and then expects it to work.
    substitute: Handler,
    /// Whether a call that passed us by would give wrong results, since it takes a handle that we know.
    is_essential: bool,
    route: OnceLock<Route>,
}

#[derive(Clone, Copy)]
pub struct Route {
    /// A profiler or another tool that was loaded after us. It gets a call first, and comes back by the `PMPI_` name.
    pub tool: Option<Function>,
    /// Such a tool of an essential function, which may not come back. It gets only the calls that we pass on.
    pub late_tool: Option<Function>,
    pub mpi: Option<Function>,
}

impl Entry {
    pub const fn new(name: &'static str, substitute: Handler, is_essential: bool) -> Self {
        Self { name, substitute, is_essential, route: OnceLock::new() }
    }

    #[inline]
    pub fn route(&self) -> &Route {
        self.route.get_or_init(|| {
            let pmpi_name = format!("P{}", self.name);
            let mpi = Function::find(&pmpi_name);
            let library = mpi.and_then(|function| Object::at(function.0));
            let is_in_mpi = |function: &Function| library.as_ref().is_some_and(|library| library.holds(function.0));
            let comes_back = |tool: Function| Object::at(tool.0).is_some_and(|object| object.imports(&pmpi_name));
            match Function::find(self.name).filter(|function| !is_in_mpi(function)) {
                Some(tool) if self.is_essential && !comes_back(tool) => {
                    Route { tool: None, late_tool: Some(tool), mpi }
                }
                tool => Route { tool, late_tool: None, mpi },
            }
        })
    }
}

/// It lasts until the handler returns.
#[derive(Clone, Copy)]
pub struct Call {
    pub entry: &'static Entry,
    /// The saved registers, the return address, and then the caller's stack.
    frame: *const usize,
}

impl Call {
    /// # Safety
    /// `frame` is that of a trampoline, in a call to `entry` that keeps to the standard.
    #[inline]
    pub unsafe fn new(entry: &'static Entry, frame: *const usize) -> Self {
        Self { entry, frame }
    }

    #[inline]
    pub fn word(self, index: usize) -> usize {
        self.frame_word(index + usize::from(index >= REGISTERS))
    }

    #[inline]
    pub fn int(self, index: usize) -> c_int {
        self.word(index) as c_int
    }

    /// Those beyond the function's own mean nothing.
    pub fn words(self) -> [usize; MAX_PARAMETERS] {
        std::array::from_fn(|index| self.word(index))
    }

    #[inline]
    pub fn return_address(self) -> usize {
        self.frame_word(REGISTERS)
    }

    /// A word of the callers' stack frames, counted from the innermost, as a return address.
    #[inline]
    pub fn stack_word(self, depth: usize) -> usize {
        pointer_authentication::strip(self.word(REGISTERS + depth))
    }

    /// How many such words lie below `address`.
    pub fn stack_depth_of(self, address: usize) -> usize {
        (address.saturating_sub(self.frame.addr()) / size_of::<usize>()).saturating_sub(REGISTERS + 1)
    }

    /// Has the MPI do it, for a handler that goes on afterwards.
    pub fn run_in_mpi(self) -> c_int {
        match self.entry.route().mpi {
            // SAFETY: these are the caller's own arguments.
            Some(function) => unsafe { function.call(self.words()) },
            None => (self.entry.substitute)(self).unwrap_or_else(|| {
                report(format_args!("{} was called, but no MPI in this process has it", self.entry.name));
                MISSING_FUNCTION
            }),
        }
    }

    #[inline]
    fn frame_word(self, index: usize) -> usize {
        // SAFETY: the stack goes on above the frame for all that is asked for here.
        unsafe { self.frame.add(index).read_volatile() }
    }
}
