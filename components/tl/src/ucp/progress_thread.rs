//! A thread that polls the worker while the application does not.
//!
//! UCX moves only when polled. Even a send that it calls complete may still sit in its own buffer, and a peer may need
//! an answer to connect, to cancel or to close. Without this thread, a rank that has finished its call could hold up the others.
//! The thread lives as long as the transport. It never waits for the lock, and polls only if nobody else has since it
//! last woke.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::state::State;
use crate::os;

/// The pause after finding work. It doubles each time that there is none.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Ends the thread when dropped.
pub(super) struct ProgressThread {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn start(state: Arc<Mutex<State>>) -> io::Result<Self> {
        let (stop, stopped) = crossbeam_channel::bounded(1);
        let run = move || {
            let mut pause = LONGEST_PAUSE;
            let mut polls_seen = 0;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = LONGEST_PAUSE.min(2 * pause);
                if let Ok(mut state) = state.try_lock() {
                    if state.polls == polls_seen && state.poll() {
                        pause = SHORTEST_PAUSE;
                    }
                    polls_seen = state.polls;
                }
            }
        };
        Ok(Self { stop, thread: Some(os::spawn_without_signals("allhands-ucx", run)?) })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
