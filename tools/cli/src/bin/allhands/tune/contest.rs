//! Times each algorithm of one collective against the library's own choice.

use allhands_cl::{Algorithm, Layer, algorithms_for};
use allhands_cli::crew::Crew;
use allhands_cli::perf::{Call, Memory, Method, measure};
use allhands_core::settings::Config;
use allhands_core::{Collective, Context, Error, Options};
use anyhow::Result;

use super::rules::Rules;

/// About how long one measurement takes.
const BUDGET_MICROS: f64 = 20e3;
/// A challenger must win this many measurements in a row, each by this factor, so that noise writes no rule.
const ROUNDS: usize = 3;
const MARGIN: f64 = 1.05;

/// A context's tuning is fixed, so each entrant has its own.
pub struct Contest {
    default: Context,
    challengers: Vec<(&'static Algorithm, Context)>,
}

/// Every rank comes to the same outcome, since they share their timings.
pub struct Outcome {
    pub call: Call,
    pub default_micros: f64,
    /// The algorithm that beat the default, and its time.
    pub winner: Option<(&'static Algorithm, f64)>,
}

impl Contest {
    pub fn new(crew: &Crew, collective: Collective) -> Result<Self> {
        let context = |rules: Rules| Context::new(&mut &*crew, config(&rules), Options::default());
        let (ranks, has_levels) =
            (crew.team.size(), crew.node_sizes().len() > 1 || crew.context.settings().topology.is_some());
        let entrants = algorithms_for(collective).filter(|algorithm| algorithm.layer == Layer::Basic || has_levels);
        let challenger =
            |algorithm| Ok((algorithm, context(Rules::forcing(algorithm, &format!("{collective}:[{ranks}]")))?));
        Ok(Self { default: context(Rules::default())?, challengers: entrants.map(challenger).collect::<Result<_>>()? })
    }

    pub fn run(&self, call: Call) -> Result<Outcome> {
        let iterations = ((BUDGET_MICROS / median(&self.default, call, 5)?) as usize).clamp(9, 1000);
        let time = |context| median(context, call, iterations);
        let times = self.challengers.iter().map(|(algorithm, context)| Ok((time(context)?, *algorithm, context)));
        let best = times.collect::<Result<Vec<_>>>()?.into_iter().min_by(|left, right| left.0.total_cmp(&right.0));
        let (_, algorithm, context) = best.expect("every collective has a flat algorithm");
        let (mut default_micros, mut micros) = (f64::MAX, f64::MAX);
        for _ in 0..ROUNDS {
            (default_micros, micros) = (default_micros.min(time(&self.default)?), time(context)?);
            if micros * MARGIN > default_micros {
                return Ok(Outcome { call, default_micros, winner: None });
            }
        }
        Ok(Outcome { call, default_micros, winner: Some((algorithm, micros)) })
    }
}

pub fn method(iterations: usize) -> Method {
    Method {
        warmup: 2 + iterations / 10,
        iterations,
        root_shift: 0,
        buffer_sets: 1,
        seed: 0,
        memory: Memory::default(),
    }
}

/// The median time of the slowest rank.
fn median(context: &Context, call: Call, iterations: usize) -> Result<f64> {
    let crew = Crew::new(context)?;
    Ok(measure(&crew, &crew, call, &method(iterations))?.percentiles[0])
}

/// The user's settings, with these rules in the place of all their own.
fn config(rules: &Rules) -> Result<Config, Error> {
    let mut config = Config::from_env(None, None)?;
    ["TL_SHM_TUNE", "TL_TCP_TUNE", "TL_UCP_TUNE"].into_iter().try_for_each(|name| config.set(name, ""))?;
    rules.settings().into_iter().try_for_each(|(name, value)| config.set(name, &value))?;
    Ok(config)
}
