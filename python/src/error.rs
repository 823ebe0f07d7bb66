//! Turns the engine's errors into the exceptions of `allhands.errors`.

use allhands::{Error, ErrorKind};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(allhands.errors, AllhandsError);
import_exception!(allhands.errors, AbortedError);
import_exception!(allhands.errors, LayoutError);
import_exception!(allhands.errors, MismatchError);
import_exception!(allhands.errors, PeerLostError);
import_exception!(allhands.errors, TimedOutError);

pub fn exception(error: Error) -> PyErr {
    let arguments = (error.to_string(), error.rank());
    match error.kind() {
        ErrorKind::Mismatch => MismatchError::new_err(arguments),
        ErrorKind::TimedOut => TimedOutError::new_err(arguments),
        ErrorKind::PeerLost => PeerLostError::new_err(arguments),
        ErrorKind::Aborted => AbortedError::new_err(arguments),
        // With a rank, it is a peer's error, which has failed the team.
        ErrorKind::InvalidArgument | ErrorKind::Unsupported if error.rank().is_none() => {
            PyValueError::new_err(arguments.0)
        }
        ErrorKind::OutOfMemory if error.rank().is_none() => PyMemoryError::new_err(arguments.0),
        _ => AllhandsError::new_err(arguments),
    }
}
