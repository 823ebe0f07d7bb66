//! The results for programs to read.

use serde_json::{Value, json};

use super::Timing;
use super::algorithm::Algorithm;
use super::table::{Row, Table, bandwidth};

pub(super) fn document(table: &Table, rows: &[Row], is_complete: bool) -> Value {
    let entries = rows.iter().flat_map(|row| (0..table.backends.len()).map(move |library| entry(table, row, library)));
    json!({ "version": 1, "complete": is_complete, "rows": entries.collect::<Vec<_>>() })
}

fn entry(table: &Table, Row { call, timings, algorithm }: &Row, library: usize) -> Value {
    let Timing { avg, min, max, percentiles: [p50, p90, p99] } = timings[library];
    let collective = call.collective;
    let method = table.options.method(call.bytes());
    // Baselines have only blocking calls.
    let is_on_stream = library == 0 && method.memory.is_on_stream();
    let has_data = !collective.is_dataless();
    let bus = json!({ "avg": bandwidth(call, avg), "max": bandwidth(call, min), "min": bandwidth(call, max) });
    json!({
        "library": table.backends[library].name(),
        "library_version": table.backends[library].version(),
        "collective": collective.name(),
        "ranks": call.ranks,
        "nodes": table.nodes,
        "memory": table.options.memory.name(),
        "datatype": has_data.then(|| call.elements.to_string()),
        "op": collective.reduces().then(|| call.elements.op_name()),
        "in_place": call.in_place && call.can_be_in_place(),
        "persistent": call.persistent,
        "threads": table.options.in_threads,
        "triggered": is_on_stream,
        "graph": is_on_stream && method.memory.is_in_graph(),
        "batch": if is_on_stream { method.batch() } else { 1 },
        "count": call.count,
        "bytes": call.bytes(),
        "warmup": method.warmup,
        "iterations": method.iterations,
        "time_us": { "avg": avg, "min": min, "max": max, "p50": p50, "p90": p90, "p99": p99 },
        "bus_gb_per_s": has_data.then_some(bus),
        "algorithm": algorithm.filter(|_| library == 0).map(describe),
    })
}

fn describe(algorithm: Algorithm) -> Value {
    json!({ "layer": algorithm.layer().name(), "name": algorithm.choice.to_string(), "fragments": algorithm.fragments })
}
