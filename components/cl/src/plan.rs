//! Turns a call into a plan: chooses, pipelines, and wraps the algorithm in what its arithmetic needs.

use allhands_schedule::{Builder, Collective, Graph, Plan, Span};
use allhands_settings::TransportName;

use crate::blocks::{Args, Pack};
use crate::planner::{Planner, Selector};
use crate::select::{Query, shares_counts};
use crate::{Aliasing, Call, Choice, Group, Layer, Policy, Precision, Refusal, pipelining};

/// A plan and how it came about.
#[derive(Debug)]
pub struct Planned {
    /// This rank's share.
    pub plan: Plan,
    /// The algorithm, which is the same on all ranks.
    pub choice: Choice,
}

impl Policy<'_> {
    /// The plan of `call` for one member of `team`.
    pub fn plan(&self, team: Group, call: &Call) -> Result<Planned, Refusal> {
        Ok(self.plan_with(self.choose(team, call)?, team, call))
    }

    /// The same for a call that is one stage of another, which no score can forbid.
    pub fn plan_stage(&self, team: Group, call: &Call) -> Planned {
        self.plan_with(self.choose_stage(&Query::about(team, call)), team, call)
    }

    /// Each rendezvous of UCX or an MPI takes several small messages besides the data. Our TCP has no such cost, and is faster
    /// with messages that stay in cache.
    pub(crate) fn prefers_large_messages(&self) -> bool {
        self.network != TransportName::Tcp
    }

    pub(crate) fn plan_with(&self, choice: Choice, team: Group, call: &Call) -> Planned {
        let pipeline = pipelining::for_call(self, team, call.shape, choice);
        // The largest messages wait for their receives. Where only its two ends know a block's length, one that is too
        // long would then never be reported.
        let has_private_counts = call.shape.collective.is_uneven() && !shares_counts(call.shape.collective);
        let has_large_messages = self.prefers_large_messages() && !has_private_counts;
        let graph_of = |bytes| {
            let mut planner =
                Planner { builder: Builder::default(), shape: call.shape, selector: self, has_large_messages };
            let fragment = call.fragment(team.size, bytes);
            self.add_call(&mut planner, team, choice, fragment.args(team.me, team.size));
            planner.builder.finish()
        };
        let plan = match call.shape.bytes {
            0 if !call.shape.collective.is_uneven() => Plan::plain(Graph::default()),
            bytes => Plan::pipelined(bytes, pipeline, graph_of),
        };
        Planned { plan, choice }
    }

    /// Adds the algorithm, and moves an in-place result to where the caller expects it.
    fn add_call(&self, p: &mut Planner, team: Group, choice: Choice, args: Args) {
        if p.shape.aliasing != Aliasing::InPlaceAtStart || args.dst.whole().offset == 0 {
            return self.add_with_average(p, team, choice, args);
        }
        let own = args.dst.whole();
        let start = Span { offset: 0, ..own };
        // Every algorithm is done with the earlier blocks before it writes its own, so the result may replace them.
        if start.end() <= own.offset {
            return self.add_with_average(p, team, choice, Args { dst: start.into(), ..args });
        }
        let result = p.builder.scratch(own.len);
        self.add_with_average(p, team, choice, Args { dst: result.into(), ..args });
        p.begin_stage("move", team);
        p.builder.copy(result, start);
    }

    /// Divides once: in the only fold if there is just one, otherwise last, or first where the sum could overflow.
    fn add_with_average(&self, p: &mut Planner, team: Group, choice: Choice, args: Args) {
        let collective = p.shape.collective;
        if !p.shape.average || team.size == 1 {
            add_algorithm(p, collective, choice, team, args);
        } else if choice.folds_once(team.size) && !self.tuning.reproducible {
            p.builder.divide_in_folds();
            add_algorithm(p, collective, choice, team, args);
        } else if p.shape.precision == Precision::Float16 {
            p.begin_stage("divide", team);
            let blocks = if matches!(collective, Collective::Allreduce | Collective::Reduce) { 1 } else { team.size };
            let shares = Pack::new(&mut p.builder, (0..blocks).map(|block| args.src.at(block).len));
            for block in 0..blocks {
                p.builder.divide(args.src.at(block), shares.blocks().at(block));
            }
            add_algorithm(p, collective, choice, team, Args { src: shares.blocks(), ..args });
        } else {
            add_algorithm(p, collective, choice, team, args);
            p.begin_stage("divide", team);
            p.builder.divide(args.dst.whole(), args.dst.whole());
        }
    }
}

impl Selector for Policy<'_> {
    fn add_best(&self, p: &mut Planner, collective: Collective, group: Group, bytes: usize, args: Args) {
        let choice = self.choose_stage(&Query { collective, group, bytes, precision: p.shape.precision });
        add_algorithm(p, collective, choice, group, args);
    }
}

/// A flat algorithm is one stage. A hierarchical one begins its own.
fn add_algorithm(p: &mut Planner, collective: Collective, choice: Choice, group: Group, args: Args) {
    if choice.algorithm.layer == Layer::Basic {
        let label = format!("{collective}@{choice}");
        if choice.algorithm.relays && group.size > 2 {
            p.begin_stage(&label, group);
        } else {
            p.begin_direct_stage(&label, group);
        }
    }
    (choice.algorithm.build)(p, group, Args { radix: choice.radix, ..args });
}
