//! Says which colour is which backend, and what the line and the bands mean.

use anyhow::Result;
use plotters::prelude::*;

use super::panels::BAND_OPACITIES;
use super::{Area, FONT, LINE_HEIGHT, MARGIN, PANEL_WIDTH, TEXT_SIZE, colour};
use crate::perf::Timing;
use crate::perf::table::Table;

const SAMPLE_WIDTH: i32 = 30;

pub(super) fn height(table: &Table) -> u32 {
    LINE_HEIGHT * table.backends.len().max(BAND_OPACITIES.len()) as u32
}

pub(super) fn draw(area: &Area, table: &Table) -> Result<()> {
    let (left, right) = area.margin(0, 0, MARGIN, 0).split_horizontally(PANEL_WIDTH);
    for (index, backend) in table.backends.iter().enumerate() {
        let version = backend.version().map(|version| format!(" ({version})")).unwrap_or_default();
        draw_entry(&left, index, 1, colour(index).filled(), format!("{}{version}, mean", backend.name()))?;
    }
    for (index, opacity) in BAND_OPACITIES.into_iter().enumerate() {
        let lower = Timing::PERCENTILES[index];
        let upper = Timing::PERCENTILES[index + 1];
        let text = format!("p{lower} to p{upper} of the slowest rank's time");
        draw_entry(&right, index, 7, BLACK.mix(opacity).filled(), text)?;
    }
    Ok(())
}

fn draw_entry(area: &Area, line: usize, half_height: i32, style: ShapeStyle, text: String) -> Result<()> {
    let middle = (line as u32 * LINE_HEIGHT + LINE_HEIGHT / 2) as i32;
    area.draw(&Rectangle::new([(0, middle - half_height), (SAMPLE_WIDTH, middle + half_height)], style))?;
    Ok(area.draw(&Text::new(text, (SAMPLE_WIDTH + 10, middle - 5), (FONT, TEXT_SIZE)))?)
}
