//! The transport contract, checked on every transport. One thread plays all ranks, so orders of events are exact.
//!
//! Each rig runs in a copy of this program, since UCX and the fake CUDA driver are chosen by variables. The rigs over
//! UCX are left out if that cannot be loaded; `ALLHANDS_UCX_LIBRARY` names a copy, and `ALLHANDS_TEST_LIBRARY_PATH` the
//! folder with its other parts. Arguments pick the cases whose `rig/case` contains them. The simulator's always run,
//! because all other outcomes are compared with theirs.

mod cases;
mod job;
#[allow(dead_code, reason = "the GPU tests use the rest")]
#[path = "../gpu/network.rs"]
mod network;
mod outcomes;
mod rigs;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, panic};

use allhands::launch::Launcher;
use cases::{CASES, Case};
use rigs::{BUDGETS, RIGS, Rig, Setup};

const TIME_LIMIT: Duration = Duration::from_secs(120);
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn main() -> ExitCode {
    let has_passed = match env::var("ALLHANDS_TEST_RIG") {
        Ok(name) => run_cases(RIGS.iter().find(|rig| rig.name == name).expect("a known rig")),
        Err(_) => run_rigs(),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn wanted_cases(rig: &Rig) -> Vec<&'static Case> {
    let filters: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_picked = |case: &Case| filters.iter().any(|filter| format!("{}/{}", rig.name, case.name).contains(filter));
    CASES.iter().filter(|case| filters.is_empty() || rig.is_simulated() || is_picked(case)).collect()
}

fn run_rigs() -> bool {
    let mut rigs: Vec<_> = RIGS.iter().filter(|rig| !wanted_cases(rig).is_empty()).collect();
    let wanted = rigs.len();
    if rigs.iter().any(|rig| rig.needs_ucx())
        && let Some(reason) = network::why_no_ucx()
    {
        println!("the rigs over UCX are left out: {reason}");
        rigs.retain(|rig| !rig.needs_ucx());
    }
    let fake = rigs.iter().any(|rig| rig.is_on_gpu()).then(build_fake);
    let mut failures = 0;
    let mut simulated = BTreeSet::new();
    let mut real = Vec::new();
    for rig in &rigs {
        match run_rig(rig, fake.as_deref().filter(|_| rig.is_on_gpu())) {
            Some(kinds) if rig.is_simulated() => simulated.extend(kinds),
            Some(kinds) => real.push((rig.name, kinds)),
            None => failures += 1,
        }
    }
    let is_covered = outcomes::are_covered(&simulated, &real);
    println!("{} rigs, {failures} failed, {} left out", rigs.len(), wanted - rigs.len());
    failures == 0 && is_covered
}

/// Gives the kinds of outcome that a rig has produced, if all its cases have passed.
fn run_rig(rig: &Rig, fake: Option<&Path>) -> Option<BTreeSet<String>> {
    let started = Instant::now();
    let report = Path::new(SCRATCH).join(format!("conformance-{}", std::process::id()));
    let ucx = env::var_os("ALLHANDS_TEST_LIBRARY_PATH").map(PathBuf::from);
    let libraries = env::join_paths(fake.into_iter().chain(ucx.as_deref())).unwrap();
    let command = |_| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(env::args().skip(1)).env("ALLHANDS_TEST_RIG", rig.name).env("ALLHANDS_TEST_REPORT", &report);
        command.envs(rig.settings()).envs((!libraries.is_empty()).then_some(("LD_LIBRARY_PATH", &libraries)));
        command
    };
    let launcher = Launcher::new(1).time_limit(TIME_LIMIT);
    let code = launcher.start(command).and_then(|mut process| process.wait()).unwrap().exit_code();
    let kinds = fs::read_to_string(&report).map(|text| text.lines().map(str::to_owned).collect());
    let _ = fs::remove_file(&report);
    let result = if code == 0 { "ok".to_owned() } else { format!("FAILED with status {code}") };
    println!("rig {} ... {result} ({:.1?})", rig.name, started.elapsed());
    (code == 0).then(|| kinds.expect("a rig that passes leaves a report"))
}

fn run_cases(rig: &'static Rig) -> bool {
    if rig.needs_ucx() {
        println!("{}", allhands_tl::ucp::probe(rigs::ucx_library().as_deref()).unwrap());
    }
    let mut has_passed = true;
    for case in wanted_cases(rig) {
        let setups = BUDGETS.into_iter().flat_map(|budget| rig.seeds().map(move |seed| Setup { rig, budget, seed }));
        for setup in setups.filter(case.applies) {
            if panic::catch_unwind(|| (case.body)(setup)).is_err() {
                println!("case {}/{} FAILED with budget {} and seed {}", rig.name, case.name, setup.budget, setup.seed);
                has_passed = false;
            }
        }
    }
    fs::write(env::var_os("ALLHANDS_TEST_REPORT").unwrap(), outcomes::report()).unwrap();
    has_passed
}

fn build_fake() -> PathBuf {
    let folder = Path::new(SCRATCH).join("fake-gpu");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/fake/build");
    assert!(Command::new(script).arg(&folder).status().unwrap().success());
    folder
}
