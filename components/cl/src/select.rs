//! The score map: which layer and algorithm a call gets.
//!
//! The layer with the higher score is asked first, except that within a node and at default settings the faster one
//! wins. Within a layer, a rule may name the algorithm; otherwise the cost model decides. What the arithmetic demands
//! overrides both.

use std::fmt;

use allhands_schedule::Collective;
use allhands_settings::{Memory, Rule, TransportName, Tuning};

use crate::cost::{Parts, Problem, class_of_total};
use crate::link_costs::LinkCosts;
use crate::table::{Folding, algorithms_for};
use crate::{Algorithm, Call, Fabric, Group, Layer, Medium, Precision, ucc_names};

const RADICES: [usize; 6] = [2, 4, 8, 16, 32, 64];

/// The facts, equal on all ranks, that steer the choice.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    /// The user's settings.
    pub tuning: &'a Tuning,
    /// The transport between nodes.
    pub network: TransportName,
    /// The network that it runs on.
    pub fabric: Fabric,
}

/// An algorithm with its parameter.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// The algorithm.
    pub algorithm: &'static Algorithm,
    /// The radix of its tree, if it has one.
    pub radix: usize,
    /// The modelled time in microseconds; infinite if the algorithm does not suit the call.
    pub micros: f64,
    /// Whether a setting named the algorithm.
    pub is_forced: bool,
}

/// Why a call is declined. It holds on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(pub &'static str);

/// A collective on a group, for which an algorithm is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub collective: Collective,
    pub group: Group<'a>,
    pub bytes: usize,
    pub precision: Precision,
}

impl Choice {
    /// Whether one fold takes in all contributions.
    pub(crate) fn folds_once(self, ranks: usize) -> bool {
        self.algorithm.folding == Folding::Once || self.algorithm.has_radix && self.radix >= ranks
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.id.name())?;
        if self.algorithm.has_radix { write!(f, "({})", self.radix) } else { Ok(()) }
    }
}

impl Policy<'_> {
    /// The algorithm for a call on a team.
    pub fn choose(&self, team: Group, call: &Call) -> Result<Choice, Refusal> {
        let query = Query::about(team, call);
        // In UCC, tl/ucp takes over on a node where tl/shm is turned off.
        let has_fallback = team.link().medium == Medium::Shared && query.score(&self.tuning.ucp_rules, 1) > 0;
        if query.score(self.transport_rules(team), 1) == 0 && !has_fallback {
            return Err(Refusal("its transport's score is 0"));
        }
        let mut layers = [Layer::Hier, Layer::Basic].map(|layer| (self.score(layer, &query), layer));
        layers.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let enabled = layers.into_iter().filter(|(score, _)| *score > 0).map(|(_, layer)| layer);
        self.best_of(enabled, &query).ok_or(Refusal("no layer with a score above 0 serves it"))
    }

    /// Whether modelled time picks the call's layer, rather than the scores.
    pub fn picks_layer_by_time(&self, team: Group, call: &Call) -> bool {
        self.layers_compete(&Query::about(team, call))
    }

    /// Every algorithm that could serve the call, each with its best radix.
    pub fn alternatives(&self, team: Group, call: &Call) -> Vec<Choice> {
        let query = Query::about(team, call);
        algorithms_for(query.collective).filter_map(|algorithm| self.best_radix(algorithm, &query)).collect()
    }

    /// Whether no rule tells a v-form from others of its size class.
    pub(crate) fn chooses_by_class(&self, team: Group, call: &Call) -> bool {
        let collective = call.shape.collective;
        let totals = class_of_total(call.shared_bytes(team.size));
        let Tuning { basic_rules, hier_rules, shm_rules, tcp_rules, ucp_rules, .. } = self.tuning;
        let mut rules = [basic_rules, hier_rules, shm_rules, tcp_rules, ucp_rules].into_iter().flatten();
        !shares_counts(collective) || !rules.any(|rule| rule.divides(collective, &totals))
    }

    /// The algorithm for one stage of a hierarchical plan, which no score can forbid.
    pub(crate) fn choose_stage(&self, query: &Query) -> Choice {
        self.best_of([Layer::Hier, Layer::Basic].into_iter(), query).expect("every collective has a flat algorithm")
    }

    /// `layers` are in order of preference.
    fn best_of(&self, layers: impl Iterator<Item = Layer>, query: &Query) -> Option<Choice> {
        let mut choices = layers.filter_map(|layer| self.best_in(layer, query));
        if self.layers_compete(query) { fastest(choices) } else { choices.next() }
    }

    /// Within a node, a leader can cost more than the crossings that it saves. Between nodes the scores stay in charge,
    /// since the model of a flat algorithm does not see that a node's ranks share one link.
    fn layers_compete(&self, query: &Query) -> bool {
        let Tuning { basic, hier, basic_rules, hier_rules, .. } = self.tuning;
        let is_scored = |rule: &Rule| rule.score.is_some() && query.is_covered_by(rule);
        query.group.link().medium == Medium::Shared
            && *basic
            && *hier
            && !basic_rules.iter().chain(hier_rules).any(is_scored)
            && [Layer::Hier, Layer::Basic].into_iter().all(|layer| self.forced_in(layer, query).is_none())
    }

    fn score(&self, layer: Layer, query: &Query) -> u32 {
        match layer {
            Layer::Hier if self.tuning.hier => query.score(&self.tuning.hier_rules, layer.default_score()),
            Layer::Hier => 0,
            // Left out of `UCC_CLS`, the basic layer still takes what the hierarchy has no algorithm for.
            Layer::Basic => {
                query.score(&self.tuning.basic_rules, if self.tuning.basic { layer.default_score() } else { 1 })
            }
        }
    }

    fn transport_rules(&self, group: Group) -> &[Rule] {
        match (group.link().medium, self.network) {
            (Medium::Shared, _) => &self.tuning.shm_rules,
            (Medium::Network, TransportName::Ucp) => &self.tuning.ucp_rules,
            (Medium::Network, _) => &self.tuning.tcp_rules,
        }
    }

    fn best_in(&self, layer: Layer, query: &Query) -> Option<Choice> {
        if let Some(choice) = self.forced_in(layer, query) {
            return Some(choice);
        }
        let in_layer = algorithms_for(query.collective).filter(|algorithm| algorithm.layer == layer);
        let fastest = fastest(in_layer.filter_map(|algorithm| self.best_radix(algorithm, query)));
        fastest.filter(|choice| layer == Layer::Basic || choice.micros.is_finite())
    }

    /// The algorithm that a rule names, if it can serve the call.
    fn forced_in(&self, layer: Layer, query: &Query) -> Option<Choice> {
        // UCC's flat algorithms all live in tl/ucp, so its rules name them for every transport.
        let rules = match layer {
            Layer::Hier => [&[], &[], &self.tuning.hier_rules[..]],
            Layer::Basic => [&self.tuning.basic_rules, &self.tuning.ucp_rules, self.transport_rules(query.group)],
        };
        let named = rules.into_iter().flatten().rev().filter(|rule| query.is_covered_by(rule));
        let forced = named.filter_map(|rule| ucc_names::resolve(layer, query.collective, rule.algorithm.as_ref()?));
        let choice = forced.filter_map(|algorithm| self.best_radix(algorithm, query)).next()?;
        Some(Choice { is_forced: true, ..choice })
    }

    fn best_radix(&self, algorithm: &'static Algorithm, query: &Query) -> Option<Choice> {
        let Query { collective, group, precision, .. } = *query;
        if algorithm.layer == Layer::Hier && group.split().is_none() {
            return None;
        }
        let problem = query.problem(self.network, self.fabric);
        let set_radix = self.tuning.radix.get(collective as usize).copied().flatten().map(|radix| radix as usize);
        if precision == Precision::NonCommutative && collective.reduces() {
            return self.best_in_rank_order(algorithm, &problem, set_radix);
        }
        let with = |radix| timed(algorithm, &problem, radix);
        if self.tuning.reproducible && precision != Precision::Exact && collective.reduces() {
            return (algorithm.folding == Folding::Canonical).then(|| with(2));
        }
        let is_narrow = matches!(precision, Precision::Bfloat16 | Precision::Float16) && collective.reduces();
        if is_narrow && group.link().medium == Medium::Shared {
            return Some(with(group.size)).filter(|choice| choice.folds_once(group.size));
        }
        set_radix.map(with).or_else(|| fastest_radix(algorithm, &problem))
    }

    fn best_in_rank_order(
        &self,
        algorithm: &'static Algorithm,
        problem: &Problem,
        set_radix: Option<usize>,
    ) -> Option<Choice> {
        // The canonical tree is not in rank order, but one fold from left to right is as reproducible.
        if self.tuning.reproducible {
            return (algorithm.folding == Folding::Once).then(|| timed(algorithm, problem, 2));
        }
        let with = |radix| timed(algorithm, problem, radix);
        let keeps_order = |choice: &Choice| (algorithm.keeps_order)(&Problem { radix: choice.radix, ..*problem });
        let set = set_radix.filter(|_| algorithm.has_radix).map(with).filter(keeps_order);
        set.or_else(|| fastest(radices_of(algorithm).map(with).filter(keeps_order)))
    }
}

impl<'a> Query<'a> {
    pub fn about(team: Group<'a>, call: &Call) -> Self {
        let collective = call.shape.collective;
        let precision = call.shape.precision;
        Self { collective, group: team, bytes: call.shared_bytes(team.size), precision }
    }

    fn is_covered_by(&self, rule: &Rule) -> bool {
        rule.covers(self.collective, self.bytes, Memory::Host, self.group.size)
    }

    /// The last rule that gives a score wins.
    fn score(&self, rules: &[Rule], default: u32) -> u32 {
        rules.iter().rev().filter(|rule| self.is_covered_by(rule)).find_map(|rule| rule.score).unwrap_or(default)
    }

    fn problem(&self, network: TransportName, fabric: Fabric) -> Problem {
        let Self { collective, group, bytes, .. } = *self;
        let bytes = if shares_counts(collective) { *class_of_total(bytes).end() } else { bytes };
        let parts = group.split().map(|split| Parts {
            count: split.parts(),
            smallest: split.smallest_part(),
            largest: split.largest_part(),
            are_consecutive: split.has_consecutive_parts(),
            costs: LinkCosts::of(split.inner_distance(), fabric),
        });
        // Under UCX each rank has a worker of its own, and may have a device of its own.
        let has_parallel_rails = network == TransportName::Ucp;
        Problem {
            collective,
            ranks: group.size,
            bytes,
            link: group.link(),
            costs: LinkCosts::of(group.distance(), fabric),
            has_parallel_rails,
            radix: 2,
            parts,
            flat_micros,
        }
    }
}

/// Whether it is a v-form in which every rank is given the same counts.
#[inline]
pub(crate) fn shares_counts(collective: Collective) -> bool {
    matches!(collective, Collective::Allgatherv | Collective::ReduceScatterv)
}

/// The modelled time of the best flat algorithm.
fn flat_micros(problem: &Problem) -> f64 {
    let flat = algorithms_for(problem.collective).filter(|algorithm| algorithm.layer == Layer::Basic);
    fastest(flat.filter_map(|algorithm| fastest_radix(algorithm, problem)))
        .map_or(f64::INFINITY, |choice| choice.micros)
}

fn fastest_radix(algorithm: &'static Algorithm, problem: &Problem) -> Option<Choice> {
    fastest(radices_of(algorithm).map(|radix| timed(algorithm, problem, radix)))
}

fn radices_of(algorithm: &Algorithm) -> impl Iterator<Item = usize> {
    RADICES.into_iter().take(if algorithm.has_radix { RADICES.len() } else { 1 })
}

fn timed(algorithm: &'static Algorithm, problem: &Problem, radix: usize) -> Choice {
    let radix = radix.min(problem.ranks).max(2);
    Choice { algorithm, radix, micros: (algorithm.cost)(&Problem { radix, ..*problem }), is_forced: false }
}

/// The first of equals wins, so the table's order breaks ties.
fn fastest(choices: impl Iterator<Item = Choice>) -> Option<Choice> {
    choices.min_by(|a, b| a.micros.total_cmp(&b.micros))
}
