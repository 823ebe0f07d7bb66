//! Runs the real control plane for up to 4,096 ranks in virtual time.
//!
//! A [`job::Job`] has a [`reactor::Reactor`] and an [`application::Application`] for each rank, on one
//! [`network::Network`]. A seed decides a whole run, and a failed test prints its set-up. `SIMULATION_SEEDS=1000` runs
//! the small jobs with that many seeds, and `--nocapture` shows what the large ones cost.

mod algorithms;
mod application;
mod cost;
mod job;
mod network;
mod queue;
mod reactor;
mod registry;
mod scenarios;
