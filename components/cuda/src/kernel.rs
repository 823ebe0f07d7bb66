//! The arithmetic that a launch does, and the modules that have a kernel for each kind.

use std::ffi::{CString, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use allhands_kernels::{Datatype, Op};

use crate::error::{Error, Result, cu};
use crate::{Context, RawStream, api};

const ELEMENTS: [&str; 9] = ["bytes", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"];
/// What the PTX is built for.
const OLDEST_CAPABILITY: (i32, i32) = (7, 0);

/// What a launch does with the inputs of each move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    function: usize,
    op: Op,
    is_signed: bool,
    /// Every address and length must be a multiple of this.
    pub element_bytes: usize,
}

impl Kernel {
    /// Copies one input to all outputs, or two inputs to one output each. The outputs may be the inputs.
    pub const COPY: Self = Self { function: 0, op: Op::Sum, is_signed: false, element_bytes: 1 };

    /// Folds two or more inputs, with the bits that the host gives, if a kernel can. The pair must be a defined one.
    pub fn fold(datatype: Datatype, op: Op) -> Option<Self> {
        use Datatype::*;
        let (function, part) = match datatype {
            Int8 | Uint8 => (1, Uint8),
            Int16 | Uint16 => (2, Uint16),
            Int32 | Uint32 => (3, Uint32),
            Int64 | Uint64 => (4, Uint64),
            Float16 => (5, Float16),
            Bfloat16 => (6, Bfloat16),
            Float32Complex | Float64Complex if op == Op::Prod => return None,
            Float32 | Float32Complex => (7, Float32),
            Float64 | Float64Complex => (8, Float64),
            Int128 | Uint128 | Float128 | Float128Complex => return None,
        };
        let is_signed = matches!(datatype, Int8 | Int16 | Int32 | Int64);
        Some(Self { function, op, is_signed, element_bytes: part.size() })
    }

    /// The same, but it leaves an average as a sum.
    pub fn without_division(self) -> Self {
        Self { op: if self.op == Op::Avg { Op::Sum } else { self.op }, ..self }
    }

    pub(crate) fn arithmetic(self, ranks: usize) -> Arithmetic {
        let divisor = if self.op == Op::Avg { ranks as u64 } else { 1 };
        Arithmetic { op: self.without_division().op as u32, is_signed: self.is_signed.into(), divisor }
    }
}

/// See `kernels/pass.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Arithmetic {
    op: u32,
    is_signed: u32,
    divisor: u64,
}

/// One of the files in `kernels`.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    ptx: &'static str,
    prefix: &'static str,
}

impl Source {
    pub const MOVES: Self = Self { ptx: concat!(include_str!("../kernels/moves.ptx"), "\0"), prefix: "move" };
    pub const WINDOWS: Self = Self { ptx: concat!(include_str!("../kernels/windows.ptx"), "\0"), prefix: "window" };
}

/// The blocks of a launch in two dimensions, and the threads in each.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub columns: u32,
    pub rows: u32,
    pub threads: u32,
}

/// The kernels of one source, loaded into one context.
pub(crate) struct Module {
    context: Arc<Context>,
    raw: usize,
    functions: [usize; ELEMENTS.len()],
}

impl Module {
    /// Loads every function now, since doing so waits for all of the context's work.
    pub fn load(context: &Arc<Context>, source: Source) -> Result<Self> {
        check_capability(context)?;
        let _current = context.enter()?;
        let mut raw = null_mut();
        // SAFETY: the text ends in a zero.
        unsafe { cu!(cuModuleLoadData(&mut raw, source.ptx.as_ptr().cast())) }?;
        let mut module = Self { context: context.clone(), raw: raw.expose_provenance(), functions: Default::default() };
        for (place, element) in module.functions.iter_mut().zip(ELEMENTS) {
            let name = CString::new(format!("{}_{element}", source.prefix)).expect("no name has a zero");
            let mut function = null_mut();
            // SAFETY: the module was just loaded.
            unsafe { cu!(cuModuleGetFunction(&mut function, raw, name.as_ptr())) }?;
            *place = function.expose_provenance();
        }
        Ok(module)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// # Safety
    /// The module's context is current. `argument` is what its kernels take, and all its addresses stay valid until
    /// the stream has passed the launch.
    pub unsafe fn launch<T>(&self, kernel: Kernel, grid: Grid, stream: RawStream, argument: &mut T) -> Result<()> {
        let function = with_exposed_provenance_mut(self.functions[kernel.function]);
        let Grid { columns, rows, threads } = grid;
        let arguments = &mut std::ptr::from_mut(argument).cast::<c_void>();
        // SAFETY: the caller's promise. The driver copies the argument.
        unsafe {
            cu!(cuLaunchKernel(function, columns, rows, 1, threads, 1, 1, 0, stream.raw(), arguments, null_mut()))
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and the driver first waits for its kernels.
        self.context.release(|| unsafe { api::cuModuleUnload(with_exposed_provenance_mut(self.raw)) });
    }
}

fn check_capability(context: &Context) -> Result<()> {
    let (major, minor) = context.capability()?;
    if (major, minor) >= OLDEST_CAPABILITY {
        return Ok(());
    }
    Err(Error::Unavailable(format!(
        "GPU {} is too old for the kernels: it has compute capability {major}.{minor}, but {}.{} or later is needed",
        context.device(),
        OLDEST_CAPABILITY.0,
        OLDEST_CAPABILITY.1,
    )))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::Source;

    #[test]
    fn the_ptx_was_built_from_these_sources() {
        for (source, file) in [(Source::MOVES, "moves.cu"), (Source::WINDOWS, "windows.cu")] {
            let mut command = Command::new("sh");
            command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels"));
            let output = command.args(["-c", &format!("cat pass.cuh {file} | cksum")]).output().unwrap();
            let checksum = String::from_utf8(output.stdout).unwrap();
            assert!(source.ptx.ends_with(&format!("Source checksum: {checksum}\0")), "run kernels/rebuild");
        }
    }
}
