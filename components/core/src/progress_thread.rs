//! The thread that moves calls along while their callers compute or sleep. It does what the hand-over tells it.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use allhands_tl::os;

use crate::engine::{Engine, Parts};
use crate::progress::{Callers, Step};
use crate::request::Driver;
use crate::waiting::drive_until;

/// It ends when its engine has closed. Dropping it waits for that.
pub(crate) struct ProgressThread(Option<JoinHandle<()>>);

impl ProgressThread {
    /// The engine's lock must be threaded.
    pub fn start(engine: &Arc<Engine>, driver: Driver) -> io::Result<Self> {
        let own_engine = engine.clone();
        let thread = os::spawn_without_signals("allhands-prog", move || run(&own_engine, driver))?;
        engine.progress_thread.get_or_init(|| thread.thread().clone());
        Ok(Self(Some(thread)))
    }

    pub fn schedule_as_batch(&self) {
        self.0.iter().for_each(os::schedule_as_batch);
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        // A callback may drop the context on this very thread.
        if let Some(thread) = self.0.take().filter(|thread| thread.thread().id() != thread::current().id()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn run(engine: &Engine, driver: Driver) {
    let next_step = |Parts { handover, queue, sleepers, .. }: &mut Parts| {
        let has_running_call = !queue.is_empty();
        handover.next(Callers { has_running_call, is_waiting: !sleepers.is_empty(), polls: engine.caller_polls() })
    };
    while let Ok(step) = engine.with(next_step) {
        match step {
            Step::Park => thread::park(),
            Step::Pause(pause) => thread::park_timeout(pause),
            Step::Drive(polls) => drive_until(engine, driver, || !engine.is_busy() || engine.caller_polls() != polls),
        }
    }
}
