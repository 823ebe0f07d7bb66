//! The `*_PIPELINE` settings.

use std::{fmt, str::FromStr};

use allhands_schedule::Order;

use super::numbers::{parse_size, show_size, whole};
use super::{choose, is_any, items};
use crate::Invalid;

const MOST_FRAGMENTS: usize = 1 << 16;
const LARGEST_DEPTH: usize = 64;

/// Whether and how an algorithm cuts a message into fragments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Pipelining {
    /// The library decides.
    #[default]
    Auto,
    /// Never.
    Off,
    /// As the user says.
    Fixed {
        /// Only messages past this many bytes are cut; `usize::MAX`, so none, if not given.
        threshold: usize,
        /// The largest fragment, at least 1; `usize::MAX` if not given.
        fragment_bytes: usize,
        /// The fewest fragments, at least 1.
        min_fragments: usize,
        /// How many fragments are in flight, at least 1.
        depth: usize,
        /// What each fragment waits for.
        order: Order,
    },
}

impl FromStr for Pipelining {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_any(text, &["auto"]) {
            return Ok(Self::Auto);
        }
        if is_any(text, &["n", "no", "off"]) {
            return Ok(Self::Off);
        }
        let mut threshold = usize::MAX;
        let mut fragment_bytes = usize::MAX;
        let mut min_fragments = 2;
        let mut depth = 2;
        let mut order = Order::Sequential;
        for field in items(text, ':') {
            let (key, value) = field.split_once('=').unwrap_or(("", field));
            match key.trim().to_ascii_lowercase().as_str() {
                "thresh" => threshold = parse_size(value)?,
                "fragsize" => fragment_bytes = fragment_size(value)?,
                "nfrags" => min_fragments = whole(value, 1..=MOST_FRAGMENTS)?,
                "pdepth" => depth = whole(value, 1..=LARGEST_DEPTH)?,
                "" | "order" => order = choose(value, Order::ALL, Order::name).map_err(|_| unknown(field))?,
                _ => return Err(unknown(field)),
            }
        }
        Ok(Self::Fixed { threshold, fragment_bytes, min_fragments, depth, order })
    }
}

fn fragment_size(text: &str) -> Result<usize, Invalid> {
    Some(parse_size(text)?).filter(|&bytes| bytes > 0).ok_or_else(|| Invalid::new(text, "a fragsize of at least 1"))
}

fn unknown(field: &str) -> Invalid {
    let fields = "thresh=SIZE, fragsize=SIZE, nfrags=N, pdepth=N and one of parallel, ordered, sequential";
    Invalid::new(field, format!("auto, n, or these joined by ':': {fields}"))
}

impl fmt::Display for Pipelining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("n"),
            Self::Fixed { threshold, fragment_bytes, min_fragments, depth, order } => {
                let threshold = show_size(threshold);
                let fragment = show_size(fragment_bytes);
                write!(
                    f,
                    "thresh={threshold}:fragsize={fragment}:nfrags={min_fragments}:pdepth={depth}:{}",
                    order.name()
                )
            }
        }
    }
}
