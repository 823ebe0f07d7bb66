//! `allhands._native`, which both the Python API and the PyTorch backend are made of.
//!
//! | Module | Job |
//! |---|---|
//! | `join` | Joining a job, by the launcher's variables or through a Python function |
//! | `team` | The class whose methods start calls |
//! | `collective` | Checks a collective's arrays, and turns them into an operation |
//! | `array` | Where an object's memory is, and what it holds |
//! | `stream` | CUDA streams, and which of them a call goes on |
//! | `request` | Calls that are running, and waits that Ctrl-C interrupts |
//! | `enqueued` | A team's calls on streams |
//! | `completion` | What happens when a call ends while nobody waits |
//! | `fork` | Keeps a forked child away from its parent's job |
//! | `error` | The exceptions |
//!
//! The engine's threads never take the GIL.

mod array;
mod collective;
mod completion;
mod enqueued;
mod error;
mod fork;
mod join;
mod request;
mod stream;
mod team;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::tensor::has_tensor_subclass,
        completion::CompletionQueue,
        join::{join_from_env, join_through},
        request::Request,
        stream::create_stream,
        team::Team,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::fork::count_forks();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
