//! The horizontal axis, on which sizes lie as their base-2 logarithms.

use std::ops::Range;

use crate::perf::table::Row;
use crate::words::short_size;

/// How far the axis reaches beyond the first and the last size, so that their marks are not cut off.
const OVERHANG: f64 = 0.5;

pub(super) fn position(row: &Row) -> f64 {
    (row.call.bytes() as f64).log2()
}

/// The rows rise in size, and there is at least one.
pub(super) fn axis(rows: &[&Row]) -> Range<f64> {
    position(rows[0]).floor() - OVERHANG..position(rows[rows.len() - 1]).ceil() + OVERHANG
}

/// Only powers of two have one.
pub(super) fn label(position: &f64) -> String {
    if position.fract() == 0.0 { short_size(1 << *position as u32) } else { String::new() }
}
