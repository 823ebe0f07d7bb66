//! Draws time and bus bandwidth against size, as SVG. Every label is a number or one of our own names.

use super::table::{Table, bandwidth};
use super::{Call, Row};
use crate::words::{counted, short_size};

const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"];
const DASHES: [&str; 4] = ["none", "7 4", "2 3", "9 3 2 3"];
/// A panel's plotting area, and the space around it.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 300.0;
const MARGIN: f64 = 80.0;
const LEGEND_COLUMNS: usize = 4;

struct Series {
    label: String,
    /// Each call, with its mean time.
    points: Vec<(Call, f64)>,
}

/// A scale, in the units in which it is linear.
struct Axis {
    range: (f64, f64),
    ticks: Vec<(f64, String)>,
}

/// `None` if no row has a size.
pub(super) fn draw(table: &Table, rows: &[Row]) -> Option<String> {
    let series = series(table, rows);
    let (Call { ranks, datatype, .. }, nodes) = (series.first()?.points[0].0, table.nodes);
    let (ranks, nodes, memory) = (counted(ranks, "rank"), counted(nodes, "node"), table.options.memory.name());
    let width = 2.0 * (MARGIN + WIDTH) + MARGIN / 2.0;
    let height = HEIGHT + 2.0 * MARGIN + 22.0 * series.len().div_ceil(LEGEND_COLUMNS) as f64;
    let parts = [
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}""#
        ),
        r#" font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        format!(r#"<text x="{MARGIN}" y="30" font-size="17">{ranks} on {nodes}, {datatype}, {memory} memory</text>"#),
        panel(MARGIN, "Mean time, µs (lower is better)", &series, |_, micros| micros.log10(), Axis::of_decades),
        panel(2.0 * MARGIN + WIDTH, "Bus bandwidth, GB/s (higher is better)", &series, bandwidth, Axis::from_zero),
        series.iter().enumerate().map(|(index, series)| legend_entry(index, &series.label)).collect(),
        "</svg>\n".to_owned(),
    ];
    Some(parts.join("\n"))
}

fn series(table: &Table, rows: &[Row]) -> Vec<Series> {
    let (sized, mut series): (Vec<_>, _) = (rows.iter().filter(|row| row.call.count > 0).collect(), Vec::new());
    for rows in sized.chunk_by(|left, right| left.call.collective == right.call.collective) {
        for (library, name) in table.names.iter().enumerate() {
            let collective = rows[0].call.collective;
            let label = if table.names.len() > 1 { format!("{collective}, {name}") } else { collective.to_string() };
            series
                .push(Series { label, points: rows.iter().map(|row| (row.call, row.timings[library].avg)).collect() });
        }
    }
    series
}

fn panel(
    left: f64,
    title: &str,
    series: &[Series],
    value: fn(&Call, f64) -> f64,
    scale: fn(f64, f64) -> Axis,
) -> String {
    let locate = |(call, micros): &(Call, f64)| ((call.bytes() as f64).log2(), value(call, *micros));
    let lines: Vec<Vec<_>> = series.iter().map(|series| series.points.iter().map(locate).collect()).collect();
    let axis = |coordinate: fn(&(f64, f64)) -> f64, scale: fn(f64, f64) -> Axis| {
        let values = || lines.iter().flatten().map(coordinate);
        scale(values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max))
    };
    let (across, up) = (axis(|point| point.0, Axis::of_sizes), axis(|point| point.1, scale));
    let (x, y) = (|at| WIDTH * across.share(at), |at| HEIGHT * (1.0 - up.share(at)));
    let mut svg = format!(r#"<g transform="translate({left} {MARGIN})"><text y="-12" font-size="14">{title}</text>"#);
    for (at, label) in &across.ticks {
        svg += &format!(r##"<path d="M{:.1} 0v{HEIGHT}" stroke="#ddd"/>"##, x(*at));
        svg += &text(x(*at), HEIGHT + 18.0, "middle", label);
    }
    for (at, label) in &up.ticks {
        svg += &format!(r##"<path d="M0 {:.1}h{WIDTH}" stroke="#ddd"/>"##, y(*at));
        svg += &text(-8.0, y(*at) + 4.0, "end", label);
    }
    for (index, line) in lines.iter().enumerate() {
        svg += &polyline(index, &line.iter().map(|point| (x(point.0), y(point.1))).collect::<Vec<_>>());
    }
    svg + &text(WIDTH / 2.0, HEIGHT + 40.0, "middle", "Size") + "</g>"
}

fn legend_entry(index: usize, label: &str) -> String {
    let x = MARGIN + 220.0 * (index % LEGEND_COLUMNS) as f64;
    let y = MARGIN + HEIGHT + 68.0 + 22.0 * (index / LEGEND_COLUMNS) as f64;
    polyline(index, &[(x, y), (x + 34.0, y)]) + &text(x + 44.0, y + 4.0, "start", label)
}

fn polyline(index: usize, points: &[(f64, f64)]) -> String {
    let (colour, dashes) = (COLOURS[index % COLOURS.len()], DASHES[index / COLOURS.len() % DASHES.len()]);
    let path: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    let dots = points.iter().map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"/>"#));
    format!(r#"<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>"#)
        + &dots.collect::<String>()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{words}</text>\n")
}

impl Axis {
    /// For base-2 logarithms of sizes.
    fn of_sizes(least: f64, most: f64) -> Self {
        let (first, last) = (least.floor() as usize, (most.ceil() as usize).max(least.floor() as usize + 1));
        let powers = (first..=last).step_by((last - first).div_ceil(6));
        Self { range: (first as f64, last as f64), ticks: powers.map(|n| (n as f64, short_size(1 << n))).collect() }
    }

    /// For base-10 logarithms.
    fn of_decades(least: f64, most: f64) -> Self {
        let (first, last) = (least.floor() as i32, most.floor() as i32 + 1);
        let label = |power: i32| format!("{:.*}", (-power).max(0) as usize, 10f64.powi(power));
        Self { range: (first.into(), last.into()), ticks: (first..=last).map(|n| (n.into(), label(n))).collect() }
    }

    fn from_zero(_: f64, most: f64) -> Self {
        let most = most.max(1e-6);
        let power = (most / 6.0).log10().floor();
        let mut steps = [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powf(power)).into_iter();
        let step = steps.find(|step| 6.0 * step >= most).unwrap_or(10f64.powf(power + 1.0));
        let (count, decimals) = ((most / step).ceil(), (-step.log10()).ceil().max(0.0) as usize);
        let ticks = (0..=count as u32).map(|n| f64::from(n) * step).map(|at| (at, format!("{at:.decimals$}")));
        Self { range: (0.0, count * step), ticks: ticks.collect() }
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(&self, at: f64) -> f64 {
        (at - self.range.0) / (self.range.1 - self.range.0)
    }
}
