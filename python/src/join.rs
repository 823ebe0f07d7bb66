//! Joins a job, and gives its team of all ranks.

use allhands::{Config, Context, Error, ErrorKind, Oob};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::exception;
use crate::request::on_another_thread;
use crate::team::Team;

#[pyfunction]
pub fn join_from_env(py: Python<'_>) -> PyResult<Team> {
    Ok(Team::new(on_another_thread(py, Context::from_env)?.map_err(exception)?.world()))
}

/// `allgather` takes this rank's bytes, and gives those of all ranks. What it raises comes out of here.
#[pyfunction]
pub fn join_through(py: Python<'_>, rank: usize, size: usize, allgather: Py<PyAny>) -> PyResult<Team> {
    let mut exchange = Exchange { rank, size, allgather, raised: None };
    let joined = py.detach(|| Context::with_shared_bytes(&mut exchange, Config::from_env(None, None)?, 0));
    let context = joined.map_err(|error| exchange.raised.unwrap_or_else(|| exception(error)))?;
    context.core().let_callers_go_first();
    Ok(Team::new(context.world()))
}

struct Exchange {
    rank: usize,
    size: usize,
    allgather: Py<PyAny>,
    raised: Option<PyErr>,
}

impl Oob for Exchange {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        Python::attach(|py| self.allgather.call1(py, (PyBytes::new(py, mine),))?.extract(py)).map_err(|raised| {
            self.raised.get_or_insert(raised);
            Error::new(ErrorKind::Io, "the exchange has raised an exception")
        })
    }
}
