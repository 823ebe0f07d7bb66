//! A team. `allhands.Team` and the PyTorch backend give its methods their signatures.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allhands::{Error, ErrorKind};
use allhands_core::Operation;
use allhands_core::point_to_point::{Paired, PointToPoint, Receive, Send};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

use crate::array::{Argument, Array};
use crate::collective::{Arguments, Checked, member};
use crate::enqueued::Enqueued;
use crate::error::{AllhandsError, exception};
use crate::fork::ProcessLocal;
use crate::request::{self, Memory, Request};
use crate::stream::{Stream, Target};

/// Its context closes with the last of its teams.
#[pyclass(frozen, weakref, module = "allhands._native")]
pub struct Team {
    team: ProcessLocal<Mutex<Option<allhands::Team>>>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    /// `ALLHANDS_TIMEOUT`.
    longest_timeout: Option<Duration>,
    collectives: Enqueued,
    /// Apart from the collectives, since one may wait long for its peer.
    messages: Enqueued,
}

impl Team {
    pub fn new(team: allhands::Team) -> Self {
        Self {
            rank: team.rank(),
            size: team.size(),
            longest_timeout: team.context().settings().timeout,
            team: ProcessLocal::new(Mutex::new(Some(team))),
            collectives: Enqueued::default(),
            messages: Enqueued::default(),
        }
    }

    fn lock(&self) -> PyResult<MutexGuard<'_, Option<allhands::Team>>> {
        Ok(self.team.get()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn get(&self) -> PyResult<allhands::Team> {
        let team = self.lock()?.clone();
        team.ok_or_else(|| AllhandsError::new_err("the team has been closed"))
    }

    fn timeout(&self, seconds: Option<f64>) -> PyResult<Option<Duration>> {
        Ok(request::duration(seconds)?.into_iter().chain(self.longest_timeout).min())
    }

    fn start_transfer(
        &self,
        py: Python<'_>,
        array: Array,
        target: Option<Target>,
        call: PointToPoint,
    ) -> PyResult<Request> {
        let team = self.get()?;
        let call = PointToPoint { may_be_on_device: target.is_some(), ..call };
        let memory = Memory { arrays: [Some(array), None], ..Memory::default() };
        Request::start(py, memory, target, |callback| {
            team.core().init_point_to_point(&PointToPoint { callback: Some(callback), ..call })
        })
    }

    /// Notes a call on a stream, and raises the error of an earlier one.
    fn track<'py>(&self, py: Python<'py>, list: &Enqueued, request: Request) -> PyResult<Bound<'py, Request>> {
        let request = Bound::new(py, request)?;
        list.push(&request)?;
        self.check().map(|()| request)
    }

    fn derived(team: Result<allhands::Team, Error>) -> PyResult<Self> {
        team.map(Self::new).map_err(exception)
    }
}

#[pymethods]
impl Team {
    /// Gives a request, unless it `is_blocking`; on a stream it then returns once it is enqueued. Without `src`, it works
    /// in place on `dst`.
    #[pyo3(signature = (name, src, dst, op, root, src_counts, dst_counts, timeout, is_blocking, stream=None))]
    #[expect(clippy::too_many_arguments, reason = "positional arguments are the cheapest to pass")]
    fn collective<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        src: Option<&Bound<'py, PyAny>>,
        dst: Option<&Bound<'py, PyAny>>,
        op: &str,
        root: isize,
        src_counts: Option<Vec<isize>>,
        dst_counts: Option<Vec<isize>>,
        timeout: Option<f64>,
        is_blocking: bool,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, Request>>> {
        let team = self.get()?;
        let timeout = self.timeout(timeout)?;
        let stream = stream.map(Stream::of).transpose()?;
        let arguments = Arguments { name, src, dst, op, root, src_counts, dst_counts, stream };
        let mut call = Checked::new(py, arguments, self.rank, self.size)?;
        let memory = std::mem::take(&mut call.memory);
        let operation = Operation { timeout, will_wait: is_blocking && call.target.is_none(), ..call.operation() };
        if operation.will_wait {
            return request::run(py, &team, || team.core().start_to_wait(&operation)).map(|()| None);
        }
        let init = |callback| team.core().init(&Operation { callback: Some(callback), ..operation });
        let request = Request::start(py, memory, call.target, init)?;
        match call.target {
            Some(_) => self.track(py, &self.collectives, request).map(|request| (!is_blocking).then_some(request)),
            None => Bound::new(py, request).map(Some),
        }
    }

    /// Gives a request, unless it `is_blocking`, as a collective does.
    #[pyo3(signature = (src, to, tag, timeout, is_blocking=false, stream=None))]
    #[expect(clippy::too_many_arguments, reason = "positional arguments are the cheapest to pass")]
    fn send(
        &self,
        py: Python<'_>,
        src: &Bound<'_, PyAny>,
        to: isize,
        tag: i128,
        timeout: Option<f64>,
        is_blocking: bool,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Request>> {
        let (array, target) = one_array(src, Argument { function: "send", name: "src", is_written: false }, stream)?;
        let send = Some(Send { to: member("send", "to", to, self.size)?, data: array.region });
        let call =
            PointToPoint { tag: checked_tag(tag)?, send, timeout: self.timeout(timeout)?, ..PointToPoint::default() };
        let request = self.start_transfer(py, array, target, call)?;
        match (is_blocking, target) {
            (false, _) => Ok(Some(request)),
            (true, Some(_)) => self.track(py, &self.messages, request).map(|_| None),
            (true, None) => self.wait_or_abort(py, &request, None).map(|_| None),
        }
    }

    /// Without a `source`, it takes any rank's message.
    #[pyo3(signature = (dst, source, tag, timeout, stream=None))]
    fn recv(
        &self,
        py: Python<'_>,
        dst: &Bound<'_, PyAny>,
        source: Option<isize>,
        tag: i128,
        timeout: Option<f64>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Request> {
        let (array, target) = one_array(dst, Argument { function: "recv", name: "dst", is_written: true }, stream)?;
        let from = source.map(|source| member("recv", "source", source, self.size)).transpose()?;
        let receive = Some(Receive { from, buffer: array.region, element: array.dtype.size() });
        let call = PointToPoint {
            tag: checked_tag(tag)?,
            receive,
            timeout: self.timeout(timeout)?,
            ..PointToPoint::default()
        };
        self.start_transfer(py, array, target, call)
    }

    /// One end of a paired message. It gives a request, unless it `is_blocking`, as a collective does.
    #[pyo3(signature = (array, peer, is_send, tag, timeout, is_blocking=false, stream=None))]
    #[expect(clippy::too_many_arguments, reason = "positional arguments are the cheapest to pass")]
    fn paired<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        peer: isize,
        is_send: bool,
        tag: i128,
        timeout: Option<f64>,
        is_blocking: bool,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, Request>>> {
        let py = array.py();
        let team = self.get()?;
        let (function, name, peer_name) =
            if is_send { ("paired_send", "src", "to") } else { ("paired_recv", "dst", "source") };
        let (array, target) = one_array(array, Argument { function, name, is_written: !is_send }, stream)?;
        let paired = Paired { peer: member(function, peer_name, peer, self.size)?, is_send, tag: checked_tag(tag)? };
        let operation = Operation {
            may_be_on_device: target.is_some(),
            timeout: self.timeout(timeout)?,
            ..paired.operation(self.rank, self.size, array.region).map_err(exception)?
        };
        let memory = Memory { arrays: [Some(array), None], ..Memory::default() };
        let init = |callback| team.core().init(&Operation { callback: Some(callback), ..operation });
        let request = Request::start(py, memory, target, init)?;
        match (is_blocking, target) {
            (_, Some(_)) => self.track(py, &self.messages, request).map(|request| (!is_blocking).then_some(request)),
            (false, None) => Bound::new(py, request).map(Some),
            (true, None) => self.wait_or_abort(py, &request, None).map(|_| None),
        }
    }

    /// Waits as the request does, but an interrupt aborts the team.
    #[pyo3(signature = (request, timeout=None))]
    fn wait_or_abort(&self, py: Python<'_>, request: &Request, timeout: Option<f64>) -> PyResult<bool> {
        match self.get() {
            Ok(team) => request.wait_or_abort(py, &team, timeout),
            Err(_) => request.wait(py, timeout),
        }
    }

    /// The calls on streams that may still be running.
    fn enqueued(&self, py: Python<'_>, with_messages: bool) -> Vec<Py<Request>> {
        let mut requests = self.collectives.list(py);
        if with_messages {
            requests.extend(self.messages.list(py));
        }
        requests
    }

    /// Raises the team's error, if it has failed. It makes no progress, and a team that is closed has none.
    fn check(&self) -> PyResult<()> {
        let failure = self.lock()?.as_ref().and_then(allhands::Team::failure);
        failure.map_or(Ok(()), |error| Err(exception(error)))
    }

    /// The same team, which is closed by itself.
    fn new_handle(&self) -> PyResult<Self> {
        self.get().map(Self::new)
    }

    fn subteam(&self, ranks: Vec<isize>) -> PyResult<Self> {
        let ranks = ranks.into_iter().map(|rank| member("subteam", "one of the ranks", rank, self.size));
        Self::derived(self.get()?.subteam(ranks.collect::<PyResult<Vec<_>>>()?))
    }

    fn duplicate(&self, is_reproducible: bool) -> PyResult<Self> {
        let team = self.get()?;
        Self::derived(if is_reproducible { team.reproducible() } else { team.duplicate() })
    }

    fn regroup(&self, py: Python<'_>) -> PyResult<Self> {
        let team = self.get()?;
        Self::derived(request::on_another_thread(py, move || team.regroup())?)
    }

    /// Each member's rank in the job.
    fn members(&self) -> PyResult<Vec<usize>> {
        Ok(self.get()?.members().collect())
    }

    /// The members that have died, left or become unreachable, by their ranks in this team.
    fn lost_ranks(&self) -> PyResult<Vec<usize>> {
        let team = self.get()?;
        let mut lost = team.context().lost_ranks();
        // The team's error may come before the news of the death itself.
        let blamed = team.failure().filter(|error| error.kind() == ErrorKind::PeerLost).and_then(|error| error.rank());
        lost.extend(blamed.filter(|rank| *rank != self.rank).and_then(|rank| team.members().nth(rank)));
        Ok(team.members().enumerate().filter(|(_, member)| lost.contains(member)).map(|(rank, _)| rank).collect())
    }

    fn name(&self) -> PyResult<Option<String>> {
        Ok(self.get()?.name())
    }

    fn set_name(&self, name: &str) -> PyResult<()> {
        self.get().map(|team| team.set_name(name))
    }

    /// It does nothing to a team that is closed.
    fn abort(&self, reason: &str) {
        if let Ok(team) = self.get() {
            team.abort(reason);
        }
    }

    /// Waits for the calls on streams, in which peers need this rank's part. It does nothing the second time, or in a
    /// forked process.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        // It stays open meanwhile, so that another thread can still abort it.
        let Ok(team) = self.get() else { return Ok(()) };
        let mut outcome = Ok(());
        for request in self.collectives.take().into_iter().chain(self.messages.take()) {
            // A team that has failed is closed like any other.
            if let Err(error) = request.get().wait_or_abort(py, &team, None)
                && !error.is_instance_of::<PyException>(py)
            {
                outcome = Err(error);
            }
        }
        let handles = (team, self.lock()?.take());
        py.detach(|| drop(handles));
        outcome
    }
}

fn one_array(
    object: &Bound<'_, PyAny>,
    argument: Argument,
    stream: Option<&Bound<'_, PyAny>>,
) -> PyResult<(Array, Option<Target>)> {
    let stream = stream.map(Stream::of).transpose()?;
    let array = Array::of(object, argument, stream)?;
    let target = Target::of(argument.function, stream, &[Some(&array)])?;
    Ok((array, target))
}

fn checked_tag<Tag: TryFrom<i128>>(tag: i128) -> PyResult<Tag> {
    let bits = 8 * size_of::<Tag>();
    Tag::try_from(tag).map_err(|_| PyValueError::new_err(format!("tag is {tag}, but must be from 0 to 2**{bits} - 1")))
}
