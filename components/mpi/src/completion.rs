//! The calls that start, test, wait for and free requests.
//!
//! A call without an active request of ours goes to the MPI as it is. Otherwise the MPI answers for its own requests,
//! to which we add ours.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::Call;
use crate::failure::Failure;
use crate::mpi::{Handle, Handles, Ints, Mpi, Statuses, Word, abi, code_of, pmpi};
use crate::reentry::Inside;
use crate::request::Request;
use crate::runtime::{POLLS_PER_FAILURE_CHECK, Runtime};

/// Counts the tests, roughly.
static POLLS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Wait,
    Test,
    /// A test that leaves the request as it is.
    GetStatus,
}

/// The requests of one call.
#[derive(Clone, Copy)]
struct Array<'call> {
    runtime: &'call Runtime,
    call: Call,
    handles: Handles,
    len: usize,
    manner: Manner,
}

/// A request of ours that has ended in an error.
struct Failed {
    code: c_int,
    communicator: Option<Handle>,
}

impl Failed {
    /// Gives `code` back, if the handler returns.
    fn raise(&self, mpi: &Mpi, code: c_int) -> c_int {
        self.communicator.map_or(code, |communicator| mpi.call_error_handler(communicator, code))
    }
}

impl<'call> Array<'call> {
    /// `None` if there are no requests of ours at all.
    #[inline]
    fn new(call: Call, address: usize, len: c_int, manner: Manner) -> Option<Self> {
        let runtime = Runtime::get().filter(|runtime| !runtime.requests.is_empty() && address != 0)?;
        // SAFETY: the caller's array has this length.
        let handles = unsafe { Handles::new(runtime.mpi, address) };
        Some(Self { runtime, call, handles, len: len.try_into().ok()?, manner })
    }

    /// The first two arguments, if any of those requests is ours and active.
    fn with_active(call: Call, manner: Manner) -> Option<Self> {
        Self::new(call, call.word(1), call.int(0), manner).filter(|array| array.active().next().is_some())
    }

    #[inline]
    fn get(self, index: usize) -> Option<&'call Request> {
        self.runtime.requests.get(self.handles.get(index))
    }

    fn active(self) -> impl Iterator<Item = (usize, &'call Request)> {
        (0..self.len).filter_map(move |index| Some((index, self.get(index).filter(|request| request.is_active())?)))
    }

    fn ended(self) -> impl Iterator<Item = usize> {
        self.active().filter(|(_, request)| !request.is_running()).map(|(index, _)| index)
    }

    fn int(self, parameter: usize) -> Ints {
        // SAFETY: the callers name a parameter that points at `int`s.
        unsafe { Ints::new(self.call.word(parameter), false) }
    }

    fn statuses(self, parameter: usize) -> Statuses {
        // SAFETY: the callers name the parameter for statuses.
        unsafe { Statuses::new(self.runtime.mpi, self.call.word(parameter)) }
    }

    fn poll(self) {
        let Some(_inside) = Inside::enter() else { return };
        self.runtime.poll();
        let polls = POLLS.load(Relaxed).wrapping_add(1);
        POLLS.store(polls, Relaxed);
        if polls.is_multiple_of(POLLS_PER_FAILURE_CHECK) {
            for (_, request) in self.active().filter(|(_, request)| request.is_running()) {
                self.runtime.end_job_if_failed(&request.prepared.request, &request.communicator);
            }
        }
    }

    /// Waits for all of ours, or tests once. Says whether they have ended.
    fn advance_all(self) -> bool {
        let running = || self.active().map(|(_, request)| request).filter(|request| request.is_running());
        if self.manner == Manner::Wait {
            let _inside = Inside::enter();
            running().for_each(|request| drop(self.runtime.wait(&request.prepared.request, &request.communicator)));
        } else if running().next().is_some() {
            self.poll();
        }
        running().next().is_none()
    }

    /// Reports the end of a request.
    fn conclude(self, index: usize, statuses: Statuses, place: usize) -> Result<(), Failed> {
        let request = self.get(index).expect("the request is ours");
        let outcome = request.prepared.request.test().map(drop).map_err(|error| self.announce(request, error.into()));
        statuses.set_empty(place);
        match self.manner {
            Manner::GetStatus => {}
            _ if request.is_persistent => request.set_active(false),
            _ => self.release(index),
        }
        outcome
    }

    fn conclude_alone(self, index: usize, status: Statuses) -> c_int {
        let raise = |failed: Failed| failed.raise(self.runtime.mpi, failed.code);
        self.conclude(index, status, 0).map_or_else(raise, |()| abi::SUCCESS)
    }

    /// The MPI has given `code` for the first `known` statuses. `ours` pairs each request with the place of its status.
    fn conclude_several(
        self,
        code: c_int,
        statuses: Statuses,
        known: usize,
        ours: impl Iterator<Item = (usize, usize)>,
    ) -> c_int {
        let mpi = self.runtime.mpi;
        let mut len = known;
        let mut failures = Vec::new();
        for (index, place) in ours {
            len = len.max(place + 1);
            failures.extend(self.conclude(index, statuses, place).err().map(|failed| (place, failed)));
        }
        if failures.is_empty() && code == abi::SUCCESS {
            return code;
        }
        for place in if code == abi::SUCCESS { 0..len } else { known..len } {
            statuses.set_error(place, abi::SUCCESS);
        }
        for (place, failed) in &failures {
            statuses.set_error(*place, failed.code);
        }
        failures.first().map_or(code, |(_, failed)| failed.raise(mpi, mpi.number(abi::ERR_IN_STATUS)))
    }

    fn release(self, index: usize) {
        let handle = self.handles.get(index);
        self.handles.set(index, self.runtime.mpi.request_null);
        let _inside = Inside::enter();
        // SAFETY: the callers are done with the request.
        drop(unsafe { self.runtime.requests.remove(handle) });
    }

    fn start(self, index: usize) -> c_int {
        let Some(request) = self.get(index) else {
            // SAFETY: it is the caller's request.
            return code_of(unsafe { pmpi!(Start(self.handles.address_of(index))) });
        };
        if request.is_active() {
            return self.refuse(request, "the request is active");
        }
        let inside = Inside::enter();
        let outcome = request.prepared.request.post();
        drop(inside);
        if let Err(error) = outcome {
            return self.raise(request, Failure::from(error));
        }
        request.set_active(true);
        request.communicator.count_served(request.prepared.bytes);
        abi::SUCCESS
    }

    fn refuse(self, request: &Request, cause: &str) -> c_int {
        self.raise(request, Failure::new(abi::ERR_REQUEST, cause))
    }

    fn raise(self, request: &Request, failure: Failure) -> c_int {
        let failed = self.announce(request, failure);
        failed.raise(self.runtime.mpi, failed.code)
    }

    fn announce(self, request: &Request, failure: Failure) -> Failed {
        let code = failure.announce(self.runtime.mpi, self.call.entry.name);
        Failed { code, communicator: request.communicator.error_handle() }
    }
}

/// The first argument, if it points at a request of ours.
fn single<'call>(call: Call) -> Option<(Array<'call>, &'call Request)> {
    let array = Array::new(call, call.word(0), 1, Manner::Wait)?;
    Some((array, array.get(0)?))
}

pub fn start(call: Call) -> Option<c_int> {
    Some(single(call)?.0.start(0))
}

pub fn start_all(call: Call) -> Option<c_int> {
    let array = Array::new(call, call.word(1), call.int(0), Manner::Wait)?;
    (0..array.len).find_map(|index| array.get(index))?;
    Some((0..array.len).map(|index| array.start(index)).find(|code| *code != abi::SUCCESS).unwrap_or(abi::SUCCESS))
}

pub fn free(call: Call) -> Option<c_int> {
    let (array, request) = single(call)?;
    if request.is_running() {
        return Some(array.refuse(request, "a collective cannot be freed while it runs"));
    }
    array.release(0);
    Some(abi::SUCCESS)
}

pub fn cancel(call: Call) -> Option<c_int> {
    single(call).map(|(array, request)| array.refuse(request, "a collective cannot be cancelled"))
}

/// `(request, [flag], status)`
pub fn one(call: Call, manner: Manner) -> Option<c_int> {
    let mut by_value = call.word(0);
    let address = if manner == Manner::GetStatus { (&mut by_value).word() } else { call.word(0) };
    let array = Array::new(call, address, 1, manner)?;
    array.active().next()?;
    let has_ended = array.advance_all();
    if manner == Manner::Wait {
        return Some(array.conclude_alone(0, array.statuses(1)));
    }
    array.int(1).set(0, has_ended.into());
    Some(if has_ended { array.conclude_alone(0, array.statuses(2)) } else { abi::SUCCESS })
}

/// `(count, requests, [flag], statuses)`
pub fn all(call: Call, manner: Manner) -> Option<c_int> {
    let array = Array::with_active(call, manner)?;
    if !array.advance_all() {
        array.int(2).set(0, 0);
        return Some(abi::SUCCESS);
    }
    let code = call.run_in_mpi();
    if manner != Manner::Wait && array.int(2).get(0) == 0 {
        return Some(code);
    }
    let statuses = array.statuses(if manner == Manner::Wait { 2 } else { 3 });
    Some(array.conclude_several(code, statuses, array.len, array.ended().map(|index| (index, index))))
}

/// `(count, requests, index, [flag], status)`
pub fn any(call: Call, manner: Manner) -> Option<c_int> {
    let array = Array::with_active(call, manner)?;
    let mut own_flag: c_int = 0;
    let (flag_address, status_parameter) =
        if manner == Manner::Wait { ((&mut own_flag).word(), 3) } else { (call.word(3), 4) };
    // SAFETY: either points at an `int`.
    let flag = unsafe { Ints::new(flag_address, false) };
    loop {
        array.poll();
        if let Some(index) = array.ended().next() {
            array.int(2).set(0, index as i64);
            flag.set(0, 1);
            return Some(array.conclude_alone(index, array.statuses(status_parameter)));
        }
        let code = match manner {
            Manner::Wait => {
                // SAFETY: these are the caller's own arguments.
                code_of(unsafe { pmpi!(Testany(array.len, call.word(1), call.word(2), flag_address, call.word(3))) })
            }
            _ => call.run_in_mpi(),
        };
        // Without an index, the MPI's flag says only that it has no active request.
        let has_found = flag.get(0) != 0 && array.int(2).get(0) != abi::UNDEFINED.into();
        flag.set(0, has_found.into());
        if has_found || code != abi::SUCCESS || manner != Manner::Wait {
            return Some(code);
        }
    }
}

/// `(count, requests, count found, indices, statuses)`
pub fn some(call: Call, manner: Manner) -> Option<c_int> {
    let array = Array::with_active(call, manner)?;
    loop {
        array.poll();
        array.int(2).set(0, 0);
        let code = match manner {
            Manner::Wait => {
                // SAFETY: these are the caller's own arguments.
                code_of(unsafe { pmpi!(Testsome(array.len, call.word(1), call.word(2), call.word(3), call.word(4))) })
            }
            _ => call.run_in_mpi(),
        };
        let known = array.int(2).get(0).max(0) as usize;
        let ours: Vec<(usize, usize)> = array.ended().zip(known..).collect();
        let found = known + ours.len();
        array.int(2).set(0, found as i64);
        if found > 0 || code != abi::SUCCESS || manner != Manner::Wait {
            ours.iter().for_each(|(index, place)| array.int(3).set(*place, *index as i64));
            return Some(array.conclude_several(code, array.statuses(4), known, ours.into_iter()));
        }
    }
}
