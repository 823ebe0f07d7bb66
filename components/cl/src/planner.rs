//! Turns a call into a plan: chooses, pipelines, and wraps the algorithm in what its arithmetic needs.

use allhands_schedule::{Builder, Collective, Graph, Plan, Span, Streaming};

use crate::blocks::{Blocks, Pack};
use crate::select::Question;
use crate::{Aliasing, Call, Choice, Group, Layer, Policy, Precision, Refusal, Shape, pipelining};

/// The operands of an algorithm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Args<'a> {
    pub root: usize,
    pub src: Blocks<'a>,
    pub dst: Blocks<'a>,
    pub radix: usize,
}

impl<'a> Args<'a> {
    pub fn new(root: usize, src: impl Into<Blocks<'a>>, dst: impl Into<Blocks<'a>>) -> Self {
        Self { root, src: src.into(), dst: dst.into(), radix: 2 }
    }

    /// The input and the output, where each is one vector.
    pub fn vectors(self) -> (Span, Span) {
        (self.src.whole(), self.dst.whole())
    }
}

/// A plan and how it came about.
#[derive(Debug)]
pub struct Planned {
    /// This rank's share.
    pub plan: Plan,
    /// The algorithm, which is the same on all ranks.
    pub choice: Choice,
}

/// The graph under construction, and the means to run whole collectives inside it.
pub(crate) struct Planner<'a> {
    pub builder: Builder,
    policy: &'a Policy<'a>,
    shape: Shape,
}

impl Policy<'_> {
    /// The plan of `call` for one member of `team`.
    pub fn plan(&self, team: Group, call: &Call) -> Result<Planned, Refusal> {
        let choice = self.choose(team, call)?;
        let pipeline = pipelining::for_call(self.tuning, team, call.shape, choice);
        let fragment = |bytes| {
            let mut planner = Planner { builder: Builder::default(), policy: self, shape: call.shape };
            planner.whole_call(team, choice, call.fragment(team.size, bytes).args(team.me, team.size));
            planner.builder.finish()
        };
        let plan = match call.shape.bytes {
            0 if !call.shape.collective.is_uneven() => Plan::plain(Graph::default()),
            bytes => Plan::pipelined(bytes, pipeline, fragment),
        };
        Ok(Planned { plan, choice })
    }
}

impl Planner<'_> {
    /// The bytes that must stay together.
    pub fn element(&self) -> usize {
        self.shape.element as usize
    }

    /// `whole` as one block for each of `parts`.
    pub fn split(&self, whole: Span, parts: usize) -> Blocks<'static> {
        Blocks::split(whole, parts, self.element())
    }

    /// Adds a collective on a subgroup, with the algorithm that suits it best. All members must agree on `bytes`.
    pub fn run(&mut self, collective: Collective, group: Group, bytes: usize, args: Args) {
        let choice = self.policy.choose_stage(&Question { collective, group, bytes, precision: self.shape.precision });
        self.apply(collective, choice, group, args);
    }

    /// Starts a stage whose messages stay within `group`.
    pub fn begin_stage(&mut self, label: &str, group: Group) {
        let Streaming { chunk, window } = group.link().streaming(group.size);
        let chunk = (chunk - chunk % self.element()).max(self.element());
        self.builder.begin_stage(label.to_owned(), Streaming { chunk, window });
    }

    fn apply(&mut self, collective: Collective, choice: Choice, group: Group, args: Args) {
        if choice.algorithm.layer == Layer::Basic {
            self.begin_stage(&format!("{collective}@{choice}"), group);
        }
        (choice.algorithm.build)(self, group, Args { radix: choice.radix, ..args });
    }

    fn whole_call(&mut self, team: Group, choice: Choice, args: Args) {
        if self.shape.aliasing != Aliasing::InPlaceAtStart || args.dst.whole().offset == 0 {
            return self.averaged(team, choice, args);
        }
        let own = args.dst.whole();
        let start = Span { offset: 0, ..own };
        // Every algorithm is done with the earlier blocks before it writes its own, so the result may replace them.
        if start.end() <= own.offset {
            return self.averaged(team, choice, Args { dst: start.into(), ..args });
        }
        let result = self.builder.scratch(own.len);
        self.averaged(team, choice, Args { dst: result.into(), ..args });
        self.begin_stage("move", team);
        self.builder.copy(result, start);
    }

    /// Divides once: in the only fold if there is just one, otherwise last, or first where the sum could overflow.
    fn averaged(&mut self, team: Group, choice: Choice, args: Args) {
        let collective = self.shape.collective;
        if !self.shape.average || team.size == 1 {
            self.apply(collective, choice, team, args);
        } else if choice.folds_once(team.size) && !self.policy.tuning.reproducible {
            self.builder.divide_in_folds();
            self.apply(collective, choice, team, args);
        } else if self.shape.precision == Precision::Float16 {
            self.begin_stage("divide", team);
            let blocks = if matches!(collective, Collective::Allreduce | Collective::Reduce) { 1 } else { team.size };
            let shares = Pack::new(&mut self.builder, (0..blocks).map(|block| args.src.at(block).len));
            (0..blocks).for_each(|block| self.builder.divide(args.src.at(block), shares.blocks().at(block)));
            self.apply(collective, choice, team, Args { src: shares.blocks(), ..args });
        } else {
            self.apply(collective, choice, team, args);
            self.begin_stage("divide", team);
            self.builder.divide(args.dst.whole(), args.dst.whole());
        }
    }
}
