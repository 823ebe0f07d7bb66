//! Where messages go. Problems go to stderr. Traces are `tracing` events, which we print ourselves if UCC's settings
//! ask for them, without installing anything global.

use std::fmt::{self, Write as _};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use allhands_settings::{Config, Level, Settings, printable};
use allhands_tl::os;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

/// The target of coll-trace events, and of each collective's span.
pub(crate) const COLL: &str = "allhands::coll";

/// Prints `allhands: TEXT` on stderr, in one write so that ranks do not interleave.
pub fn report(text: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("allhands: {text}\n").as_bytes());
}

/// Prints the remarks on a configuration that its log level lets through, each once.
pub fn report_notes(config: &mut Config) {
    let threshold = config.settings().log_level;
    for note in config.take_notes().into_iter().filter(|note| note.level <= threshold) {
        report(format_args!("{}: {}", if note.level <= Level::Warn { "warning" } else { "note" }, note.text));
    }
}

pub(crate) struct Log {
    printer: Option<Dispatch>,
    level: Level,
    coll_trace: Level,
}

impl Log {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let Settings { log_level: level, coll_trace, .. } = *settings;
        let printer = match level.max(coll_trace) >= Level::Info {
            true => Some(Dispatch::new(Printer { level, coll_trace, host: host(), out: Mutex::new(open(settings)?) })),
            false => None,
        };
        Ok(Self { printer, level, coll_trace })
    }

    pub fn warn(&self, text: impl fmt::Display) {
        if self.level >= Level::Warn {
            report(format_args!("warning: {text}"));
        }
    }

    /// Whether coll-trace events of this level have a reader.
    #[inline]
    pub fn traces(&self, level: Level) -> bool {
        LevelFilter::current() != LevelFilter::OFF && self.has_reader(level)
    }

    #[cold]
    fn has_reader(&self, level: Level) -> bool {
        match (&self.printer, level) {
            (Some(_), _) => self.coll_trace >= level,
            (None, Level::Info) => tracing::enabled!(target: COLL, tracing::Level::INFO),
            (None, Level::Debug) => tracing::enabled!(target: COLL, tracing::Level::DEBUG),
            (None, _) => tracing::enabled!(target: COLL, tracing::Level::TRACE),
        }
    }

    /// Runs `emit` with its events going to our printer if there is one, and otherwise to the application's subscriber.
    #[cold]
    pub fn with(&self, emit: impl FnOnce()) {
        match &self.printer {
            Some(printer) => tracing::dispatcher::with_default(printer, emit),
            None => emit(),
        }
    }
}

pub(crate) fn host() -> String {
    printable(&os::host_name())
}

fn open(settings: &Settings) -> io::Result<Box<dyn Write + Send>> {
    Ok(match settings.log_file.as_deref() {
        None | Some("stdout") => Box::new(io::stdout()),
        Some("stderr") => Box::new(io::stderr()),
        Some(pattern) => {
            let path = pattern.replace("%h", &host()).replace("%p", &std::process::id().to_string());
            let named = |error: io::Error| io::Error::other(format!("UCC_LOG_FILE: {}: {error}", printable(&path)));
            Box::new(OpenOptions::new().create(true).append(true).open(&path).map_err(named)?)
        }
    })
}

/// Prints events in the form of UCC's log lines.
struct Printer {
    level: Level,
    coll_trace: Level,
    host: String,
    out: Mutex<Box<dyn Write + Send>>,
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let level = match *metadata.level() {
            tracing::Level::TRACE => Level::Trace,
            tracing::Level::DEBUG => Level::Debug,
            _ => Level::Info,
        };
        metadata.is_event() && level <= if metadata.target() == COLL { self.coll_trace } else { self.level }
    }

    fn event(&self, event: &Event) {
        let metadata = event.metadata();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let file = metadata.file().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let mut line = format!("[{}.{:06}] [{}:{}:", now.as_secs(), now.subsec_micros(), self.host, std::process::id());
        let component = if metadata.target() == COLL { "UCC_COLL" } else { "UCC" };
        let _ = write!(
            line,
            "{}] {file}:{} {component} {:<5} ",
            os::thread_id(),
            metadata.line().unwrap_or(0),
            metadata.level()
        );
        // The message says all that the other fields do.
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                let _ = write!(line, "{value:?}");
            }
        });
        line.push('\n');
        let _ = self.out.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes());
    }

    // Spans are never enabled.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
