//! Goes through the sizes, and has rank 0 show each result as it comes.

use std::fs;
use std::io::{self, IsTerminal, Write};

use allhands_core::report;
use anyhow::{Context, Result};

use super::table::Table;
use super::{Call, Contender, Options, Row, json, measure, plot};
use crate::crew::Crew;
use crate::exit::Quiet;
use crate::interrupt;
use crate::output::{cannot_write, check_writable};
use crate::words::short_size;

/// Runs the benchmark on Allhands and on its `rivals`. Every rank must call this. Rows that are finished when it
/// fails or is interrupted are kept, in every form of output.
pub fn sweep(crew: &Crew, rivals: &[&dyn Contender], options: &Options) -> Result<()> {
    interrupt::catch()?;
    let (rank, ranks, nodes) = (crew.team.rank(), crew.team.size(), crew.node_sizes());
    crew.speak(|| options.check(ranks))?;
    crew.agree(options.check_room(rank, ranks, nodes.iter().copied().max().unwrap_or(1)))?;
    crew.speak(|| options.plot.iter().try_for_each(|path| check_writable(path)))?;

    let contenders: Vec<_> = [crew as &dyn Contender].into_iter().chain(rivals.iter().copied()).collect();
    let names: Vec<_> = contenders.iter().map(|contender| contender.name()).collect();
    let (table, mut rows) = (Table { options, names: &names, nodes: nodes.len() }, Vec::new());
    let outcome = measure_all(crew, &contenders, &table, &mut rows);
    // A launcher may end the whole job as soon as one rank leaves, so all wait for this.
    let finished = crew.speak(|| finish(&table, &rows, &outcome));
    outcome.and(finished)
}

fn measure_all(crew: &Crew, contenders: &[&dyn Contender], table: &Table, rows: &mut Vec<Row>) -> Result<()> {
    let (options, calls) = (table.options, table.options.calls(crew.team.rank(), crew.team.size()));
    let print = |text: String| if options.json { Ok(()) } else { Ok(io::stdout().write_all(text.as_bytes())?) };
    for (index, &call) in calls.iter().enumerate() {
        if index == 0 || calls[index - 1].collective != call.collective {
            crew.speak(|| print(if index == 0 { "" } else { "\n" }.to_owned() + &table.heading(call)))?;
        }
        let progress = crew.is_speaker().then(|| Progress::show(options, call, index, calls.len()));
        let method = options.method(call.bytes());
        let timings: Result<_> = contenders.iter().map(|contender| measure(crew, *contender, call, &method)).collect();
        drop(progress);
        rows.push(Row { call, timings: timings? });
        crew.speak(|| print(table.row(&rows[index])))?;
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
