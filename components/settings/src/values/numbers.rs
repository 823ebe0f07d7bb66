//! Sizes, counts and durations.

use std::{fmt, ops::RangeInclusive, str::FromStr, time::Duration};

use super::is_any;
use crate::Invalid;

/// Each is 1024 times the one before.
const UNITS: [&str; 5] = ["", "k", "m", "g", "t"];

/// Parses a number of bytes such as `512`, `4k`, `1M` or `2gb`. Units are powers of 1024, and `inf` is `usize::MAX`.
pub fn parse_size(text: &str) -> Result<usize, Invalid> {
    if is_any(text, &["inf"]) {
        return Ok(usize::MAX);
    }
    let lower = text.trim().to_ascii_lowercase();
    let (digits, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let spells = |known: &&str| match unit.trim_start().strip_prefix(known) {
        Some("" | "b") => true,
        Some("ib") => !known.is_empty(),
        _ => false,
    };
    let power = UNITS.iter().position(spells);
    power
        .and_then(|power| digits.parse::<usize>().ok()?.checked_mul(1024usize.checked_pow(power as u32)?))
        .ok_or_else(|| Invalid::new(text, "a whole size below 2^64 bytes such as 512, 4k, 1m or 2g, or inf"))
}

/// The shortest text that [`parse_size`] reads as `bytes`.
pub(crate) fn show_size(bytes: usize) -> String {
    match bytes {
        0 => "0".to_owned(),
        usize::MAX => "inf".to_owned(),
        _ => {
            let power = (bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
            format!("{}{}", bytes >> (10 * power), UNITS[power])
        }
    }
}

pub(crate) fn whole<T: FromStr + PartialOrd + fmt::Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, Invalid> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| Invalid::new(text, format!("a whole number from {} to {}", range.start(), range.end())))
}

/// `8`, `2-4` or `16-inf`, with both ends included.
pub(crate) fn count_range(text: &str) -> Result<RangeInclusive<usize>, Invalid> {
    let count = |end: &str| if is_any(end, &["inf"]) { Some(usize::MAX) } else { end.trim().parse().ok() };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = count(first).zip(count(last)).map(|(first, last)| first..=last).filter(|range| !range.is_empty());
    range.ok_or_else(|| Invalid::new(text, "a count or a rising range of counts, such as 8, 2-4 or 16-inf"))
}

/// Some thirty years: short enough that adding it to a clock reading cannot overflow.
const MOST_SECONDS: f64 = 1e9;

pub(crate) fn seconds(text: &str, least: f64) -> Result<Duration, Invalid> {
    let number = text.strip_suffix('s').unwrap_or(text).trim().parse().ok();
    let duration = number.filter(|number| (least..=MOST_SECONDS).contains(number)).map(Duration::from_secs_f64);
    duration.ok_or_else(|| Invalid::new(text, format!("seconds from {least} to {MOST_SECONDS:e}, such as 30 or 1.5")))
}

/// Seconds, or `None` for never.
pub(crate) fn deadline(text: &str) -> Result<Option<Duration>, Invalid> {
    if is_any(text, &["none", "never", "inf"]) {
        return Ok(None);
    }
    seconds(text, 0.0).map(|duration| Some(duration).filter(|duration| !duration.is_zero()))
}
