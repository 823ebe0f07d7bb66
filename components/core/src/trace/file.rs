//! One rank's trace file. A thread of its own writes it, so that calls do no I/O and a stuck rank's file is complete.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use allhands_tl::os::spawn_without_signals;
use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::log::report;

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// Recording stops here, before a long job fills the disk.
const MOST_BYTES: usize = 256 << 20;

pub(super) struct TraceFile {
    shared: Arc<Shared>,
    bytes: usize,
    /// Dropping the sender stops the thread.
    writer: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    pending: Mutex<Vec<u8>>,
    /// Gone after a failed write.
    file: Mutex<Option<File>>,
}

impl TraceFile {
    pub fn create(directory: &Path, name: &str) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let file = Mutex::new(Some(File::create_new(directory.join(name))?));
        let shared = Arc::new(Shared { pending: Mutex::default(), file });
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let for_thread = shared.clone();
        let thread = spawn_without_signals("allhands-trace", move || {
            while stopped.recv_timeout(FLUSH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for_thread.flush();
            }
        })?;
        Ok(Self { shared, bytes: 0, writer: Some((stop, thread)) })
    }

    pub fn line(&mut self, text: fmt::Arguments) {
        if self.bytes >= MOST_BYTES {
            return;
        }
        let mut pending = self.shared.pending.lock().unwrap_or_else(PoisonError::into_inner);
        let before = pending.len();
        let _ = writeln!(pending, "{text}");
        self.bytes += pending.len() - before;
        if self.bytes >= MOST_BYTES {
            report(format_args!("warning: the trace has reached {} MiB, and ends here", MOST_BYTES >> 20));
        }
    }

    pub fn flush(&self) {
        self.shared.flush();
    }
}

impl Shared {
    fn flush(&self) {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let lines = std::mem::take(&mut *self.pending.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&lines)) {
            report(format_args!("warning: the trace cannot be written, and ends here: {error}"));
            *file = None;
        }
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.writer.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.flush();
    }
}
