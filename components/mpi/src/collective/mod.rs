//! Serves a collective call, or leaves it to the MPI.
//!
//! | Module | Job |
//! |---|---|
//! | `signature`, `arguments` | Where each argument is, and reading it |
//! | `buffer` | The memory that the arguments describe |
//! | `reduction`, `pair`, `user_op` | The arithmetic |
//! | `placement`, `staging` | How the engine gets at that memory |
//! | `prepare` | Puts these together in an operation |
//! | `repeat` | Spares a small call all that, if it has been made before |
//! | `left` | Calls that go to the MPI |

mod arguments;
mod buffer;
mod left;
mod pair;
mod placement;
mod prepare;
mod reduction;
mod repeat;
pub mod signature;
mod staging;
mod user_op;

use std::ffi::c_int;
use std::sync::Arc;

use allhands_core::{CallSite, Error, Operation};
use arguments::Arguments;
pub use arguments::{Form, Mode};
pub use left::run_older_form;

use crate::call::Call;
use crate::communicator::Communicator;
use crate::failure::Failure;
use crate::mpi::abi;
use crate::reentry::Inside;
use crate::request::{Prepared, Request};
use crate::runtime::Runtime;
use crate::summary::{self, Reason};

/// Why a call is not served.
enum Refusal {
    Left(Reason),
    Failed(Failure),
}

impl<Cause: Into<Failure>> From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause.into())
    }
}

#[inline(never)]
pub fn serve(call: Call, form: &'static Form) -> Option<c_int> {
    let runtime = Runtime::get()?;
    let inside = Inside::enter()?;
    let arguments = Arguments { mpi: runtime.mpi, call, form };
    let outcome = match runtime.communicators.get(arguments.communicator().0) {
        Some(communicator) if communicator.spans_jobs() => Err(Refusal::Left(Reason::SpansJobs)),
        Some(communicator) if form.mode == Mode::Blocking => run(runtime, communicator, arguments),
        Some(communicator) => make_request(runtime, communicator, arguments),
        None if arguments.communicator() == runtime.mpi.comm_null => return None,
        None => Err(why_unknown(arguments)),
    };
    match outcome {
        Ok(()) => Some(abi::SUCCESS),
        Err(Refusal::Left(reason)) => {
            count_left(runtime, arguments, reason);
            None
        }
        Err(Refusal::Failed(failure)) => {
            // The handler may make calls of its own, or never return.
            drop(inside);
            Some(failure.raise(runtime.mpi, call.entry.name, arguments.communicator()))
        }
    }
}

#[inline(always)]
fn run(runtime: &Runtime, communicator: &Communicator, arguments: Arguments) -> Result<(), Refusal> {
    let (key, site) = (repeat::key(arguments), runtime.sites.of(arguments.call));
    // SAFETY: this is such a call.
    let recent = unsafe { communicator.recent.get() };
    let repetition = |earlier| Some((earlier, repeat::repetition(runtime, earlier, arguments, site)?));
    if let Some((earlier, repetition)) = key.as_ref().and_then(|key| recent.with_key(key).find_map(repetition)) {
        earlier.request.repeat(&repetition)?;
        communicator.count_served(earlier.bytes);
        return Ok(runtime.wait(&earlier.request, communicator)?);
    }
    let prepared = run_anew(runtime, communicator, arguments, site)?;
    if let Some(key) = key {
        repeat::keep(runtime, recent, key, arguments, prepared);
    }
    Ok(())
}

#[inline(never)]
fn run_anew(
    runtime: &Runtime,
    communicator: &Communicator,
    arguments: Arguments,
    site: Option<CallSite>,
) -> Result<Prepared, Refusal> {
    let prepared = prepare::prepare(runtime, communicator, arguments, site)?;
    prepared.request.post_to_wait()?;
    communicator.count_served(prepared.bytes);
    runtime.wait(&prepared.request, communicator)?;
    Ok(prepared)
}

#[inline(never)]
fn make_request(runtime: &Runtime, communicator: &Arc<Communicator>, arguments: Arguments) -> Result<(), Refusal> {
    let mode = arguments.form.mode;
    if !runtime.background.moves_calls {
        return Err(Refusal::Left(Reason::Background));
    }
    let place = arguments.request().ok_or_else(|| Failure::new(abi::ERR_ARG, "the request is NULL"))?;
    let prepared = prepare::prepare(runtime, communicator, arguments, runtime.sites.of(arguments.call))?;
    if mode == Mode::NonBlocking {
        prepared.request.post()?;
        communicator.count_served(prepared.bytes);
    }
    place.set(0, runtime.requests.add(Request::new(prepared, communicator.clone(), mode == Mode::Persistent))?);
    Ok(())
}

#[cold]
fn why_unknown(arguments: Arguments) -> Refusal {
    match arguments.mpi.remote_size(arguments.communicator()) {
        Ok(Some(_)) => Refusal::Left(Reason::Intercommunicator),
        Ok(None) => Refusal::Left(Reason::UnknownOrigin),
        Err(code) => code.into(),
    }
}

#[cold]
fn count_left(runtime: &Runtime, arguments: Arguments, reason: Reason) {
    // The engine counts and traces what it has refused itself. Other calls have no team, and go by the world's.
    if reason != Reason::Settings
        && let Some(Ok(team)) = runtime.communicators.get(runtime.mpi.world.0).map(|world| world.team(&runtime.context))
    {
        team.decline(&Operation::new(arguments.collective()), &Error::unsupported(reason.text()));
    }
    if runtime.has_summary {
        summary::add_left(arguments.call.entry.name, reason, left::bytes(arguments).unwrap_or(0));
    }
}
