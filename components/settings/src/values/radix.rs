//! The `*_KN_RADIX` settings.

use super::numbers::whole;
use super::{is_any, items, rule};
use crate::{Invalid, Memory};

const LARGEST: u32 = 1 << 16;

/// One collective's radix.
///
/// UCC also takes a radix for each size, as in `0-8k:host:8,2`. Those ranges are checked, and only the plain value counts.
pub(crate) fn one(text: &str) -> Result<Option<u32>, Invalid> {
    let mut plain = None;
    for item in items(text, ',') {
        match item.split(':').collect::<Vec<_>>()[..] {
            [value] if plain.is_none() => plain = Some(radix(value)?),
            [sizes, value] => {
                rule::size_range(sizes)?;
                radix(value)?;
            }
            [sizes, memory, value] => {
                rule::size_range(sizes)?;
                memory.parse::<Memory>()?;
                radix(value)?;
            }
            _ => return Err(Invalid::new(text, "one radix, or auto")),
        }
    }
    Ok(plain.flatten())
}

/// The items that [`one`] only checks.
pub(crate) fn ranges(text: &str) -> Vec<&str> {
    items(text, ',').filter(|item| item.contains(':')).collect()
}

pub(crate) fn override_all(radices: &mut [Option<u32>], text: &str) -> Result<(), Invalid> {
    if text != "0"
        && let Some(radix) = radix(text)?
    {
        radices.fill(Some(radix));
    }
    Ok(())
}

fn radix(text: &str) -> Result<Option<u32>, Invalid> {
    if is_any(text, &["auto"]) {
        return Ok(None);
    }
    whole(text, 2..=LARGEST).map(Some).map_err(|_| Invalid::new(text, format!("a radix from 2 to {LARGEST}, or auto")))
}
