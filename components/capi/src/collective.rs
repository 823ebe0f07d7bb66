//! Init, post and finalize.
//!
//! A caller makes a request with `ucc_collective_init`, posts it, and calls `ucc_context_progress` until the status is
//! no longer `UCC_INPROGRESS`. It then posts again if the request is persistent, or finalizes it. A request handle
//! points straight at its status, which the header's inline test reads. A call whose arguments are refused still goes
//! to its team's `decline`, so that summaries and traces show it.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use allhands_core::{Error, ErrorKind, Operation, Request, Span, Team, report};

use crate::abi::{CollArgs, OK, Status};
use crate::arguments::Arguments;
use crate::guard::{borrow, export, export_quietly, non_null};
use crate::team::TeamHandle;

thread_local! {
    /// The block lists of a v-form, kept so that the next call allocates nothing.
    static LISTS: Cell<[Vec<Span>; 2]> = Cell::default();
}

/// # Safety
/// The header's contract for `ucc_collective_init`.
#[inline(always)]
unsafe fn init(args: *const CollArgs, handle: &TeamHandle) -> Result<Request, Error> {
    let args = non_null(args)?;
    // SAFETY: the caller's promise.
    unsafe {
        let renewed = if handle.is_threaded { None } else { handle.recent.borrow_mut().renew(args) };
        renewed.map_or_else(|| init_anew(args, handle), Ok)
    }
}

/// # Safety
/// As for [`init`]. `args` is not null.
#[inline(never)]
unsafe fn init_anew(args: *const CollArgs, handle: &TeamHandle) -> Result<Request, Error> {
    let team = handle.team()?;
    // SAFETY: the caller's promise.
    let mut arguments = unsafe { Arguments::new(args, team.rank(), team.size()) };
    let mut operation = Operation::new(arguments.collective()?);
    let options = arguments.read_options(&mut operation, handle.is_threaded);
    let options = options.and_then(|()| arguments.check_is_served(operation.collective, handle.serves_mpi, team));
    let request = if operation.collective.is_uneven() || arguments.leaves_remainder(operation.collective) {
        let mut lists = LISTS.try_with(Cell::take).unwrap_or_default();
        let mut operation = operation;
        let read = options.and_then(|()| arguments.read_uneven(&mut operation, &mut lists));
        let request = submit(team, &operation, read);
        let _ = LISTS.try_with(|kept| kept.set(lists));
        request?
    } else {
        let read = options.and_then(|()| arguments.read_even(&mut operation));
        let request = submit(team, &operation, read)?;
        if !handle.is_threaded
            && let Some(fingerprint) = arguments.fingerprint(&operation)
        {
            handle.recent.borrow_mut().note(fingerprint, &request);
        }
        request
    };
    if !arguments.packing.is_empty() {
        request.set_hooks(Box::new(arguments.packing));
    }
    Ok(request)
}

#[inline(always)]
fn submit(team: &Team, operation: &Operation, read: Result<(), Error>) -> Result<Request, Error> {
    if let Err(reason) = read {
        team.decline(operation, &reason);
        return Err(reason);
    }
    team.init(operation)
}

/// Prints only a caller's own mistake: declining is routine, and the error policy prints a team's failure.
#[cold]
fn report_invalid_argument(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidArgument && error.rank().is_none() {
        report(&error);
    }
    error
}

/// # Safety
/// `request` is null or has not been finalized.
#[inline]
pub unsafe fn borrow_request(request: *const Status) -> Result<ManuallyDrop<Request>, Error> {
    // SAFETY: the caller's promise, and this copy is not dropped.
    Ok(ManuallyDrop::new(unsafe { Request::from_raw(non_null(request)?) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_init(
    args: *const CollArgs,
    out: *mut *const Status,
    team: *const TeamHandle,
) -> Status {
    // SAFETY: the header's contract.
    let body = || unsafe {
        non_null(out)?.write(init(args, borrow(team)?)?.into_raw());
        Ok(OK)
    };
    export_quietly(|| body().map_err(report_invalid_argument))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_post(request: *const Status) -> Status {
    // SAFETY: the header's contract.
    export_quietly(|| unsafe { borrow_request(request) }?.post().map_err(report_invalid_argument).map(|()| OK))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_init_and_post(
    args: *const CollArgs,
    out: *mut *const Status,
    team: *const TeamHandle,
) -> Status {
    // SAFETY: the header's contract, and a request that could not be posted is nobody else's to finalize.
    unsafe {
        let status = ucc_collective_init(args, out, team);
        if status != OK {
            return status;
        }
        let request = *out;
        let status = ucc_collective_post(request);
        if status != OK {
            ucc_collective_finalize(request);
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_finalize(request: *const Status) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        let request = ManuallyDrop::into_inner(unsafe { borrow_request(request) }?);
        let is_in_use = request.is_in_use();
        request.release();
        match is_in_use {
            true => Err(Error::invalid("a request was finalized while it was running, which aborts its team")),
            false => Ok(OK),
        }
    })
}
