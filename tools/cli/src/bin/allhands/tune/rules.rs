//! The `*_TUNE` rules that send calls to given algorithms.

use allhands_cl::{Algorithm, Layer};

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

    pub fn force(&mut self, algorithm: &Algorithm, scope: &str) {
        let rules = if algorithm.layer == Layer::Hier { &mut self.hier } else { &mut self.basic };
        rules.push(format!("{scope}:inf:@{}", algorithm.id));
    }
}
