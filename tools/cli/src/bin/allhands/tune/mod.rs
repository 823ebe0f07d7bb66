//! `allhands tune`: times every algorithm, and writes rules for the sizes at which one beats the library's own choice.

mod comparison;
mod conf_file;
mod rules;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use allhands_cli::flags::Calls;
use allhands_cli::output::{cannot_write, check_writable};
use allhands_cli::perf::{Call, Memory};
use allhands_cli::words::{counted, short_size, shown};
use allhands_cli::world::World;
use allhands_cli::{interrupt, noise};
use allhands_core::Collective::{Alltoallv, Gatherv, NeighborAlltoallv, Scatterv};
use allhands_core::report;
use anyhow::{Context, Result, ensure};
use clap::Args;
use comparison::{Comparison, Faster, Outcome};

use crate::ranks::Ranks;

#[derive(Args)]
#[command(mut_arg("collectives", |flag| flag.default_value("allreduce,bcast,reduce,allgather,reduce_scatter,alltoall")))]
#[command(mut_arg("begin", |flag| flag.default_value("1").help("The fewest elements in the vector or in a block")))]
#[command(mut_arg("end", |flag| flag.default_value("1M").help("The most elements")))]
#[command(mut_arg("factor", |flag| flag.default_value("4")))]
pub struct Flags {
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    calls: Calls,
    /// The file to write
    #[arg(long, value_name = "FILE", default_value = "ucc.conf")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn main(flags: &Flags) -> Result<()> {
    flags.calls.check()?;
    let Some(member) = flags.ranks.start(|_| flags.check_output())? else { return Ok(()) };
    let context = member.join(0)?;
    let world = World::new(&context);
    interrupt::catch()?;
    let calls = flags.calls(&world);
    let nodes = world.node_sizes();
    let ranks = context.size();
    let ppn = nodes.iter().copied().max().unwrap_or(1);
    world.on_root(|| flags.check(&calls, ranks))?;
    let footprint = calls.iter().map(|call| comparison::method(1).footprint(*call)).max().unwrap_or(0);
    world.agree(Memory::default().check_free_memory(footprint.saturating_mul(ppn)))?;

    let mut outcomes = Vec::new();
    world.on_root(|| print(["Collective", "Size", "Default, us", "Best, us", "Rule"].map(String::from)))?;
    for calls in calls.chunk_by(|left, right| left.collective == right.collective) {
        let comparison = Comparison::new(&world, calls[0].collective)?;
        for call in calls {
            let outcome = comparison.run(*call)?;
            world.on_root(|| print(row(&outcome)))?;
            outcomes.push(outcome);
        }
    }
    let spreads: Vec<_> = outcomes.iter().map(|outcome| outcome.spread).collect();
    let warning = noise::warning(&spreads);
    world.on_root(|| {
        flags.save(&conf_file::text(&outcomes, warning.as_deref(), ranks, ppn, nodes.len()), &outcomes)?;
        if let Some(warning) = &warning {
            report(format_args!("warning: {warning}"));
        }
        Ok(())
    })
}

impl Flags {
    /// Ranks do not agree on the size of the calls that are left out, so no rule could tell their sizes apart.
    fn calls(&self, world: &World) -> Vec<Call> {
        let rank = world.team.rank();
        let ranks = world.team.size();
        let call = |collective, count| Call {
            collective,
            count,
            elements: self.calls.elements(collective),
            in_place: false,
            persistent: false,
            root: 0,
            rank,
            ranks,
        };
        let tunable = self
            .calls
            .collectives()
            .into_iter()
            .filter(|kind| !matches!(kind, Alltoallv | Gatherv | Scatterv | NeighborAlltoallv));
        tunable.flat_map(|kind| self.calls.counts(kind).into_iter().map(move |count| call(kind, count))).collect()
    }

    fn check(&self, calls: &[Call], ranks: usize) -> Result<()> {
        ensure!(ranks > 1, "one rank has nothing to tune; pass --ranks N, or start this under mpirun or srun");
        ensure!(
            !calls.is_empty(),
            "neighbor_alltoallv, alltoallv, gatherv and scatterv cannot be tuned by size; name another collective"
        );
        self.check_output()
    }

    fn check_output(&self) -> Result<()> {
        let is_free = self.force || self.output.symlink_metadata().is_err();
        ensure!(is_free, "{} exists; pass --force to replace it, or --output FILE", shown(&self.output));
        check_writable(&self.output)
    }

    fn save(&self, text: &str, outcomes: &[Outcome]) -> Result<()> {
        let file = if self.force { File::create(&self.output) } else { File::create_new(&self.output) };
        file.and_then(|mut file| file.write_all(text.as_bytes())).with_context(|| cannot_write(&self.output))?;
        let wins = outcomes.iter().filter(|outcome| outcome.faster.is_some()).count();
        let sizes = counted(outcomes.len(), "size");
        let path = shown(&std::path::absolute(&self.output)?);
        Ok(writeln!(
            io::stdout(),
            "\nAnother algorithm won at {wins} of {sizes}. To use the rules: export UCC_CONFIG_FILE={path}"
        )?)
    }
}

fn row(Outcome { call, default_micros, faster, spread }: &Outcome) -> [String; 5] {
    let (rule, micros) = match faster {
        Some(Faster { algorithm, micros }) => (format!("{} {}", algorithm.layer.name(), algorithm.id), micros),
        None => ("-".to_owned(), default_micros),
    };
    let noise = if spread.is_noisy() {
        format!("  (noisy: timings differ by {:.0}%)", spread.percent())
    } else {
        String::new()
    };
    [
        call.collective.to_string(),
        short_size(call.bytes()),
        format!("{default_micros:.2}"),
        format!("{micros:.2}"),
        rule + &noise,
    ]
}

fn print([collective, size, default, best, rule]: [String; 5]) -> Result<()> {
    Ok(writeln!(io::stdout(), "{collective:<15} {size:>9} {default:>12} {best:>12}  {rule}")?)
}
