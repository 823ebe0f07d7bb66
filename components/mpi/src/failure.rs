//! An error on its way to a communicator's handler.

use std::ffi::c_int;
use std::fmt::Display;

use allhands_core::{Error, ErrorKind, report};

use crate::mpi::abi::{self, Number};
use crate::mpi::{Code, Handle, Mpi};

pub struct Failure(Box<Cause>);

enum Cause {
    /// This rank alone has found it.
    Local {
        class: Number,
        message: String,
    },
    /// The team has failed, and that has been printed.
    Team,
    Mpi(Code),
}

impl Failure {
    #[cold]
    pub fn new(class: Number, message: impl Display) -> Self {
        Self(Box::new(Cause::Local { class, message: message.to_string() }))
    }

    /// Prints the cause, which an error code cannot carry, and gives the code.
    #[cold]
    pub fn announce(&self, mpi: &Mpi, function: &str) -> c_int {
        match &*self.0 {
            Cause::Local { class, message } => {
                report(format_args!("{function}: {message}"));
                mpi.number(*class)
            }
            Cause::Team => mpi.number(abi::ERR_OTHER),
            Cause::Mpi(Code(code)) => *code,
        }
    }

    /// The same, and calls the error handler.
    #[cold]
    pub fn raise(self, mpi: &Mpi, function: &str, communicator: Handle) -> c_int {
        mpi.call_error_handler(communicator, self.announce(mpi, function))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Mismatch | ErrorKind::PeerLost | ErrorKind::TimedOut | ErrorKind::Aborted => {
                Self(Box::new(Cause::Team))
            }
            ErrorKind::InvalidArgument => Self::new(abi::ERR_ARG, error),
            ErrorKind::OutOfMemory => Self::new(abi::ERR_NO_MEM, error),
            _ => Self::new(abi::ERR_OTHER, error),
        }
    }
}

impl From<Code> for Failure {
    #[cold]
    fn from(code: Code) -> Self {
        Self(Box::new(Cause::Mpi(code)))
    }
}
