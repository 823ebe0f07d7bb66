//! Time and bus bandwidth against size, with a line for each backend.

use anyhow::Result;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{Area, FONT, LABEL_WIDTH, MARGIN, TEXT_SIZE, colour, sizes};
use crate::perf::table::{self, Row};

/// How opaque the band from each percentile to the next is.
pub(super) const BAND_OPACITIES: [f64; 2] = [0.35, 0.12];
/// The clock's step in microseconds. A logarithmic axis has no zero.
const SHORTEST_TIME: f64 = 0.001;

type Chart<'a, 'b, Y> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, Y>>;

/// The means as lines, and the percentiles as bands.
pub(super) fn time(area: &Area, rows: &[&Row]) -> Result<()> {
    let timings = rows.iter().flat_map(|row| &row.timings);
    let times: Vec<_> = timings.flat_map(|timing| timing.percentiles.into_iter().chain([timing.avg])).collect();
    let shortest = times.iter().copied().fold(f64::MAX, f64::min).max(SHORTEST_TIME);
    let longest = times.iter().copied().fold(SHORTEST_TIME, f64::max);
    let mut chart = chart(area, "Time, µs (lower is better)", rows, (shortest / 2.0..longest * 2.0).log_scale())?;
    for backend in 0..rows[0].timings.len() {
        for (lower, opacity) in BAND_OPACITIES.into_iter().enumerate() {
            chart.draw_series([Polygon::new(band(rows, backend, lower), colour(backend).mix(opacity))])?;
        }
    }
    draw_lines(&mut chart, rows, |_, micros| micros)
}

pub(super) fn bandwidth(area: &Area, rows: &[&Row]) -> Result<()> {
    let value = |row: &Row, micros| table::bandwidth(&row.call, micros);
    let values = rows.iter().flat_map(|row| row.timings.iter().map(|timing| value(row, timing.avg)));
    let highest = values.fold(1e-6, f64::max);
    let mut chart = chart(area, "Bus bandwidth, GB/s (higher is better)", rows, 0.0..highest * 1.1)?;
    draw_lines(&mut chart, rows, value)
}

/// The outline of the band from the percentile with the index `lower` to the next.
fn band(rows: &[&Row], backend: usize, lower: usize) -> Vec<(f64, f64)> {
    // Each size has a little width, so that a single one shows too.
    const HALF_WIDTH: f64 = 0.03;
    let edge = |percentile: usize| {
        rows.iter().flat_map(move |row| {
            let micros = row.timings[backend].percentiles[percentile];
            [-HALF_WIDTH, HALF_WIDTH].map(|offset| (sizes::position(row) + offset, micros))
        })
    };
    edge(lower).chain(edge(lower + 1).rev()).collect()
}

fn chart<'a, 'b, Y>(
    area: &'a Area<'b>,
    title: &str,
    rows: &[&Row],
    values: Y,
) -> Result<Chart<'a, 'b, Y::CoordDescType>>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 17))
        .margin_left(MARGIN)
        .margin_right(MARGIN)
        .x_label_area_size(30)
        .y_label_area_size(LABEL_WIDTH)
        .build_cartesian_2d(sizes::axis(rows), values)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, TEXT_SIZE))
        .x_labels(8)
        .x_label_formatter(&sizes::label)
        .draw()?;
    Ok(chart)
}

/// `value` gets a row and a backend's mean time.
fn draw_lines<Y>(chart: &mut Chart<Y>, rows: &[&Row], value: impl Fn(&Row, f64) -> f64) -> Result<()>
where
    Y: Ranged<ValueType = f64>,
{
    for backend in 0..rows[0].timings.len() {
        let points = rows.iter().map(|row| (sizes::position(row), value(row, row.timings[backend].avg)));
        chart.draw_series(LineSeries::new(points, colour(backend).filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
