//! Goes through the sizes, and has rank 0 show each result as it comes.

use std::fs;
use std::io::{self, IsTerminal, Write};

use allhands_core::report;
use anyhow::{Context, Result};

use super::algorithm::Algorithm;
use super::stream::StreamBench;
use super::table::{Row, Table};
use super::{Backend, Call, Options, json, measure, plot};
use crate::exit::Quiet;
use crate::interrupt;
use crate::output::{cannot_write, check_writable};
use crate::words::short_size;
use crate::world::{World, is_agreed};

/// Runs the benchmark on Allhands and on its `baselines`. Every rank must call this. Rows that are finished when it
/// fails or is interrupted are kept, in every form of output.
pub fn sweep(world: &World, baselines: &[&dyn Backend], options: &Options) -> Result<()> {
    interrupt::catch()?;
    let rank = world.team.rank();
    let ranks = world.team.size();
    let nodes = world.node_sizes();
    world.on_root(|| options.check(ranks))?;
    world.on_root(|| check_baselines(baselines, options, ranks))?;
    world.agree(options.check_free_memory(rank, ranks, nodes.iter().copied().max().unwrap_or(1)))?;
    world.on_root(|| match &options.plot {
        Some(path) => check_writable(path),
        None => Ok(()),
    })?;

    let backends: Vec<_> = [world as &dyn Backend].into_iter().chain(baselines.iter().copied()).collect();
    let table = Table { options, backends: &backends, nodes: nodes.len() };
    let mut rows = Vec::new();
    let outcome = measure_all(world, &table, &mut rows);
    // A launcher may end the whole job as soon as one rank leaves, so all wait for this.
    let finished = world.on_root(|| finish(&table, &rows, &outcome));
    if is_agreed(&outcome) && !is_agreed(&finished) { finished } else { outcome.and(finished) }
}

fn check_baselines(baselines: &[&dyn Backend], options: &Options, ranks: usize) -> Result<()> {
    for call in options.calls(0, ranks) {
        baselines.iter().try_for_each(|baseline| baseline.check(call, &options.memory))?;
    }
    Ok(())
}

fn measure_all(world: &World, table: &Table, rows: &mut Vec<Row>) -> Result<()> {
    let options = table.options;
    let calls = table.options.calls(world.team.rank(), world.team.size());
    let print = |text: String| if options.json { Ok(()) } else { Ok(io::stdout().write_all(text.as_bytes())?) };
    let stream = options.memory.is_on_stream().then(|| StreamBench::new(world, &options.memory)).transpose()?;
    for (index, &call) in calls.iter().enumerate() {
        if index == 0 || calls[index - 1].collective != call.collective {
            let separator = if index == 0 { "" } else { "\n" };
            world.on_root(|| print(format!("{separator}{}", table.heading(call))))?;
        }
        let progress = world.is_root().then(|| Progress::show(options, call, index, calls.len()));
        let method = options.method(call.bytes());
        let time = |(library, backend): (usize, &&dyn Backend)| match &stream {
            Some(stream) if library == 0 => stream.measure(call, &method),
            _ => measure(world, *backend, call, &method),
        };
        let timings: Result<_> = table.backends.iter().enumerate().map(time).collect();
        drop(progress);
        let timings = timings?;
        let algorithm = if options.memory.is_on_device() { None } else { Some(Algorithm::of(world, call)?) };
        rows.push(Row { call, timings, algorithm });
        world.on_root(|| print(table.row(&rows[index])))?;
    }
    Ok(())
}

fn finish(table: &Table, rows: &[Row], outcome: &Result<()>) -> Result<()> {
    let quiet = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Quiet>());
    if quiet.is_some_and(|quiet| quiet.0 == Quiet::INTERRUPTED.0) {
        report(format_args!("interrupted; finished sizes: {}", rows.len()));
    }
    if let Some(path) = &table.options.plot
        && let Some(svg) = plot::draw(table, rows)?
    {
        fs::write(path, svg).with_context(|| cannot_write(path))?;
    }
    if table.options.json {
        writeln!(io::stdout(), "{:#}", json::document(table, rows, outcome.is_ok()))?;
    }
    Ok(())
}

/// A line on stderr that names the size being measured. On a terminal it goes away again.
struct Progress {
    is_on_terminal: bool,
}

impl Progress {
    fn show(options: &Options, call: Call, index: usize, total: usize) -> Self {
        let is_on_terminal = io::stderr().is_terminal();
        let line = format!("[{}/{total}] {} of {}", index + 1, call.collective, short_size(call.bytes()));
        if is_on_terminal || options.progress {
            let _ = io::stderr().write_all((line + if is_on_terminal { "\r" } else { "\n" }).as_bytes());
        }
        Self { is_on_terminal }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_terminal {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
