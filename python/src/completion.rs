//! What happens when a call ends while nobody waits for it.
//!
//! That may be on the progress thread, which must not wait for the GIL. So it only puts an object into a queue, which a
//! Python thread reads.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_core::Callback;
use crossbeam_channel::{Receiver, Sender};
use pyo3::prelude::*;

#[pyclass(frozen, module = "allhands._native")]
pub struct CompletionQueue {
    pub sender: Sender<Py<PyAny>>,
    receiver: Receiver<Py<PyAny>>,
}

#[pymethods]
impl CompletionQueue {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver }
    }

    fn put(&self, item: Py<PyAny>) {
        self.sender.send(item).expect("the queue has its receiver");
    }

    fn get(&self, py: Python<'_>) -> Py<PyAny> {
        py.detach(|| self.receiver.recv()).expect("the queue has its sender")
    }
}

#[derive(Default)]
pub struct Completion(Mutex<State>);

#[derive(Default)]
struct State {
    has_ended: bool,
    notices: Vec<(Sender<Py<PyAny>>, Py<PyAny>)>,
    kept: Option<Box<dyn Any + Send>>,
}

impl Completion {
    /// For one post. If that fails, the callback must be [run](Self::end) by hand.
    pub fn callback(self: &Arc<Self>) -> Callback {
        Callback { function: Self::end, data: [Arc::into_raw(self.clone()).expose_provenance(), 0] }
    }

    /// Says whether it will put `item` into the queue, which it does not if the call has ended.
    pub fn notify(&self, queue: &CompletionQueue, item: Py<PyAny>) -> bool {
        let mut state = self.state();
        if !state.has_ended {
            state.notices.push((queue.sender.clone(), item));
        }
        !state.has_ended
    }

    /// Drops `value` once the call has ended.
    pub fn keep(&self, value: Box<dyn Any + Send>) {
        let mut state = self.state();
        if !state.has_ended {
            state.kept = Some(value);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end([address, _]: [usize; 2], _status: i32) {
        // SAFETY: `callback` has kept a reference for this call, which comes once.
        let completion = unsafe { Arc::from_raw(std::ptr::with_exposed_provenance::<Self>(address)) };
        let ended = std::mem::replace(&mut *completion.state(), State { has_ended: true, ..State::default() });
        for (queue, item) in ended.notices {
            // Nobody may read the queue any more.
            let _ = queue.send(item);
        }
    }
}
