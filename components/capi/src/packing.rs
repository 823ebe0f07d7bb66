//! Datatypes with gaps. Their buffers are packed into a private copy at each post, and unpacked at its end.
//!
//! Init calls [`Packing::add`] for each such buffer, and gives the [`Packing`] to the request as its hooks. Every use
//! of the caller's callbacks begins with `start_pack` or `start_unpack` and ends with `finish`, also after an error.

use std::ffi::c_void;

use allhands_core::{Error, ErrorKind, Hooks, Region};

use crate::abi::{OK, PackOps, Status};

/// Gives the state that the other callbacks take.
type Start = unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> *mut c_void;

/// The caller's callbacks, which keep to the header's contract.
#[derive(Clone, Copy)]
pub struct Packer {
    start_pack: Start,
    start_unpack: Start,
    packed_size: unsafe extern "C" fn(*mut c_void) -> usize,
    pack: unsafe extern "C" fn(*mut c_void, usize, *mut u8, usize) -> usize,
    unpack: unsafe extern "C" fn(*mut c_void, usize, *const u8, usize) -> Status,
    finish: unsafe extern "C" fn(*mut c_void),
    context: usize,
}

/// What a call does with a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
    Both,
}

struct PackedBuffer {
    packer: Packer,
    buffer: usize,
    count: usize,
    role: Role,
    bytes: Vec<u8>,
}

/// The packed buffers of one request.
#[derive(Default)]
pub struct Packing(Vec<PackedBuffer>);

impl Packer {
    pub fn new(ops: PackOps, context: *mut c_void) -> Result<Self, Error> {
        let packer = || {
            Some(Self {
                start_pack: ops.start_pack?,
                start_unpack: ops.start_unpack?,
                packed_size: ops.packed_size?,
                pack: ops.pack?,
                unpack: ops.unpack?,
                finish: ops.finish?,
                context: context as usize,
            })
        };
        packer().ok_or_else(|| Error::invalid("a datatype that is not contiguous needs all six packing callbacks"))
    }
}

impl PackedBuffer {
    fn with_state<T>(&mut self, start: Start, work: impl FnOnce(&mut Self, *mut c_void) -> T) -> T {
        let Packer { finish, context, .. } = self.packer;
        // SAFETY: the buffer and the count are the caller's own, for a call that has not ended.
        let state = unsafe { start(context as *mut c_void, self.buffer as *mut u8, self.count) };
        let result = work(self, state);
        // SAFETY: the state came from `start`, and is not used again.
        unsafe { finish(state) };
        result
    }

    fn pack(&mut self, state: *mut c_void) -> Result<(), Error> {
        let mut done = 0;
        while let Some(rest @ [_, ..]) = self.bytes.get_mut(done..) {
            // SAFETY: the room is that of `rest`.
            match unsafe { (self.packer.pack)(state, done, rest.as_mut_ptr(), rest.len()) } {
                0 => return Err(Error::invalid("a datatype's pack callback stopped short of its packed size")),
                packed => done += packed,
            }
        }
        Ok(())
    }

    fn unpack(&mut self, state: *mut c_void) -> Result<(), Error> {
        // SAFETY: the length is that of `bytes`.
        match unsafe { (self.packer.unpack)(state, 0, self.bytes.as_ptr(), self.bytes.len()) } {
            OK => Ok(()),
            status => Err(Error::invalid(format!("a datatype's unpack callback failed with status {status}"))),
        }
    }
}

impl Packing {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The private copy that stands in for `count` elements at `buffer`. It lives as long as this does.
    #[cold]
    pub fn add(&mut self, packer: Packer, buffer: *mut u8, count: usize, role: Role) -> Result<Region, Error> {
        let mut packed = PackedBuffer { packer, buffer: buffer as usize, count, role, bytes: Vec::new() };
        let start = if role == Role::Output { packer.start_unpack } else { packer.start_pack };
        // SAFETY: the state is live.
        let len = packed.with_state(start, |_, state| unsafe { (packer.packed_size)(state) });
        packed
            .bytes
            .try_reserve_exact(len)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, format!("no memory to pack {len} bytes")))?;
        packed.bytes.resize(len, 0);
        // SAFETY: the request keeps the bytes as its hooks, which touch them only before and after each run.
        let region = unsafe { Region::new(packed.bytes.as_mut_ptr(), len) };
        self.0.push(packed);
        Ok(region)
    }
}

impl Hooks for Packing {
    fn before_start(&mut self) -> Result<(), Error> {
        for input in self.0.iter_mut().filter(|buffer| buffer.role != Role::Output) {
            input.with_state(input.packer.start_pack, PackedBuffer::pack)?;
        }
        Ok(())
    }

    fn after_finish(&mut self) -> Result<(), Error> {
        for output in self.0.iter_mut().filter(|buffer| buffer.role != Role::Input) {
            output.with_state(output.packer.start_unpack, PackedBuffer::unpack)?;
        }
        Ok(())
    }
}
