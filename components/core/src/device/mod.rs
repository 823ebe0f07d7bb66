//! Calls on GPU memory. `docs/gpu.md` describes them from outside.
//!
//! A rank with device buffers can always run the host's plan, staged through pinned memory, so its peers need not
//! know. But first it tries a [`negotiation`]: if all ranks turn out to have device buffers, a few launches do the
//! work.
//!
//! | Lives as long as | Modules |
//! |---|---|
//! | The context | [`state`], which holds the [`channel`], the [`communicators`] and the [`launcher`] choices |
//! | A request | [`run`], the entry point, and its [`call`] |
//! | A post | [`placement`]; [`negotiation`], with its [`coordinator`], [`participant`] and [`work`] |

mod blocks;
mod call;
mod call_context;
mod channel;
mod communicators;
mod coordinator;
mod error;
mod launcher;
mod message;
mod moves;
mod negotiation;
mod participant;
mod placement;
mod run;
mod state;
mod status_query;
mod work;

pub(crate) use call::DeviceCall;
pub(crate) use run::DeviceRun;
pub use state::DeviceUsage;
pub(crate) use state::SharedDeviceState;
