//! NCCL. A call on a stream uses a [`Comm`] from the thread that posts it. A plain post must not wait for the peers, so
//! it goes through a [`Communicator`], which has a thread for that.

mod api;
mod comm;
mod communicator;
mod work;

pub use api::{Id, new_id, version};
pub use comm::{Comm, check_non_blocking};
pub use communicator::{Communicator, Completion};
pub use work::{Function, Message, Work};
