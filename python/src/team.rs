//! A team. `allhands.Team` and the PyTorch backend give its methods their signatures.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allhands::{Error, ErrorKind};
use allhands_core::Operation;
use allhands_core::point_to_point::{PointToPoint, Receive, Send};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Argument, Array};
use crate::collective::{Arguments, Checked, member};
use crate::error::{AllhandsError, exception};
use crate::fork::ProcessLocal;
use crate::request::{self, Memory, Request};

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
}

impl Team {
    pub fn new(team: allhands::Team) -> Self {
        Self {
            rank: team.rank(),
            size: team.size(),
            longest_timeout: team.context().settings().timeout,
            team: ProcessLocal::new(Mutex::new(Some(team))),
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

    fn start_transfer(&self, py: Python<'_>, array: Array, call: PointToPoint) -> PyResult<Request> {
        let team = self.get()?;
        let memory = Memory { _arrays: [Some(array), None], ..Memory::default() };
        Request::start(py, memory, |callback| {
            team.core().init_point_to_point(&PointToPoint { callback: Some(callback), ..call })
        })
    }

    fn derived(team: Result<allhands::Team, Error>) -> PyResult<Self> {
        team.map(Self::new).map_err(exception)
    }
}

#[pymethods]
impl Team {
    /// Gives a request, unless it `is_blocking`. Without `src`, it works in place on `dst`.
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
    ) -> PyResult<Option<Request>> {
        let team = self.get()?;
        let timeout = self.timeout(timeout)?;
        let mut call =
            Checked::new(Arguments { name, src, dst, op, root, src_counts, dst_counts }, self.rank, self.size)?;
        let memory = std::mem::take(&mut call.memory);
        let operation = Operation { timeout, will_wait: is_blocking, ..call.operation() };
        if is_blocking {
            return request::run(py, &team, || team.core().init(&operation)).map(|()| None);
        }
        Request::start(py, memory, |callback| team.core().init(&Operation { callback: Some(callback), ..operation }))
            .map(Some)
    }

    fn send(
        &self,
        py: Python<'_>,
        src: &Bound<'_, PyAny>,
        to: isize,
        tag: i128,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        let array = Array::of(src, Argument { function: "send", name: "src", is_written: false })?;
        let send = Some(Send { to: member("send", "to", to, self.size)?, data: array.region });
        let call =
            PointToPoint { tag: checked_tag(tag)?, send, timeout: self.timeout(timeout)?, ..PointToPoint::default() };
        self.start_transfer(py, array, call)
    }

    /// Without a `source`, it takes any rank's message.
    fn recv(
        &self,
        py: Python<'_>,
        dst: &Bound<'_, PyAny>,
        source: Option<isize>,
        tag: i128,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        let array = Array::of(dst, Argument { function: "recv", name: "dst", is_written: true })?;
        let from = source.map(|source| member("recv", "source", source, self.size)).transpose()?;
        let receive = Some(Receive { from, buffer: array.region, element: array.dtype.size() });
        let call = PointToPoint {
            tag: checked_tag(tag)?,
            receive,
            timeout: self.timeout(timeout)?,
            ..PointToPoint::default()
        };
        self.start_transfer(py, array, call)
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

    /// It does nothing the second time, or in a forked process.
    fn close(&self, py: Python<'_>) {
        let team = self.lock().ok().and_then(|mut team| team.take());
        py.detach(|| drop(team));
    }
}

fn checked_tag(tag: i128) -> PyResult<u64> {
    u64::try_from(tag).map_err(|_| PyValueError::new_err(format!("tag is {tag}, but must be from 0 to 2**64 - 1")))
}
