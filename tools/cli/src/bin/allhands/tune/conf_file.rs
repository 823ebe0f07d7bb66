//! Turns the measurements into a `ucc.conf`.

use super::comparison::Outcome;
use super::rules::Rules;
use crate::choices;

/// A `ucc.conf` whose rules apply only to teams of this shape. The warning stays with them as a comment.
pub fn text(outcomes: &[Outcome], warning: Option<&str>, ranks: usize, ppn: usize, nodes: usize) -> String {
    let mut rules = Rules::default();
    for outcomes in outcomes.chunk_by(|left, right| left.call.collective == right.call.collective) {
        let edges = edges(outcomes);
        let mut first = 0;
        let chosen = |outcome: &Outcome| outcome.faster.map(|faster| faster.algorithm);
        for run in outcomes.chunk_by(|left, right| chosen(left) == chosen(right)) {
            if let Some(algorithm) = chosen(&run[0]) {
                // The team size keeps the rule away from the stages within a hierarchical call.
                let collective = run[0].call.collective;
                let from = edges[first];
                let to = edges[first + run.len()];
                rules.force(algorithm, &format!("{collective}:{from}-{to}:[{ranks}]"));
            }
            first += run.len();
        }
    }
    let settings = rules.settings().into_iter().filter(|(_, value)| !value.is_empty());
    let lines: String = settings.map(|(name, value)| format!("{name}={value}\n")).collect();
    let comment = "# Written by `allhands tune`. Where there is no rule, no algorithm beat the library's own choice.";
    let warning = warning.map(|warning| format!("# Warning: {warning}.\n")).unwrap_or_default();
    format!("{comment}\n{warning}[team_size={ranks} ppn={ppn} nnodes={nodes}]\n{lines}")
}

/// Each measured size stands for those up to half way to its neighbours, on a logarithmic scale. Nothing is claimed
/// beyond the first and the last.
fn edges(outcomes: &[Outcome]) -> Vec<usize> {
    let size = |Outcome { call, .. }: &Outcome| {
        choices::call(call.collective, call.bytes(), call.ranks).shared_bytes(call.ranks)
    };
    let sizes: Vec<_> = outcomes.iter().map(size).collect();
    let between = sizes.windows(2).map(|pair| ((pair[0] as f64 * pair[1] as f64).sqrt() as usize).max(pair[0] + 1));
    [sizes[0]].into_iter().chain(between).chain([sizes[sizes.len() - 1] + 1]).collect()
}
