//! Turns a hang or a disagreement into an error that names the rank.
//!
//! Each team keeps a short [`history`] of its calls, which the mesh's thread gives to any member that asks. The
//! [`vigil`] looks at calls that have stopped moving, and starts an [`inquiry`] among the members. Its verdict goes to
//! the [`board`] of every member, so that all report the same cause.

mod board;
mod history;
mod inquiry;
mod vigil;
mod wording;

pub(crate) use board::{Board, attendance_question};
pub(crate) use history::{Description, History, Record};
pub(crate) use inquiry::Case;
pub(crate) use vigil::{Patient, Rounds, Vigil};
