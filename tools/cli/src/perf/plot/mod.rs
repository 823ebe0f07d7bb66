//! Draws the results as SVG. Each collective has a section with its time, its bus bandwidth and our algorithms.

mod algorithms;
mod legend;
mod panels;
mod sizes;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::table::{Row, Table};
use crate::words::counted;

const PANEL_WIDTH: u32 = 560;
const PANEL_HEIGHT: u32 = 360;
const TITLE_HEIGHT: u32 = 44;
const SECTION_TITLE_HEIGHT: u32 = 40;
/// That of a line of the legend or of the algorithms.
const LINE_HEIGHT: u32 = 22;
/// Around a panel.
const MARGIN: u32 = 20;
/// Left of a panel's axis.
const LABEL_WIDTH: u32 = 60;
const FONT: &str = "sans-serif";
const TEXT_SIZE: u32 = 15;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// `None` if no row has a size.
pub(super) fn draw(table: &Table, rows: &[Row]) -> Result<Option<String>> {
    let sized: Vec<_> = rows.iter().filter(|row| row.call.count > 0).collect();
    let Some(Row { call, .. }) = sized.first() else { return Ok(None) };
    let sections: Vec<_> = sized.chunk_by(|left, right| left.call.collective == right.call.collective).collect();
    let ranks = counted(call.ranks, "rank");
    let nodes = counted(table.nodes, "node");
    let title = format!("{ranks} on {nodes}, {}, {} memory", call.elements, table.options.memory.name());
    let height = TITLE_HEIGHT + legend::height(table) + sections.iter().map(|rows| section_height(rows)).sum::<u32>();

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (2 * PANEL_WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (top, below) = page.split_vertically(TITLE_HEIGHT);
        top.draw(&Text::new(title, (MARGIN as i32, 14), (FONT, 24)))?;
        let (top, mut below) = below.split_vertically(legend::height(table));
        legend::draw(&top, table)?;
        for rows in sections {
            let (section, rest) = below.split_vertically(section_height(rows));
            draw_section(&section, rows)?;
            below = rest;
        }
        page.present()?;
    }
    Ok(Some(svg))
}

fn section_height(rows: &[&Row]) -> u32 {
    SECTION_TITLE_HEIGHT + PANEL_HEIGHT + algorithms::height(rows)
}

/// The rows are those of one collective.
fn draw_section(area: &Area, rows: &[&Row]) -> Result<()> {
    let (top, below) = area.split_vertically(SECTION_TITLE_HEIGHT);
    top.draw(&Text::new(rows[0].call.collective.name(), (MARGIN as i32, 20), (FONT, 22)))?;
    let (middle, bottom) = below.split_vertically(PANEL_HEIGHT);
    let (left, right) = middle.split_horizontally(PANEL_WIDTH);
    panels::time(&left, rows)?;
    panels::bandwidth(&right, rows)?;
    algorithms::draw(&bottom.split_horizontally(PANEL_WIDTH).0, rows)
}

/// The colour of a backend. Colour-blind readers can tell these apart.
fn colour(backend: usize) -> RGBColor {
    const COLOURS: [RGBColor; 4] =
        [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
    COLOURS[backend % COLOURS.len()]
}
