//! A team's calls on streams. The program takes those for made once they are enqueued, so closing the team waits for them.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

use crate::request::Request;

/// Calls that may still be running, oldest first.
#[derive(Default)]
pub struct Enqueued(Mutex<VecDeque<Py<Request>>>);

impl Enqueued {
    /// Also lets go of the calls that have ended, and of their arrays.
    pub fn push(&self, request: &Bound<'_, Request>) -> PyResult<()> {
        let py = request.py();
        // A captured call has ended at once, and a thread that is capturing must not poll the GPU.
        if request.get().has_ended()? {
            return Ok(());
        }
        self.requests().push_back(request.clone().unbind());
        // Polling releases the GIL and dropping an array runs Python, so the lock is held over neither.
        while let Some(oldest) = self.oldest(py)
            && oldest.get().is_done(py)?
        {
            let mut requests = self.requests();
            if requests.front().is_some_and(|front| front.is(&oldest)) {
                requests.pop_front();
            }
        }
        Ok(())
    }

    pub fn list(&self, py: Python<'_>) -> Vec<Py<Request>> {
        self.requests().iter().map(|request| request.clone_ref(py)).collect()
    }

    pub fn take(&self) -> VecDeque<Py<Request>> {
        std::mem::take(&mut self.requests())
    }

    fn oldest(&self, py: Python<'_>) -> Option<Py<Request>> {
        self.requests().front().map(|request| request.clone_ref(py))
    }

    fn requests(&self) -> MutexGuard<'_, VecDeque<Py<Request>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
