//! Finds the place in the program that has made a call.
//!
//! The return address says it, unless that lies in a language binding or a profiler. Unwinding past those takes
//! microseconds, so it is done once: from then on the program's return address is read at the same depth of the stack.

use std::ffi::c_void;

use allhands_core::CallSite;

use crate::call::Call;
use crate::loader::Object;
use crate::table::Table;

/// A wrapper with a larger frame is unwound in every call, since the stack may not always reach so far.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy)]
enum Caller {
    Program(Option<CallSite>),
    /// With the depth of the return address into the program.
    Wrapper(usize),
}

#[derive(Default)]
pub struct Sites(Table<Caller, 1024>);

impl Sites {
    #[inline]
    pub fn of(&self, call: Call) -> Option<CallSite> {
        let known = match self.0.get(key(call, call.return_address())) {
            Some(Caller::Wrapper(depth)) => self.0.get(key(call, call.stack_word(*depth))),
            known => known,
        };
        match known {
            Some(Caller::Program(site)) => *site,
            _ => self.learn(call),
        }
    }

    /// Whether the return address alone tells the site, once that is known.
    pub fn is_direct(&self, call: Call) -> bool {
        matches!(self.0.get(key(call, call.return_address())), Some(Caller::Program(_)))
    }

    #[cold]
    fn learn(&self, call: Call) -> Option<CallSite> {
        let mut address = call.return_address();
        if is_wrapper(call, address)
            && let Some((outer, depth)) = unwind(call)
        {
            self.0.insert(key(call, address), Caller::Wrapper(depth));
            address = outer;
        }
        let function = call.entry.name;
        let new = || Caller::Program(CallSite::new(move || format!("{function} in {}", describe(address))));
        let key = key(call, address);
        match self.0.get(key).unwrap_or_else(|| self.0.insert(key, new()).0) {
            Caller::Program(site) => *site,
            Caller::Wrapper(_) => None,
        }
    }
}

/// One place may call several functions through a pointer.
#[inline]
fn key(call: Call, address: usize) -> usize {
    address ^ std::ptr::from_ref(call.entry).addr().rotate_left(usize::BITS / 2)
}

fn is_wrapper(call: Call, address: usize) -> bool {
    Object::at(address)
        .is_some_and(|object| object.file_name().starts_with("libmpi") || object.defines(call.entry.name))
}

/// The first return address past the wrappers, and its depth.
fn unwind(call: Call) -> Option<(usize, usize)> {
    let mut is_past_us = false;
    let mut found = None;
    backtrace::trace(|frame| {
        let address = frame.ip().addr();
        is_past_us |= address == call.return_address();
        if is_past_us && !is_wrapper(call, address) {
            let depths = 0..call.stack_depth_of(frame.sp().addr()).min(MAX_DEPTH);
            found = Some((address, depths.rev().find(|depth| call.stack_word(*depth) == address).unwrap_or(0)));
        }
        found.is_none()
    });
    found
}

/// Such as `main (app.c:12)`, or as much of that as the program's symbols tell.
fn describe(address: usize) -> String {
    let (mut function, mut line) = (None, None);
    // Inlined functions come first.
    backtrace::resolve(address as *mut c_void, |symbol| {
        if function.is_none() {
            function = symbol.name().map(|name| format!("{name:#}"));
            let file = symbol.filename().and_then(|path| path.file_name());
            line = file.zip(symbol.lineno()).map(|(file, line)| format!("{}:{line}", file.display()));
        }
    });
    let offset = || Object::at(address).map(|object| format!("{}+{:#x}", object.file_name(), address - object.base));
    let place = line.or_else(offset).unwrap_or_else(|| format!("{address:#x}"));
    function.map_or_else(|| place.clone(), |function| format!("{function} ({place})"))
}
