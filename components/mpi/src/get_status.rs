//! MPI 4.1's `MPI_Request_get_status_*`, for an MPI that has only the form for one request.

use std::ffi::c_int;

use crate::call::Call;
use crate::mpi::{Code, Handles, Ints, Mpi, Statuses, Word, abi, code_of, pmpi};

#[derive(PartialEq)]
enum State {
    Inactive,
    Running,
    Complete,
}

/// The first two arguments.
struct Requests {
    handles: Handles,
    states: Vec<State>,
}

impl Requests {
    /// Only an empty status tells an inactive request from a complete one.
    fn new(mpi: &'static Mpi, call: Call) -> Result<Self, Code> {
        let mut room = [0u64; 4];
        // SAFETY: the caller's array has this length, and no ABI has a larger status.
        let (handles, status) =
            unsafe { (Handles::new(mpi, call.word(1)), Statuses::new(mpi, room.as_mut_ptr().word())) };
        let state = |index| match get_status(handles, index, status, 0)? {
            false => Ok(State::Running),
            true => Ok(if status.is_empty(0) { State::Inactive } else { State::Complete }),
        };
        Ok(Self { handles, states: (0..call.int(0).max(0) as usize).map(state).collect::<Result<_, _>>()? })
    }

    fn complete(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|index| self.states[*index] == State::Complete)
    }
}

fn get_status(handles: Handles, index: usize, statuses: Statuses, place: usize) -> Result<bool, Code> {
    let mut is_complete: c_int = 0;
    // SAFETY: the request is the caller's, and the status is valid.
    unsafe { pmpi!(Request_get_status(handles.get(index), &mut is_complete, statuses.address_of(place))) }?;
    Ok(is_complete != 0)
}

/// `answer` gets the arguments that point at `int`s, and the statuses that follow them.
fn run<const N: usize>(
    call: Call,
    answer: impl FnOnce(Requests, [Ints; N], Statuses) -> Result<(), Code>,
) -> Option<c_int> {
    let mpi = Mpi::get().ok()?;
    // SAFETY: these are the function's parameters.
    let (ints, statuses) = unsafe {
        (std::array::from_fn(|index| Ints::new(call.word(2 + index), false)), Statuses::new(mpi, call.word(2 + N)))
    };
    Some(code_of(Requests::new(mpi, call).and_then(|requests| answer(requests, ints, statuses))))
}

pub fn all(call: Call) -> Option<c_int> {
    run(call, |requests, [flag], statuses| {
        let has_ended = !requests.states.contains(&State::Running);
        flag.set(0, has_ended.into());
        let mut ended = (0..requests.states.len()).filter(|_| has_ended);
        ended.try_for_each(|index| get_status(requests.handles, index, statuses, index).map(drop))
    })
}

pub fn any(call: Call) -> Option<c_int> {
    run(call, |requests, [index, flag], status| {
        let found = requests.complete().next();
        index.set(0, found.map_or(abi::UNDEFINED.into(), |index| index as i64));
        flag.set(0, (found.is_some() || !requests.states.contains(&State::Running)).into());
        status.set_empty(0);
        found.map_or(Ok(()), |index| get_status(requests.handles, index, status, 0).map(drop))
    })
}

pub fn some(call: Call) -> Option<c_int> {
    run(call, |requests, [count, indices], statuses| {
        let has_active = requests.states.iter().any(|state| *state != State::Inactive);
        count.set(0, if has_active { requests.complete().count() as i64 } else { abi::UNDEFINED.into() });
        requests.complete().enumerate().try_for_each(|(place, index)| {
            indices.set(place, index as i64);
            get_status(requests.handles, index, statuses, place).map(drop)
        })
    })
}
