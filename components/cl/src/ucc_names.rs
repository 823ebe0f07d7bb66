//! Maps the algorithm names and indices in UCC's tuning rules to ours.

use allhands_schedule::Collective::{self, *};
use allhands_settings::AlgorithmId::{self, *};
use allhands_settings::{AlgorithmChoice, Tuning};

use crate::{Algorithm, Layer, algorithms_for};

/// UCC's algorithms in the order of their indices. A name that we lack is accepted, and leaves the choice to the model.
fn ucc_algorithms(layer: Layer, collective: Collective) -> &'static [AlgorithmId] {
    match (layer, collective) {
        (Layer::Hier, _) => &[],
        (_, Allgather) => &[Knomial, Ring, Neighbor, Bruck, Sparbit, Linear, Batched],
        (_, Allreduce) => &[Knomial, SraKnomial, SlidingWindow, Dbt, Ring],
        (_, Alltoall) => &[Pairwise, Bruck, OneSided],
        (_, Alltoallv) => &[Pairwise, Hybrid, OneSided],
        (_, Bcast) => &[Knomial, SagKnomial, Dbt],
        (_, Reduce) => &[Knomial, Dbt, Srg],
        (_, Allgatherv | ReduceScatter) => &[Ring, Knomial],
        (_, ReduceScatterv) => &[Ring],
        (_, Barrier | Fanin | Fanout | Gather) => &[Knomial],
        (_, Gatherv | Scatter | Scatterv | Scan | Exscan | NeighborAlltoallv) => &[],
    }
}

/// UCC's algorithms, then those that only we have.
fn ids(layer: Layer, collective: Collective) -> impl Iterator<Item = AlgorithmId> {
    let theirs = ucc_algorithms(layer, collective);
    let ours = algorithms_for(collective).filter(move |ours| ours.layer == layer && !theirs.contains(&ours.id));
    theirs.iter().copied().chain(ours.map(|algorithm| algorithm.id))
}

fn id_of(layer: Layer, collective: Collective, choice: &AlgorithmChoice) -> Option<AlgorithmId> {
    match choice {
        AlgorithmChoice::Index(index) => ids(layer, collective).nth(*index),
        AlgorithmChoice::Name(_) => choice.id().filter(|wanted| ids(layer, collective).any(|id| id == *wanted)),
    }
}

pub(crate) fn resolve(layer: Layer, collective: Collective, choice: &AlgorithmChoice) -> Option<&'static Algorithm> {
    let id = id_of(layer, collective, choice)?;
    algorithms_for(collective).find(|algorithm| algorithm.layer == layer && algorithm.id == id)
}

/// Whether a rule asks for UCC's one-sided alltoallv, which gives the displacements another meaning.
pub fn names_one_sided_alltoallv(tuning: &Tuning) -> bool {
    let rules = tuning.ucp_rules.iter().filter(|rule| rule.all_collectives().any(|collective| collective == Alltoallv));
    rules.filter_map(|rule| id_of(Layer::Basic, Alltoallv, rule.algorithm.as_ref()?)).any(|id| id == OneSided)
}

impl Algorithm {
    /// The number by which a tuning rule can name this algorithm of `collective`.
    pub fn index(&self, collective: Collective) -> Option<usize> {
        ids(self.layer, collective).position(|id| id == self.id)
    }
}

/// A tuning rule names an algorithm that none of its collectives has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: `{rule}` names no algorithm; the choices are: {}", valid.join(", "))]
pub struct UnknownAlgorithm {
    setting: &'static str,
    rule: String,
    valid: Vec<&'static str>,
}

/// Checks that each rule's algorithm exists for at least one of the rule's collectives.
pub fn check_algorithm_names(tuning: &Tuning) -> Result<(), UnknownAlgorithm> {
    let settings = [
        ("UCC_CL_HIER_TUNE", Layer::Hier, &tuning.hier_rules),
        ("UCC_CL_BASIC_TUNE", Layer::Basic, &tuning.basic_rules),
        ("UCC_TL_SHM_TUNE", Layer::Basic, &tuning.shm_rules),
        ("UCC_TL_TCP_TUNE", Layer::Basic, &tuning.tcp_rules),
        ("UCC_TL_UCP_TUNE", Layer::Basic, &tuning.ucp_rules),
    ];
    for (setting, layer, rules) in settings {
        for rule in rules {
            let Some(choice) = &rule.algorithm else { continue };
            let is_known_to =
                |layer| rule.all_collectives().any(|collective| id_of(layer, collective, choice).is_some());
            // `UCC_TUNE` hands one rule to every component, and it need suit only one of them.
            let is_inherited = tuning.hier_rules.contains(rule) && tuning.basic_rules.contains(rule);
            if !(is_known_to(layer) || is_inherited && (is_known_to(Layer::Hier) || is_known_to(Layer::Basic))) {
                let mut valid: Vec<_> = rule
                    .all_collectives()
                    .flat_map(|collective| ids(layer, collective))
                    .map(AlgorithmId::name)
                    .collect();
                valid.sort_unstable();
                valid.dedup();
                return Err(UnknownAlgorithm { setting, rule: rule.to_string(), valid });
            }
        }
    }
    Ok(())
}
