//! Descriptors that are set aside, so that a rank which has run out can still tell the others why it fails.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use socket2::Socket;

const DESCRIPTORS: usize = 2;

pub(super) struct Reserve(Mutex<Vec<Socket>>);

impl Reserve {
    pub fn new(any: &Socket) -> io::Result<Self> {
        Ok(Self(Mutex::new((0..DESCRIPTORS).map(|_| any.try_clone()).collect::<io::Result<_>>()?)))
    }

    pub fn spend(&self) {
        self.descriptors().clear();
    }

    pub fn is_spent(&self) -> bool {
        self.descriptors().is_empty()
    }

    fn descriptors(&self) -> MutexGuard<'_, Vec<Socket>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Goes by the text, which survives when an address is added to the error.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    [libc::EMFILE, libc::ENFILE]
        .iter()
        .any(|code| error.to_string().contains(&io::Error::from_raw_os_error(*code).to_string()))
}
