//! The places in a program that make calls, for reports and traces.

use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use allhands_settings::printable;

/// A site's number fits in this many bits.
pub(crate) const SITE_BITS: u32 = 24;
/// A label is cut off after this many characters.
const MAX_LABEL_CHARS: usize = 256;

type Label = LazyLock<Arc<str>, Box<dyn FnOnce() -> Arc<str> + Send>>;

static LABELS: Mutex<Vec<Arc<Label>>> = Mutex::new(Vec::new());

/// A place in the program. It lasts as long as the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite(NonZeroU32);

impl CallSite {
    /// `describe` runs on any thread, once a report or a trace needs the site. `None` if there are too many.
    pub fn new(describe: impl FnOnce() -> String + Send + 'static) -> Option<Self> {
        let mut labels = LABELS.lock().unwrap_or_else(PoisonError::into_inner);
        let site = Self::from_number(labels.len() as u32 + 1).filter(|site| site.number() >> SITE_BITS == 0)?;
        let label = || printable(&describe().chars().take(MAX_LABEL_CHARS).collect::<String>()).into();
        labels.push(Arc::new(LazyLock::new(Box::new(label))));
        Some(site)
    }

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    #[inline]
    pub(crate) fn number(self) -> u32 {
        self.0.get()
    }

    /// Such as `MPI_Bcast in main (app.c:12)`.
    pub fn label(self) -> Arc<str> {
        let label = LABELS.lock().unwrap_or_else(PoisonError::into_inner)[self.number() as usize - 1].clone();
        Arc::clone(&label)
    }
}
