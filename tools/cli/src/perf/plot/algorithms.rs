//! A bar for each algorithm that Allhands ran, below the sizes at which it did.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, FONT, LABEL_WIDTH, LINE_HEIGHT, MARGIN, TEXT_SIZE, colour, sizes};
use crate::perf::table::Row;

/// Neighbouring sizes that have the same algorithm.
struct Bar {
    label: String,
    span: Range<f64>,
}

pub(super) fn height(rows: &[&Row]) -> u32 {
    LINE_HEIGHT * bars(rows).len() as u32
}

/// Each bar has a line of its own, since a label can be much longer than its bar.
pub(super) fn draw(area: &Area, rows: &[&Row]) -> Result<()> {
    let bars = bars(rows);
    if bars.is_empty() {
        return Ok(());
    }
    area.draw(&Text::new("Ours ran", (MARGIN as i32, 6), (FONT, TEXT_SIZE)))?;
    let area = area.margin(0, 0, MARGIN + LABEL_WIDTH, MARGIN);
    let width = area.dim_in_pixel().0 as i32;
    let axis = sizes::axis(rows);
    let pixel = |position: f64| ((position - axis.start) / (axis.end - axis.start) * f64::from(width)) as i32;
    for (line, Bar { label, span }) in area.split_evenly((bars.len(), 1)).iter().zip(bars) {
        let left = pixel(span.start);
        let right = pixel(span.end);
        line.draw(&Rectangle::new([(left, 1), (right, LINE_HEIGHT as i32 - 1)], colour(0).mix(0.2).filled()))?;
        let (x, anchor) = if left < width / 2 { (left + 4, HPos::Left) } else { (right - 4, HPos::Right) };
        let style = TextStyle::from((FONT, TEXT_SIZE)).pos(Pos::new(anchor, VPos::Center));
        line.draw(&Text::new(label, (x, LINE_HEIGHT as i32 / 2), style))?;
    }
    Ok(())
}

/// Two bars meet half way between their sizes.
fn bars(rows: &[&Row]) -> Vec<Bar> {
    let axis = sizes::axis(rows);
    let mut bars = Vec::<Bar>::new();
    for (index, row) in rows.iter().enumerate() {
        let Some(algorithm) = row.algorithm else { continue };
        let label = algorithm.name() + if algorithm.is_pipelined() { ", pipelined" } else { "" };
        let end = rows.get(index + 1).map_or(axis.end, |next| sizes::position(row).midpoint(sizes::position(next)));
        match bars.last_mut() {
            Some(last) if last.label == label => last.span.end = end,
            last => {
                let start = last.map_or(axis.start, |last| last.span.end);
                bars.push(Bar { label, span: start..end });
            }
        }
    }
    bars
}
