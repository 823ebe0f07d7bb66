//! The serial reference: what each collective takes and gives. It shares no code with the planner.

use allhands_cl::{Aliasing, Call, Precision, Shape};
use allhands_schedule::Collective::*;
use allhands_schedule::{Slot, Span};

use crate::data::{Contributions, Run};
use crate::{Operation, Violation};

/// Whose input some output holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Member(usize),
    /// The reduction of this many, from the first member on.
    First(usize),
}

/// A range of the output and what it must hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expected {
    pub span: Span,
    pub source: Source,
    pub origin: usize,
}

/// One member's side of an operation.
pub(crate) struct Role {
    pub call: Call,
    pub inputs: Vec<Span>,
    pub outputs: Vec<Expected>,
}

/// The roles of all members.
pub(crate) fn roles(operation: &Operation, ranks: usize) -> Vec<Role> {
    let has_blocks = !matches!(
        operation.collective,
        Allreduce | Barrier | Bcast | Fanout | Reduce | Fanin | Scan | Exscan | NeighborAlltoallv
    );
    let blocks = operation.blocks(Slot::Dst, if has_blocks { ranks } else { 0 }, |member| operation.bytes(member));
    let mut team = Team { operation, ranks, blocks, outgoing: Vec::new() };
    if matches!(operation.collective, Alltoall | Alltoallv) {
        let of = |from| operation.blocks(team.input_slot(from), ranks, |to| operation.bytes_between(from, to));
        team.outgoing = (0..ranks).map(of).collect();
    }
    if operation.collective == NeighborAlltoallv {
        let of = |from| operation.blocks(Slot::Src, operation.offsets.len(), |block| operation.bytes(2 * from + block));
        team.outgoing = (0..ranks).map(of).collect();
    }
    (0..ranks).map(|me| team.role(me)).collect()
}

struct Team<'a> {
    operation: &'a Operation,
    ranks: usize,
    /// Each member's block, in a buffer that holds them all.
    blocks: Vec<Span>,
    /// The blocks of an alltoall or a neighbour exchange, by sender.
    outgoing: Vec<Vec<Span>>,
}

impl Team<'_> {
    fn role(&self, me: usize) -> Role {
        let inputs = self.inputs(me);
        let outputs = self.outputs(me);
        let Operation { collective, root, precision, .. } = *self.operation;
        let mut call = Call::from(Shape {
            collective,
            root: if collective.is_rooted() { root as u32 } else { 0 },
            bytes: if matches!(collective, Alltoallv | NeighborAlltoallv) { 0 } else { self.operation.bytes(me) },
            element: self.operation.grain() as u32,
            precision: if collective.reduces() { precision } else { Precision::Exact },
            average: self.operation.is_average(),
            aliasing: self.operation.aliasing_of(me),
        });
        if matches!(collective, Alltoallv | NeighborAlltoallv | ReduceScatterv | Scatterv) {
            call.src_blocks.clone_from(&inputs);
        }
        if matches!(collective, Alltoallv | NeighborAlltoallv | Allgatherv | Gatherv) {
            call.dst_blocks = outputs.iter().map(|output| output.span).collect();
        }
        if collective == NeighborAlltoallv {
            call.targets = self.operation.neighbors(me, 1, self.ranks);
            call.sources = self.operation.neighbors(me, -1, self.ranks);
        }
        Role { call, inputs, outputs }
    }

    fn inputs(&self, me: usize) -> Vec<Span> {
        let all_blocks = |slot| self.blocks.iter().map(|block| Span { slot, ..*block }).collect();
        match self.operation.collective {
            Bcast | Fanout | Scatter | Scatterv if me != self.operation.root => vec![],
            Bcast | Fanout => vec![self.vector(me, Slot::Dst)],
            Allreduce | Barrier | Reduce | Fanin | Scan | Exscan => vec![self.vector(me, self.input_slot(me))],
            Allgather | Allgatherv | Gather | Gatherv => vec![self.gathered(me)],
            Scatter | Scatterv => all_blocks(Slot::Src),
            ReduceScatter | ReduceScatterv => all_blocks(self.input_slot(me)),
            Alltoall | Alltoallv | NeighborAlltoallv => self.outgoing[me].clone(),
        }
    }

    fn outputs(&self, me: usize) -> Vec<Expected> {
        let Operation { collective, root, .. } = *self.operation;
        let vector = self.vector(me, Slot::Dst);
        let aliasing = self.operation.aliasing_of(me);
        let one = |span, source, origin| vec![Expected { span, source, origin }];
        let from_each = |blocks: &[Span], origin: &dyn Fn(usize) -> Span| {
            let expect =
                |from| Expected { span: blocks[from], source: Source::Member(from), origin: origin(from).offset };
            (0..self.ranks).map(expect).collect()
        };
        match collective {
            Reduce | Fanin | Gather | Gatherv if me != root => vec![],
            Bcast | Fanout if me == root => vec![],
            Scatter | Scatterv if aliasing == Aliasing::InPlace => vec![],
            Allreduce | Barrier | Reduce | Fanin => one(vector, Source::First(self.ranks), 0),
            Exscan if me == 0 => vec![],
            Exscan => one(vector, Source::First(me), 0),
            Scan => one(vector, Source::First(me + 1), 0),
            Bcast | Fanout => one(vector, Source::Member(root), 0),
            Scatter | Scatterv => one(vector, Source::Member(root), self.blocks[me].offset),
            ReduceScatter | ReduceScatterv => {
                let own = self.blocks[me];
                one(if aliasing == Aliasing::InPlace { own } else { vector }, Source::First(self.ranks), own.offset)
            }
            Allgather | Allgatherv | Gather | Gatherv => from_each(&self.blocks, &|from| self.gathered(from)),
            Alltoall | Alltoallv => {
                let incoming = self.operation.blocks(Slot::Dst, self.ranks, |from| self.outgoing[from][me].len);
                from_each(&incoming, &|from| self.outgoing[from][me])
            }
            NeighborAlltoallv => {
                let sources = self.operation.neighbors(me, -1, self.ranks);
                let sent = |block: usize| self.outgoing[sources[block]][block];
                let incoming = self.operation.blocks(Slot::Dst, sources.len(), |block| sent(block).len);
                let expect = |(block, span): (usize, Span)| Expected {
                    span,
                    source: Source::Member(sources[block]),
                    origin: sent(block).offset,
                };
                incoming.into_iter().enumerate().map(expect).collect()
            }
        }
    }

    fn input_slot(&self, member: usize) -> Slot {
        if self.operation.aliasing_of(member) == Aliasing::Separate { Slot::Src } else { Slot::Dst }
    }

    fn vector(&self, member: usize, slot: Slot) -> Span {
        Span::new(slot, 0, self.operation.bytes(member))
    }

    /// Where a member keeps its share of a gather.
    fn gathered(&self, member: usize) -> Span {
        if self.input_slot(member) == Slot::Dst { self.blocks[member] } else { self.vector(member, Slot::Src) }
    }
}

impl Expected {
    /// Compares the runs that were found in this range.
    pub fn check(&self, runs: &[Run], expected: Contributions, divisions: u8) -> Result<(), Violation> {
        let mut done = 0;
        for Run { start, len, origin, value } in runs {
            let at = self.span.offset + done;
            let found = value.contributions;
            if *start != done {
                break;
            } else if found.count != expected.count {
                return Err(Violation::Miscounted { at, found: found.count, expected: expected.count });
            } else if found != expected {
                return Err(Violation::WrongContributors { at });
            } else if *origin != self.origin + done {
                return Err(Violation::Misplaced { at, found: *origin, expected: self.origin + done });
            } else if value.divisions != divisions {
                return Err(Violation::Misdivided { at, found: value.divisions, expected: divisions });
            }
            done += len;
        }
        if done == self.span.len { Ok(()) } else { Err(Violation::Unwritten { at: self.span.offset + done }) }
    }
}

#[cfg(test)]
mod tests {
    use allhands_cl::{BlockId, FusedStep, plan_fused};
    use allhands_schedule::Collective;

    use super::*;

    /// The member and the offset of each input that a step puts into its output at this place.
    fn sources(step: &FusedStep, place: usize, reduces: bool, blocks: &[[Vec<Span>; 2]]) -> Vec<(usize, usize)> {
        let inputs = if reduces || step.inputs.len() == 1 { &step.inputs[..] } else { &step.inputs[place..=place] };
        inputs.iter().map(|input| (input.member, blocks[input.member][0][input.number].offset)).collect()
    }

    fn check_fused_plan(operation: &Operation, ranks: usize) {
        let roles = roles(operation, ranks);
        let blocks = Vec::from_iter(roles.iter().enumerate().map(|(me, role)| role.call.blocks(me, ranks)));
        let span = |id: BlockId, side: usize| blocks[id.member][side].get(id.number).copied().unwrap_or(Span::EMPTY);
        let mut writes = vec![Vec::new(); ranks];
        for step in plan_fused(operation.collective, operation.root, ranks, |id| span(id, 0) == span(id, 1)) {
            for (place, output) in step.outputs.iter().enumerate() {
                let sources = sources(&step, place, operation.collective.reduces(), &blocks);
                writes[output.member].push((span(*output, 1), sources));
            }
        }
        for (role, writes) in roles.iter().zip(&writes) {
            for Expected { span, source, origin } in role.outputs.iter().filter(|output| output.span.len > 0) {
                let members = match *source {
                    Source::Member(member) => member..member + 1,
                    Source::First(count) => 0..count,
                };
                let found = Vec::from_iter(writes.iter().filter(|write| write.0 == *span).map(|write| &write.1[..]));
                let expected = Vec::from_iter(members.map(|member| (member, *origin)));
                assert_eq!(found, [expected], "{operation:?} on {ranks} ranks");
            }
        }
    }

    #[test]
    fn fused_plans_write_each_output_once_from_the_right_inputs() {
        let has_plan = |kind: &Collective| !kind.is_dataless() && !kind.is_scan() && *kind != NeighborAlltoallv;
        for collective in Collective::ALL.into_iter().filter(has_plan) {
            for ranks in [1, 2, 3, 8, 64] {
                for aliasing in
                    [&[Aliasing::Separate][..], &[Aliasing::InPlace], &[Aliasing::Separate, Aliasing::InPlace]]
                {
                    let plain = Operation::new(collective, 1, 4);
                    let operation =
                        Operation { root: ranks / 2, counts: vec![3, 0, 5], aliasing: aliasing.into(), ..plain };
                    check_fused_plan(&operation, ranks);
                }
            }
        }
    }
}
