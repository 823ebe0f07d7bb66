//! Calls on GPU memory. `docs/gpu.md` describes them from outside.
//!
//! A post on a stream is a [`stream_post`]: its thread puts all the work on the caller's stream, by the team's [`route`]
//! or as copies around the host's plan, and the request only follows what is [`enqueued`].
//!
//! A plain post can always run the host's plan by [`staging`], so its peers need not know that it has device buffers.
//! But first it tries its group's route: if a [`negotiation`] finds that all ranks have those, a few launches do the work.
//!
//! | Lives as long as | Modules |
//! |---|---|
//! | The context | [`state`], which holds the [`routes`] with their [`monitor`], the verdicts on the [`plain_routes`], the [`channel`], the [`communicators`] with their [`launch_order`], each [`plain_window`], and the [`launcher`] choices |
//! | A request | [`run`], the entry point, and its [`call`] |
//! | A post on a stream | [`stream_post`], [`handoff`], [`enqueued`], [`host_steps`], [`image`] |
//! | A plain post | [`placement`] and [`private_context`]; [`negotiation`], with its [`coordinator`], [`participant`], [`offering`] of an [`offer`], [`node_work`] and [`work`], which is [`fused`] launches and a [`shard_exchange`]; [`staging`] |

mod ability;
mod blocks;
mod call;
mod call_context;
mod caller;
mod channel;
mod communicators;
mod coordinator;
mod enqueued;
mod error;
mod fused;
mod handoff;
mod host_steps;
mod identity;
mod image;
mod launch_order;
mod launcher;
mod marker;
mod message;
mod monitor;
mod moves;
mod negotiation;
mod node_work;
mod offer;
mod offering;
mod participant;
mod placement;
mod plain_routes;
mod plain_window;
mod pools;
mod private_context;
mod rail;
mod route;
mod routes;
mod run;
mod shard_exchange;
mod staging;
mod state;
mod status_query;
mod stream_post;
mod work;

pub(crate) use call::DeviceCall;
pub(crate) use caller::{Allgather, Caller};
pub(crate) use run::DeviceRun;
pub use state::DeviceUsage;
pub(crate) use state::SharedDeviceState;
pub(crate) use stream_post::StreamPost;
