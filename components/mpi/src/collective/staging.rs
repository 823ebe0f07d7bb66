//! Private copies of buffers that the engine cannot use where they are. Each is filled at every start, and copied back
//! at the end.

use allhands_core::cuda::{Copier, Rows};
use allhands_core::{Error, ErrorKind, Hooks, LOCATED_BYTES, Packing, Region};
use allhands_kernels::Store;

use super::pair::Pair;
use crate::datatype::{HostData, Layout};

/// What a call does with a buffer.
#[derive(Clone, Copy)]
pub struct Role {
    pub is_read: bool,
    pub is_written: bool,
}

/// Where a buffer lies.
pub enum Memory {
    Host,
    Device(Copier),
    /// Each part is looked up.
    Mixed,
}

impl Memory {
    pub fn at(address: usize) -> Result<Self, Error> {
        Ok(Copier::at(address)?.map_or(Self::Host, Self::Device))
    }

    pub fn is_host(&self) -> bool {
        matches!(self, Self::Host)
    }

    /// Packs or unpacks.
    ///
    /// # Safety
    /// The layout is of the caller's buffer in a call that has not ended, and `packed` has room for its data.
    unsafe fn copy(&self, layout: &Layout, packed: *mut u8, is_packing: bool) -> Result<(), Error> {
        // SAFETY: the caller's promise. Each of the rows is a part of the layout.
        unsafe {
            match self {
                Self::Host => {
                    let (data, packed) = (HostData::new(layout.clone()), Region::new(packed, layout.size()));
                    if is_packing {
                        data.pack(0, packed, Store::Cached)
                    } else {
                        data.unpack(0, packed, Store::Cached)
                    }
                    Ok(())
                }
                Self::Device(copier) => {
                    for_each_part(layout, packed, |rows, at| {
                        Ok(if is_packing { copier.read(rows, at) } else { copier.write(rows, at) }?)
                    })?;
                    Ok(copier.finish()?)
                }
                Self::Mixed => for_each_part(layout, packed, |Rows { address, len, count, stride }, at| {
                    let part = Layout::contiguous(len).repeated(count, stride).shifted(address as isize);
                    Self::at(address)?.copy(&part, at, is_packing)
                }),
            }
        }
    }
}

/// `copy` gets each part of the layout, and its place in the packed data.
fn for_each_part(
    layout: &Layout,
    mut packed: *mut u8,
    copy: impl Fn(Rows, *mut u8) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut outcome = Ok(());
    layout.visit(0, 0..layout.size(), &mut |rows| {
        if outcome.is_ok() {
            outcome = copy(rows, packed);
            packed = packed.wrapping_add(rows.len * rows.count);
        }
    });
    outcome
}

struct Staged {
    layout: Layout,
    memory: Memory,
    pair: Option<Pair>,
    role: Role,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Staging(Vec<Staged>);

impl Staging {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the copy, which lives as long as this does.
    pub fn add(&mut self, layout: Layout, memory: Memory, pair: Option<Pair>, role: Role) -> Result<Region, Error> {
        let len = pair.map_or(layout.size(), |pair| layout.size() / pair.size() * LOCATED_BYTES);
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(len)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, format!("no memory to pack {len} bytes")))?;
        bytes.resize(len, 0);
        // SAFETY: the request keeps the bytes as its hooks, which touch them only before and after each run.
        let region = unsafe { Region::new(bytes.as_mut_ptr(), len) };
        self.0.push(Staged { layout, memory, pair, role, bytes });
        Ok(region)
    }
}

impl Staged {
    fn copy(&mut self, is_packing: bool) -> Result<(), Error> {
        // SAFETY: hooks run within the call, and `add` has made the room.
        unsafe { self.memory.copy(&self.layout, self.bytes.as_mut_ptr(), is_packing) }
    }
}

impl Hooks for Staging {
    fn before_start(&mut self) -> Result<(), Error> {
        for input in self.0.iter_mut().filter(|staged| staged.role.is_read) {
            input.copy(true)?;
            input.pair.inspect(|pair| pair.widen(&mut input.bytes));
        }
        Ok(())
    }

    fn after_finish(&mut self) -> Result<(), Error> {
        for output in self.0.iter_mut().filter(|staged| staged.role.is_written) {
            output.pair.inspect(|pair| pair.narrow(&mut output.bytes));
            output.copy(false)?;
        }
        Ok(())
    }
}
