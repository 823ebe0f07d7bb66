//! The Rust API on real processes.

mod arguments;
mod arithmetic;
mod background;
mod collectives;
#[path = "../harness/collector.rs"]
mod collector;
mod concurrency;
mod conveniences;
mod counts;
mod deaths;
mod diagnosis;
mod examples;
mod flow_control;
#[path = "../harness/mod.rs"]
mod harness;
mod hydra;
mod interrupts;
mod launcher;
mod lifetimes;
mod message_failures;
mod messages;
mod neighbors;
mod pipelines;
#[path = "../harness/reference.rs"]
mod reference;
mod requests;
mod short_plans;
mod single_copy;
mod sizes;
mod spans;
mod stalls;
mod start_up;
mod strangers;
mod surroundings;
mod ucx;

use std::time::Duration;

use allhands::{Config, Context, Identity, Rendezvous, Result};

/// Another context of this job, with these settings on top of the environment's.
fn context_with(settings: &[(&str, &str)]) -> Result<Context> {
    let mut config = Config::from_env(None, None)?;
    settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
    Context::new(&mut Rendezvous::meet(&Identity::from_env()?, &config.settings())?, config)
}

/// Now and then, falls behind the other ranks.
fn dawdle(random: &mut fastrand::Rng, one_in: u32) {
    if random.u32(..one_in) == 0 {
        std::thread::sleep(Duration::from_micros(random.u64(..500)));
    }
}

/// Runs `task` on each item, some at a time. It suits jobs that mostly wait.
fn side_by_side<T: Sync>(items: &[T], width: usize, task: impl Fn(&T) + Sync) {
    std::thread::scope(|threads| {
        for lane in 0..width {
            let task = &task;
            threads.spawn(move || items.iter().skip(lane).step_by(width).for_each(task));
        }
    });
}
