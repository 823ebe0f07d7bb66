//! A thread that polls the worker while the application does not.
//!
//! UCX moves only when polled. Even a send that it calls complete may still sit in its own buffer, and a peer may need
//! an answer to connect or to close. Without this thread, a rank that has finished its call could hold up the others.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use super::port::Port;
use crate::os;

/// The pause after finding work. It doubles each time that there is none.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Ends the thread when dropped.
pub(super) struct Minder {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Minder {
    pub fn start(port: Arc<Mutex<Port>>) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mind = move || {
            let (mut pause, mut polls_seen) = (LONGEST_PAUSE, 0);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = LONGEST_PAUSE.min(2 * pause);
                if let Ok(mut port) = port.try_lock() {
                    if port.polls == polls_seen && port.poll() {
                        pause = SHORTEST_PAUSE;
                    }
                    polls_seen = port.polls;
                }
            }
        };
        Ok(Self { stop, thread: Some(os::spawn_without_signals("allhands-ucx", mind)?) })
    }
}

impl Drop for Minder {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        drop(self.thread.take().map(JoinHandle::join));
    }
}
