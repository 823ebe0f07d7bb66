//! Teams: who the members are, how calls are named alike on all of them, and whether the team has failed.
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | The members, where they sit, and the tuning |
//! | `state` | What every thread may read: rank, name, error and latest calls |
//! | `sites` | Where the program has made the latest calls |
//! | `sequence` | Numbers a team's calls, and names their posts |
//! | `tagged_posts` | Counts the posts under each tag |
//! | `table` | The engine's teams, which it creates and counts the users of |
//! | `generations` | Tells teams with the same members apart |
//! | `registry` | The teams by key, for the control plane's thread |

mod generations;
mod layout;
mod registry;
mod sequence;
mod sites;
mod state;
mod table;
mod tagged_posts;

pub(crate) use layout::Layout;
pub(crate) use registry::Registry;
pub(crate) use sequence::{CallIdentity, Sequence};
pub(crate) use state::TeamState;
pub(crate) use table::TeamTable;
pub use table::{TeamId, TeamOptions};
