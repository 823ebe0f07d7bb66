//! Draws time and bus bandwidth against size, as SVG. Every label is a number or one of our own names.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::Call;
use super::table::{Row, Table, bandwidth};
use crate::words::{counted, short_size};

const PANEL_WIDTH: u32 = 500;
const PANEL_HEIGHT: u32 = 420;
const LEGEND_COLUMNS: usize = 4;
const LEGEND_ROW_HEIGHT: u32 = 22;
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

struct Series {
    label: String,
    /// Each call, with its mean time.
    points: Vec<(Call, f64)>,
}

/// `None` if no row has a size.
pub(super) fn draw(table: &Table, rows: &[Row]) -> Result<Option<String>> {
    let series = series(table, rows);
    let Some(first) = series.first() else { return Ok(None) };
    let Call { ranks, elements, .. } = first.points[0].0;
    let memory = table.options.memory.name();
    let title = format!("{} on {}, {elements}, {memory} memory", counted(ranks, "rank"), counted(table.nodes, "node"));
    let legend_rows = series.len().div_ceil(LEGEND_COLUMNS);
    let height = PANEL_HEIGHT + LEGEND_ROW_HEIGHT * (legend_rows as u32 + 1);

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (2 * PANEL_WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (panels, legend) = page.split_vertically(PANEL_HEIGHT);
        let (left, right) = panels.titled(&title, (FONT, 22))?.split_horizontally(PANEL_WIDTH);

        let time = |_: &Call, micros| micros;
        let times = span(&series, time);
        panel(
            &left,
            "Mean time, µs (lower is better)",
            &series,
            time,
            (times.start / 2.0..times.end * 2.0).log_scale(),
        )?;
        let highest = span(&series, bandwidth).end.max(1e-6);
        panel(&right, "Bus bandwidth, GB/s (higher is better)", &series, bandwidth, 0.0..highest * 1.1)?;

        for (index, cell) in legend.split_evenly((legend_rows, LEGEND_COLUMNS)).iter().take(series.len()).enumerate() {
            cell.draw(&PathElement::new([(60, 10), (90, 10)], style(index)))?;
            cell.draw(&Text::new(series[index].label.as_str(), (100, 5), (FONT, 15)))?;
        }
        page.present()?;
    }
    Ok(Some(svg))
}

fn series(table: &Table, rows: &[Row]) -> Vec<Series> {
    let sized: Vec<_> = rows.iter().filter(|row| row.call.count > 0).collect();
    let mut series = Vec::new();
    for rows in sized.chunk_by(|left, right| left.call.collective == right.call.collective) {
        for (library, name) in table.names.iter().enumerate() {
            let collective = rows[0].call.collective;
            let label = if table.names.len() > 1 { format!("{collective}, {name}") } else { collective.to_string() };
            let points = rows.iter().map(|row| (row.call, row.timings[library].avg)).collect();
            series.push(Series { label, points });
        }
    }
    series
}

/// The sizes lie along the bottom as their base-2 logarithms.
fn panel<Y>(area: &Area, title: &str, series: &[Series], value: fn(&Call, f64) -> f64, values: Y) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let power = |call: &Call, _| (call.bytes() as f64).log2();
    let powers = span(series, power);
    let first = powers.start.floor();
    let last = powers.end.ceil().max(first + 1.0);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 17))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(first..last, values)?;
    let size = |power: &f64| if power.fract() == 0.0 { short_size(1 << *power as u32) } else { String::new() };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 15))
        .x_desc("Size")
        .x_labels(7)
        .x_label_formatter(&size)
        .draw()?;
    for (index, series) in series.iter().enumerate() {
        let points = series.points.iter().map(|(call, micros)| (power(call, *micros), value(call, *micros)));
        chart.draw_series(LineSeries::new(points, style(index)).point_size(3))?;
    }
    Ok(())
}

/// From the lowest value of any point to the highest.
fn span(series: &[Series], value: impl Fn(&Call, f64) -> f64) -> Range<f64> {
    let values = series.iter().flat_map(|series| &series.points).map(|(call, micros)| value(call, *micros));
    values.fold(f64::MAX..f64::MIN, |span, value| span.start.min(value)..span.end.max(value))
}

/// Colours that colour-blind readers can tell apart come first.
fn style(index: usize) -> ShapeStyle {
    const FIRST: [RGBColor; 4] =
        [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
    let colour = FIRST.get(index).map_or_else(|| Palette99::pick(index).to_rgba(), Color::to_rgba);
    colour.filled().stroke_width(2)
}
