//! Calls that are running. No wait holds the GIL, and Ctrl-C interrupts each.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use allhands::Error;
use allhands_core::{self as core, Callback, Status};
use crossbeam_channel::RecvTimeoutError;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Array, tensor};
use crate::completion::{Completion, CompletionQueue};
use crate::error::exception;
use crate::fork::ProcessLocal;
use crate::stream::Target;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What must stay until a call has ended.
#[derive(Default)]
pub struct Memory {
    pub arrays: [Option<Array>; 2],
    pub _copy: Vec<u8>,
}

/// A call that runs in the background. It goes on, and keeps its arrays, even if this is dropped.
#[pyclass(frozen, module = "allhands._native")]
pub struct Request(ProcessLocal<Started>);

struct Started {
    /// Only `drop` takes it.
    request: Option<core::Request>,
    /// Emptied once the call is seen to have ended, so that the arrays can be resized or freed.
    memory: Mutex<Memory>,
    completion: Arc<Completion>,
}

/// Runs a call to its end. If a signal's handler raises meanwhile, the call is dropped, which aborts its team.
pub fn run(
    py: Python<'_>,
    team: &allhands::Team,
    start: impl FnOnce() -> Result<Option<core::Request>, Error> + Send,
) -> PyResult<()> {
    let begin = || {
        let Some(request) = start()? else { return Ok(None) };
        Ok((!request.wait_for(SIGNAL_CHECK_INTERVAL)?).then_some(request))
    };
    let Some(request) = py.detach(begin).map_err(exception)? else { return Ok(()) };
    let outcome = wait(py, &request, None).inspect_err(|_| abort_if_interrupted(team, &request));
    py.detach(|| drop(request));
    outcome.map(drop)
}

/// For a wait that has raised. A caller without a request cannot wait again, and takes its arrays for its own.
fn abort_if_interrupted(team: &allhands::Team, request: &core::Request) {
    if request.status() == Status::Running {
        team.abort("it was interrupted in a call");
    }
}

/// Says whether the call has ended before the deadline.
fn wait(py: Python<'_>, request: &core::Request, deadline: Option<Instant>) -> PyResult<bool> {
    loop {
        py.check_signals()?;
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let has_ended = py.detach(|| request.wait_for(left.min(SIGNAL_CHECK_INTERVAL))).map_err(exception)?;
        if has_ended || left <= SIGNAL_CHECK_INTERVAL {
            return Ok(has_ended);
        }
    }
}

/// For work that waits for other ranks and ignores signals. If it is interrupted, it goes on unseen.
pub fn on_another_thread<T: Send + 'static>(py: Python<'_>, work: impl FnOnce() -> T + Send + 'static) -> PyResult<T> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    std::thread::Builder::new().name("allhands-wait".to_owned()).spawn(move || drop(sender.send(work())))?;
    loop {
        match py.detach(|| receiver.recv_timeout(SIGNAL_CHECK_INTERVAL)) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => panic!("the thread has panicked"),
        }
    }
}

/// `None` stands for no limit, and so does a time that is too long to matter.
pub fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(PyValueError::new_err(format!("timeout is {seconds}, but must be a number of seconds")))
        }
        _ => Ok(seconds.filter(|seconds| *seconds < f64::from(u32::MAX)).map(Duration::from_secs_f64)),
    }
}

impl Request {
    /// Posts a call, on a stream if it has a `target`.
    pub fn start(
        py: Python<'_>,
        mut memory: Memory,
        target: Option<Target>,
        init: impl FnOnce(Callback) -> Result<core::Request, Error> + Send,
    ) -> PyResult<Self> {
        let completion = Arc::<Completion>::default();
        let post = |request: core::Request| {
            target.map_or_else(|| request.post(), |target| request.post_on(target.stream.raw())).map(|()| request)
        };
        let start = || {
            let callback = completion.callback();
            py.detach(|| init(callback).and_then(post)).inspect_err(|_| (callback.function)(callback.data, 0))
        };
        let request = match target.and_then(|target| target.torch_device) {
            Some(device) => tensor::with_device(py, device, start)?,
            None => start(),
        };
        let request = request.map_err(exception)?;
        // Keeping these would keep their memory taken until the host has seen the call end.
        if let Some(target) = target {
            for array in &mut memory.arrays {
                array.take_if(|array| array.is_stream_ordered(target.stream));
            }
        }
        Ok(Self(ProcessLocal::new(Started { request: Some(request), memory: Mutex::new(memory), completion })))
    }

    /// It makes no progress.
    pub fn has_ended(&self) -> PyResult<bool> {
        Ok(self.0.get()?.release_memory())
    }

    pub fn wait_or_abort(&self, py: Python<'_>, team: &allhands::Team, timeout: Option<f64>) -> PyResult<bool> {
        let request = self.0.get()?.request();
        duration(timeout)?;
        self.wait(py, timeout).inspect_err(|_| abort_if_interrupted(team, request))
    }
}

#[pymethods]
impl Request {
    /// Waits until the call has ended, and raises its error if it has failed. Gives `False` if `timeout` seconds pass
    /// first; the call then goes on.
    #[pyo3(signature = (timeout=None))]
    pub fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let started = self.0.get()?;
        let outcome = match started.request().status() {
            Status::Done => Ok(true),
            _ => wait(py, started.request(), duration(timeout)?.map(|timeout| Instant::now() + timeout)),
        };
        started.release_memory();
        outcome
    }

    /// Whether the call has ended, with or without success. It never blocks.
    pub fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        let started = self.0.get()?;
        if started.request().status() == Status::Running {
            // `wait` gives the error.
            let _ = py.detach(|| started.request().test());
        }
        Ok(started.release_memory())
    }

    /// For a receive that has ended: the rank that has sent the message.
    #[getter]
    fn source(&self) -> PyResult<usize> {
        Ok(self.0.get()?.receipt()?.from)
    }

    /// For a receive that has ended: the bytes in the message.
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(self.0.get()?.receipt()?.bytes)
    }

    /// Says whether `item` will be put into the queue when the call ends. If not, the caller must wait itself.
    fn _notify(&self, queue: &CompletionQueue, item: Py<PyAny>) -> PyResult<bool> {
        let started = self.0.get()?;
        let is_running = started.request().status() == Status::Running;
        Ok(is_running && started.request().hand_over() && started.completion.notify(queue, item))
    }
}

impl Started {
    fn request(&self) -> &core::Request {
        self.request.as_ref().expect("it has not been dropped")
    }

    fn receipt(&self) -> PyResult<core::point_to_point::Receipt> {
        let is_done = self.request().status() == Status::Done;
        is_done.then(|| self.request().receipt()).ok_or_else(|| PyValueError::new_err("no message has been received"))
    }

    fn take_memory(&self) -> Memory {
        std::mem::take(&mut self.memory.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Does so if the call has ended, and says whether it has.
    fn release_memory(&self) -> bool {
        let has_ended = self.request().status() != Status::Running;
        if has_ended {
            drop(self.take_memory());
        }
        has_ended
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(running) = self.request.take_if(|request| request.status() == Status::Running) {
            self.completion.keep(Box::new((running, self.take_memory())));
        }
    }
}
