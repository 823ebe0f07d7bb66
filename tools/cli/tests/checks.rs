//! The benchmark's check accepts every right result, and no wrong one.

use std::cell::Cell;

use allhands::{Config, Identity, Rendezvous};
use allhands::{Context, Datatype, Op};
use allhands_cli::elements::Elements;
use allhands_cli::exit::Quiet;
use allhands_cli::perf::{Backend, Buffers, Call, Memory, Method, Runner, measure};
use allhands_cli::world::World;
use allhands_core::Collective;
use anyhow::Result;

/// Runs `work` on a thread for each rank.
fn on_ranks(name: &str, size: usize, work: impl Fn(&World) + Sync) {
    let run = |rank| {
        let job = format!("{name}-{size}-{}", std::process::id());
        let config = Config::from_vars([("ALLHANDS_TIMEOUT", "30")], None, None).unwrap();
        let identity = Identity { rank, size, job, spans_hosts: false, first_host: None };
        let mut rendezvous = Rendezvous::meet(&identity, &config.settings()).unwrap();
        work(&World::new(&Context::new(&mut rendezvous, config).unwrap()));
    };
    std::thread::scope(|scope| {
        for rank in 0..size {
            scope.spawn(move || run(rank));
        }
    });
}

fn call(world: &World, collective: Collective, elements: Elements) -> Call {
    let rank = world.team.rank();
    let ranks = world.team.size();
    Call { collective, count: 1100, elements, in_place: false, persistent: false, root: 1, rank, ranks }
}

fn method() -> Method {
    Method { warmup: 0, iterations: 1, root_shift: 0, buffer_sets: 1, seed: 7, memory: Memory::default() }
}

fn all_elements() -> impl Iterator<Item = Elements> {
    let pairs = Datatype::ALL.into_iter().flat_map(|datatype| Op::ALL.map(|op| (datatype, op)));
    let typed = pairs.flat_map(|(datatype, op)| [Elements::Numbers(datatype, op), Elements::Located(datatype, op)]);
    typed.chain(Op::ALL.map(Elements::Bools)).chain([Elements::AffineMaps]).filter(|elements| elements.is_defined())
}

#[test]
fn every_defined_reduction_passes() {
    for size in [3, 18] {
        on_ranks("reductions", size, |world| {
            // Only the narrow types come near the limits of their range and precision.
            for elements in all_elements().filter(|elements| size < 16 || elements.size() <= 2) {
                let is_average = elements.op() == Some(Op::Avg);
                for collective in
                    [Collective::Allreduce, Collective::Exscan].into_iter().take(2 - usize::from(is_average))
                {
                    let outcome = measure(world, world, call(world, collective, elements), &method());
                    assert!(outcome.is_ok(), "{collective} of {elements:?}: {outcome:?}");
                }
            }
        });
    }
}

/// Allhands, but each run after the first `correct_runs` goes wrong.
struct Faulty<'a> {
    world: &'a World,
    correct_runs: usize,
    fault: fn(&Runner, &Buffers) -> Result<()>,
}

impl Backend for Faulty<'_> {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn any(&self, flag: bool) -> Result<bool> {
        self.world.any(flag)
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        let run = self.world.prepare(call, buffers)?;
        let runs = Cell::new(0);
        Ok(Box::new(
            move || if runs.replace(runs.get() + 1) < self.correct_runs { run() } else { (self.fault)(&run, buffers) },
        ))
    }
}

fn do_nothing(_: &Runner, _: &Buffers) -> Result<()> {
    Ok(())
}

fn flip_last_bit(run: &Runner, buffers: &Buffers) -> Result<()> {
    run()?;
    // SAFETY: the buffer is live and idle, and the byte lies in it.
    unsafe {
        let output = buffers.dst.region();
        if let Some(last_element) = output.len().checked_sub(4) {
            *output.start().add(last_element) ^= 1;
        }
    }
    Ok(())
}

#[test]
fn a_wrong_result_fails_every_rank_and_is_explained_once() {
    on_ranks("faults", 3, |world| {
        for collective in Collective::ALL.into_iter().filter(|collective| !collective.is_dataless()) {
            for (correct_runs, fault) in
                [(0, do_nothing as fn(&Runner, &Buffers) -> _), (1, do_nothing), (1, flip_last_bit)]
            {
                let call = call(world, collective, Elements::Numbers(Datatype::Float32, Op::Sum));
                let error = measure(world, &Faulty { world, correct_runs, fault }, call, &method()).unwrap_err();
                assert!(error.is::<Quiet>(), "a rank may leave only once the error has been printed");
                let mut explanations = [u64::from(format!("{error:#}").contains("1100 float32 is wrong: on rank"))];
                world.allreduce(Op::Sum, &mut explanations).unwrap();
                assert_eq!(explanations, [1], "{collective}: {error:#}");
            }
        }
    });
}
