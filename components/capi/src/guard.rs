//! What every export shares: no panic crosses into C, and handles are cast in one place.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use allhands_core::settings::{OnError, Settings};
use allhands_core::{Error, ErrorKind, report};

use crate::abi::{NO_MESSAGE, Status};

/// Runs the body of an export. An error is printed, since many callers drop the status.
#[inline]
pub fn export(body: impl FnOnce() -> Result<Status, Error>) -> Status {
    export_quietly(|| body().inspect_err(|error| report(error)))
}

/// The same, for errors that are routine or have been printed already.
#[inline]
pub fn export_quietly(body: impl FnOnce() -> Result<Status, Error>) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(outcome) => outcome.unwrap_or_else(|error| error.kind().status_code()),
        Err(_) => after_panic(),
    }
}

/// The state is unknown, and an MPI would go on with this rank alone in another algorithm.
#[cold]
fn after_panic() -> Status {
    let settings = allhands_core::settings::Config::from_env(None, None).map(|config| config.settings());
    on_failure(
        &Error::new(ErrorKind::Io, "an internal error occurred; see the message above"),
        &settings.unwrap_or_default(),
    );
    NO_MESSAGE
}

/// The error policy. Open MPI drops the status of a non-blocking call, so by default a failure ends the process.
pub fn on_failure(error: &Error, settings: &Settings) {
    report(error);
    if settings.on_error == OnError::Abort {
        std::process::abort();
    }
}

/// # Safety
/// `pointer` is null, or valid for as long as the result is used.
#[inline]
pub unsafe fn borrow<'a, T>(pointer: *const T) -> Result<&'a T, Error> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(null)
}

/// Only checks for null, for structures of which some fields are uninitialised.
#[inline]
pub fn non_null<T>(pointer: *const T) -> Result<*mut T, Error> {
    if pointer.is_null() { Err(null()) } else { Ok(pointer.cast_mut()) }
}

/// Stores a new handle.
///
/// # Safety
/// `out` is null or valid to write.
pub unsafe fn write_handle<T>(out: *mut *mut T, value: T) -> Result<Status, Error> {
    // SAFETY: the caller's promise.
    unsafe { non_null(out)?.write(Box::into_raw(Box::new(value))) };
    Ok(crate::abi::OK)
}

/// Drops what a handle points at.
///
/// # Safety
/// `handle` is null, or came from [`write_handle`] and is not used again.
pub unsafe fn release<T>(handle: *mut T) -> Result<Status, Error> {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(non_null(handle)?) });
    Ok(crate::abi::OK)
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// A number that names nothing here. The call is declined, and the caller may have another way.
#[cold]
pub fn unknown(what: &str, number: u64) -> Error {
    Error::unsupported(format!("there is no {what} {}", number as i64))
}

#[cold]
fn null() -> Error {
    Error::invalid("a handle or a required pointer is NULL")
}
