//! The results as `ucc_perftest` prints them. Percentiles, baselines and algorithms add columns on the right.

use super::algorithm::Algorithm;
use super::{Backend, Call, Options, Timing};

const WIDTH: usize = 12;

/// One call's timings, one for each backend.
pub(super) struct Row {
    pub call: Call,
    pub timings: Vec<Timing>,
    /// That of Allhands. A call on a GPU has none here, since the ranks agree on its route only as it runs.
    pub algorithm: Option<Algorithm>,
}

/// What all rows of a run share.
pub(super) struct Table<'a> {
    pub options: &'a Options,
    /// Allhands comes first.
    pub backends: &'a [&'a dyn Backend],
    pub nodes: usize,
}

impl Table<'_> {
    /// The settings and the column titles.
    pub fn heading(&self, call: Call) -> String {
        let when = |applies: bool, value: String| if applies { value } else { "N/A".to_owned() };
        let [small, large] = [0, usize::MAX].map(|bytes| self.options.method(bytes));
        let mut settings = vec![
            ("Collective:", call.collective.to_string()),
            ("Ranks:", call.ranks.to_string()),
            ("Nodes:", self.nodes.to_string()),
            ("Memory type:", self.options.memory.name().to_owned()),
            ("Datatype:", when(!call.collective.is_dataless(), call.elements.to_string())),
            ("Reduction:", when(call.collective.reduces(), call.elements.op_name().to_owned())),
            ("Inplace:", when(call.can_be_in_place(), u8::from(call.in_place).to_string())),
            ("Persistent:", u8::from(call.persistent).to_string()),
            ("Warmup:", String::new()),
            ("  small", small.warmup.to_string()),
            ("  large", large.warmup.to_string()),
            ("Iterations:", String::new()),
            ("  small", small.iterations.to_string()),
            ("  large", large.iterations.to_string()),
        ];
        if self.options.in_threads {
            settings.push(("Ranks are:", "threads".to_owned()));
        }
        if self.options.memory.is_on_stream() {
            settings.extend([
                ("Graph:", u8::from(self.options.memory.is_in_graph()).to_string()),
                ("Batch:", String::new()),
                ("  small", small.batch().to_string()),
                ("  large", large.batch().to_string()),
            ]);
        }
        let versions: Vec<_> = self
            .baselines()
            .iter()
            .filter_map(|baseline| Some((format!("{}:", baseline.name()), baseline.version()?)))
            .collect();
        settings.extend(versions.iter().map(|(name, version)| (name.as_str(), version.clone())));
        let groups = self.groups();
        let titles = groups.iter().map(|(title, columns)| format!("{title:>0$}", WIDTH * columns.len()));
        let columns = cells(groups.iter().flat_map(|(_, columns)| columns.clone()));
        let settings: Vec<_> =
            settings.iter().map(|(name, value)| format!("{name:<24}{value}").trim_end().to_owned()).collect();
        let algorithm = if self.options.algorithms { "  Algorithm" } else { "" };
        format!("{}\n\n{}{algorithm}\n{columns}\n", settings.join("\n"), titles.collect::<String>())
    }

    pub fn row(&self, Row { call, timings, algorithm }: &Row) -> String {
        let ours = timings[0];
        let has_data = !call.collective.is_dataless();
        let if_data = |text: String| if has_data { text } else { "N/A".to_owned() };
        let figure = |value: f64| format!("{value:.2}");
        let times = [ours.avg, ours.min, ours.max];
        let count = if self.options.ucc_counts { call.input_count() } else { call.count };
        let mut row = Vec::from([count, count * call.elements.size()].map(|size| if_data(size.to_string())));
        row.extend(times.map(figure));
        if self.options.full {
            row.extend(times.map(|micros| if_data(figure(bandwidth(call, micros)))));
        }
        if self.options.percentiles {
            row.extend(ours.percentiles.map(figure));
        }
        for baseline in &timings[1..] {
            row.extend([baseline.avg, baseline.avg / ours.avg].map(figure));
            if self.options.percentiles {
                row.extend(baseline.percentiles.map(figure));
            }
        }
        let algorithm = match algorithm {
            _ if !self.options.algorithms => String::new(),
            Some(algorithm) => format!("  {algorithm}"),
            None => "  N/A".to_owned(),
        };
        format!("{}{algorithm}\n", cells(row))
    }

    fn baselines(&self) -> &[&dyn Backend] {
        &self.backends[1..]
    }

    /// Each title, with the columns under it.
    fn groups(&self) -> Vec<(String, Vec<String>)> {
        let group =
            |title: &str, columns: &[&str]| (title.to_owned(), columns.iter().map(|name| (*name).into()).collect());
        let mut groups = vec![group("Count", &[""]), group("Size", &[""]), group("Time, us", &["avg", "min", "max"])];
        if self.options.full {
            groups.push(group("Bus Bandwidth, GB/s", &["avg", "max", "min"]));
        }
        let percentiles = || Vec::from(Timing::PERCENTILES.map(|percent| format!("p{percent}")));
        if self.options.percentiles {
            groups.push(("Slowest rank, us".into(), percentiles()));
        }
        for name in self.baselines().iter().map(|baseline| baseline.name()) {
            groups.push(group(name, &["avg, us", "/ ours"]));
            if self.options.percentiles {
                groups.push((format!("{name}'s slowest rank, us"), percentiles()));
            }
        }
        groups
    }
}

/// Bus bandwidth in GB/s.
pub(super) fn bandwidth(call: &Call, micros: f64) -> f64 {
    call.bus_bytes() / micros / 1e3
}

fn cells(cells: impl IntoIterator<Item = String>) -> String {
    cells.into_iter().map(|cell| format!(" {cell:>0$}", WIDTH - 1)).collect()
}
