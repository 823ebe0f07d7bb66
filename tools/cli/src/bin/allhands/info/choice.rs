//! `allhands info call`: which algorithm a call gets, and why.

use std::io::{self, Write};

use allhands_cl::{Choice, Group, Layer, Policy};
use allhands_cli::flags::{Calls, number};
use allhands_core::Rank;
use allhands_core::settings::Config;
use anyhow::Result;
use clap::Args;

use crate::choices;
use crate::cluster::Cluster;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    cluster: Cluster,
    /// The ranks for each core, if they must share cores
    #[arg(long, alias = "crowding", value_name = "N", default_value_t = 1, value_parser = number(1, 1 << 16))]
    oversubscription: usize,
    #[command(flatten)]
    calls: Calls,
}

pub fn explain(Flags { cluster, oversubscription, calls }: &Flags, config: &Config) -> Result<()> {
    calls.check()?;
    let tuning = cluster.tuning(config)?;
    let mut layout = cluster.layout(config);
    layout.oversubscription = *oversubscription as f64;
    let topology = layout.topology(&Vec::from_iter(0..cluster.ranks as Rank));
    let policy = layout.policy(&tuning);
    for collective in calls.collectives() {
        let elements = calls.elements(collective);
        for count in calls.counts(collective) {
            let mut call = choices::call(collective, count * elements.size(), cluster.ranks);
            if collective.reduces() {
                call.shape.element = elements.size() as u32;
                call.shape.precision = elements.precision();
                call.shape.average = elements.is_average();
            }
            let title = cluster.describe(collective, count, elements);
            writeln!(io::stdout(), "{title}: {}", explanation(&policy, topology.group(0), &call))?;
        }
    }
    Ok(())
}

fn explanation(policy: &Policy, team: Group, call: &allhands_cl::Call) -> String {
    let (plan, choice) = match policy.plan(team, call) {
        Ok(planned) => (planned.plan, planned.choice),
        Err(refusal) => return format!("declined, because {}\n", refusal.0),
    };
    let mut alternatives = policy.alternatives(team, call);
    alternatives.sort_by(|left, right| left.micros.total_cmp(&right.micros));
    let why = reason(policy, choice, &alternatives, policy.picks_layer_by_time(team, call));
    let mut text = format!("{choice}\n  Why: {why}.\n");
    if let stages @ [_, _, ..] = plan.graph(0).stages() {
        let labels: Vec<_> = stages.iter().map(|stage| &stage.label[..]).collect();
        text += &format!("  Stages on rank 0: {}\n", labels.join(" > "));
    }
    if plan.fragments() > 1 {
        let fragments = plan.fragments();
        let pipeline = plan.pipeline();
        let bytes = pipeline.fragment_bytes;
        let depth = pipeline.depth;
        let order = pipeline.order.name();
        text += &format!("  Pipeline: {fragments} fragments of {bytes} bytes, depth {depth}, {order}\n");
    }
    text += &format!("    {:<6} {:<16} {:>12}\n", "layer", "algorithm", "modelled us");
    for other in alternatives {
        let mark = if other.algorithm == choice.algorithm { '*' } else { ' ' };
        let time = if other.micros.is_finite() { format!("{:.1}", other.micros) } else { "unsuited".to_owned() };
        let layer = other.algorithm.layer.name();
        let about = other.algorithm.about;
        text += &format!("  {mark} {layer:<6} {:<16} {time:>12}  {about}\n", other.to_string());
    }
    text
}

fn reason(policy: &Policy, choice: Choice, alternatives: &[Choice], is_by_time: bool) -> String {
    let hier: Vec<_> = alternatives.iter().filter(|other| other.algorithm.layer == Layer::Hier).collect();
    let hier_suits = hier.iter().any(|other| other.micros.is_finite());
    let layer = match choice.algorithm.layer {
        _ if is_by_time && hier_suits => "within a node the layers compete by modelled time",
        Layer::Hier => "the hier layer has the higher score",
        Layer::Basic if !policy.tuning.hier => "UCC_CLS leaves the hier layer out",
        Layer::Basic if hier.is_empty() => "no hier algorithm applies to this call and these ranks",
        Layer::Basic if !hier_suits => "no hier algorithm suits this call",
        Layer::Basic => "a *_TUNE rule gives the basic layer the higher score",
    };
    let algorithm = match (choice.is_forced, policy.tuning.reproducible) {
        (true, _) => "a *_TUNE rule names this algorithm",
        (false, true) => "this has the layer's lowest modelled time among those that ALLHANDS_REPRODUCIBLE allows",
        (false, false) => "this has the layer's lowest modelled time",
    };
    format!("{layer}, and {algorithm}")
}
