//! Turns the winners into `*_TUNE` rules.

use allhands_cl::{Algorithm, Layer};

use super::contest::Outcome;
use crate::choices;

#[derive(Default)]
pub struct Rules {
    basic: Vec<String>,
    hier: Vec<String>,
}

impl Rules {
    /// Sends the calls in `scope`, which is the start of a rule, to one algorithm.
    pub fn forcing(algorithm: &Algorithm, scope: &str) -> Self {
        let mut rules = Self::default();
        rules.force(algorithm, scope);
        rules
    }

    pub fn settings(&self) -> [(&'static str, String); 2] {
        [("UCC_CL_BASIC_TUNE", self.basic.join("#")), ("UCC_CL_HIER_TUNE", self.hier.join("#"))]
    }

    fn force(&mut self, algorithm: &Algorithm, scope: &str) {
        let rules = if algorithm.layer == Layer::Hier { &mut self.hier } else { &mut self.basic };
        rules.push(format!("{scope}:inf:@{}", algorithm.id));
    }
}

/// A `ucc.conf` whose rules apply only to teams of this shape.
pub fn file(outcomes: &[Outcome], ranks: usize, ppn: usize, nodes: usize) -> String {
    let mut rules = Rules::default();
    for outcomes in outcomes.chunk_by(|left, right| left.call.collective == right.call.collective) {
        let (edges, mut first) = (edges(outcomes), 0);
        let winner = |outcome: &Outcome| outcome.winner.map(|(algorithm, _)| algorithm);
        for run in outcomes.chunk_by(|left, right| winner(left) == winner(right)) {
            if let Some((algorithm, _)) = run[0].winner {
                // The team size keeps the rule away from the stages within a hierarchical call.
                let (collective, from, to) = (run[0].call.collective, edges[first], edges[first + run.len()]);
                rules.force(algorithm, &format!("{collective}:{from}-{to}:[{ranks}]"));
            }
            first += run.len();
        }
    }
    let settings = rules.settings().into_iter().filter(|(_, value)| !value.is_empty());
    let lines: String = settings.map(|(name, value)| format!("{name}={value}\n")).collect();
    let comment = "# Written by `allhands tune`. Where there is no rule, no algorithm beat the library's own choice.";
    format!("{comment}\n[team_size={ranks} ppn={ppn} nnodes={nodes}]\n{lines}")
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
