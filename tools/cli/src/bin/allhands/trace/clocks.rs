//! Puts all hosts on the first one's clock. A barrier or small allreduce ends at nearly the same moment everywhere,
//! however late a rank arrived, so the typical difference between its ends is the difference between the clocks.

use std::collections::{BTreeMap, BTreeSet};

use super::job::{Job, Part};
use super::record::Nanos;

const SMALL_BYTES: usize = 64 << 10;

/// One call's measure of a clock's offset. Those of small calls sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sample {
    is_large: bool,
    offset: Nanos,
}

pub fn align(job: &mut Job) {
    let reference = job.records[0].header.host.clone();
    let offsets = offsets(job, &reference);
    let mut unaligned = BTreeSet::new();
    for header in job.records.iter_mut().map(|record| &mut record.header).filter(|header| header.host != reference) {
        match offsets.get(&header.host) {
            Some(offset) => header.started -= offset,
            None => {
                unaligned.insert(header.host.clone());
            }
        }
    }
    if let Some((host, offset)) = offsets.iter().max_by_key(|(_, offset)| offset.abs()) {
        let micros = offset.abs() as f64 / 1e3;
        job.notes
            .push(format!("Clocks were aligned with {reference}'s; the furthest off was {host}'s, by {micros:.0} us."));
    }
    if !unaligned.is_empty() {
        let hosts = Vec::from_iter(unaligned).join(", ");
        job.notes.push(format!("No call served to align the clocks of {hosts}, so arrivals there may be wrong."));
    }
}

/// How far each other host's clock is ahead.
fn offsets(job: &Job, reference: &str) -> BTreeMap<String, Nanos> {
    let mut samples = BTreeMap::<&str, Vec<Sample>>::new();
    let is_here = |part: &&Part| part.record.header.host == reference;
    for call in job.calls().iter().filter(|call| call.waits_for_all()) {
        let Some(ended) = call.parts.iter().find(is_here).and_then(|part| part.end()) else { continue };
        for part in call.parts.iter().filter(|part| !is_here(part)) {
            let sample =
                part.end().map(|end| Sample { is_large: call.post().bytes > SMALL_BYTES, offset: end - ended });
            samples.entry(&part.record.header.host).or_default().extend(sample);
        }
    }
    samples.into_iter().filter_map(|(host, samples)| Some((host.to_owned(), median(samples)?))).collect()
}

/// Large calls count only if there are no small ones.
fn median(mut samples: Vec<Sample>) -> Option<Nanos> {
    samples.sort_unstable();
    let best = samples.chunk_by(|left, right| left.is_large == right.is_large).next()?;
    Some(best[best.len() / 2].offset)
}
