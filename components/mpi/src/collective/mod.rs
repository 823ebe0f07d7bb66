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

use allhands_core::{Error, Operation};
use arguments::Arguments;
pub use arguments::{Form, Mode};
pub use left::run_older_form;

use crate::call::Call;
use crate::communicator::Communicator;
use crate::failure::Failure;
use crate::mpi::{Handle, Mpi, abi};
use crate::reentry::Inside;
use crate::request::Request;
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

/// Each function has its own copy of this, in which the places of the arguments are constants.
#[inline(always)]
pub fn serve(call: Call, form: &'static Form) -> Option<c_int> {
    let runtime = Runtime::get()?;
    let inside = Inside::enter()?;
    let arguments = Arguments { mpi: runtime.mpi, call, form };
    if form.mode == Mode::Blocking
        && let Some(communicator) = runtime.communicators.get(arguments.communicator().0)
        && let Some(outcome) = repeat::run(runtime, communicator, arguments)
    {
        let Err(error) = outcome else { return Some(abi::SUCCESS) };
        return Some(raise(inside, call, runtime.mpi, arguments.communicator(), error.into()));
    }
    serve_anew(runtime, inside, call, form)
}

#[inline(never)]
fn serve_anew(runtime: &Runtime, inside: Inside, call: Call, form: &'static Form) -> Option<c_int> {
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
        Err(Refusal::Failed(failure)) => Some(raise(inside, call, runtime.mpi, arguments.communicator(), failure)),
    }
}

#[cold]
fn raise(inside: Inside, call: Call, mpi: &Mpi, communicator: Handle, failure: Failure) -> c_int {
    // The handler may make calls of its own, or never return.
    drop(inside);
    failure.raise(mpi, call.entry.name, communicator)
}

#[inline(never)]
fn run(runtime: &Runtime, communicator: &Communicator, arguments: Arguments) -> Result<(), Refusal> {
    let prepared = prepare::prepare(runtime, communicator, arguments, runtime.sites.of(arguments.call))?;
    prepared.request.post_to_wait()?;
    communicator.count_served(prepared.bytes);
    runtime.wait(&prepared.request, communicator)?;
    repeat::keep(runtime, communicator, arguments, prepared);
    Ok(())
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
