//! Times each algorithm of one collective against the library's own choice.

use allhands::{Context, Error};
use allhands_cl::{Algorithm, Layer, algorithms_for};
use allhands_cli::noise::Spread;
use allhands_cli::perf::{Call, Memory, Method, measure};
use allhands_cli::world::World;
use allhands_core::Collective;
use allhands_core::settings::Config;
use anyhow::Result;

use super::rules::Rules;

/// About how long one measurement takes.
const BUDGET_MICROS: f64 = 20e3;
/// A candidate must be faster in this many measurements in a row, each time by this factor, so that noise
/// writes no rule.
const REPEATS: usize = 3;
const MARGIN: f64 = 1.05;

/// A context's tuning is fixed, so each algorithm has its own.
pub struct Comparison {
    default: Context,
    candidates: Vec<Candidate>,
}

struct Candidate {
    algorithm: &'static Algorithm,
    context: Context,
}

/// Every rank comes to the same outcome, since they share their timings.
pub struct Outcome {
    pub call: Call,
    pub default_micros: f64,
    pub faster: Option<Faster>,
    /// That of the default's own timings, from before the candidates' until after them.
    pub spread: Spread,
}

/// An algorithm that is faster than the default.
#[derive(Clone, Copy)]
pub struct Faster {
    pub algorithm: &'static Algorithm,
    pub micros: f64,
}

impl Comparison {
    pub fn new(world: &World, collective: Collective) -> Result<Self> {
        let context = |rules: Rules| -> Result<Context> {
            let config = world.agree(config(&rules).map_err(Into::into))?;
            Ok(Context::with_shared_bytes(&mut &*world, config, 0)?)
        };
        let ranks = world.team.size();
        let has_levels = world.team.core().has_levels();
        let applicable = algorithms_for(collective).filter(|algorithm| algorithm.layer == Layer::Basic || has_levels);
        let default = context(Rules::default())?;
        let mut candidates = Vec::new();
        for algorithm in applicable {
            let rules = Rules::forcing(algorithm, &format!("{collective}:[{ranks}]"));
            candidates.push(Candidate { algorithm, context: context(rules)? });
        }
        Ok(Self { default, candidates })
    }

    pub fn run(&self, call: Call) -> Result<Outcome> {
        let iterations = ((BUDGET_MICROS / median(&self.default, call, 5)?) as usize).clamp(9, 1000);
        let time = |context| median(context, call, iterations);
        let mut defaults = vec![time(&self.default)?];
        let mut timed = Vec::new();
        for candidate in &self.candidates {
            timed.push((candidate, time(&candidate.context)?));
        }
        let fastest = timed.into_iter().min_by(|(_, left), (_, right)| left.total_cmp(right));
        let (best, _) = fastest.expect("every collective has a flat algorithm");
        let mut default_micros = f64::MAX;
        let mut faster = None;
        for _ in 0..REPEATS {
            let latest = time(&self.default)?;
            defaults.push(latest);
            default_micros = default_micros.min(latest);
            let micros = time(&best.context)?;
            faster = (micros * MARGIN <= default_micros).then_some(Faster { algorithm: best.algorithm, micros });
            if faster.is_none() {
                break;
            }
        }
        defaults.push(time(&self.default)?);
        Ok(Outcome { call, default_micros, faster, spread: Spread::of(&defaults) })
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
    let world = World::new(context);
    Ok(measure(&world, &world, call, &method(iterations))?.percentiles[0])
}

/// The user's settings, with these rules in the place of all their own.
fn config(rules: &Rules) -> Result<Config, Error> {
    let mut config = Config::from_env(None, None)?;
    for name in ["TL_SHM_TUNE", "TL_TCP_TUNE", "TL_UCP_TUNE"] {
        config.set(name, "")?;
    }
    for (name, value) in rules.settings() {
        config.set(name, &value)?;
    }
    Ok(config)
}
