//! Carries a schedule's passes out on symbolic data.

use allhands_matching::Endpoint;
use allhands_schedule::{Borrowed, Combine, Executor, Fault, Operand, Rank, Region, Transport};
use smallvec::SmallVec;

use crate::Violation;
use crate::data::{Runs, compute};
use crate::link::SimulatedLink;
use crate::world::World;

pub(crate) struct SimulatedExecutor<'a> {
    pub endpoint: &'a mut Endpoint<SimulatedLink>,
    pub element: usize,
}

impl Executor for SimulatedExecutor<'_> {
    type Transport = Endpoint<SimulatedLink>;

    fn transport(&mut self) -> &mut Self::Transport {
        self.endpoint
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let locate = |operand: &Operand| match operand {
            Operand::Local(region) => *region,
            Operand::Chunk(chunk) => region_of(self.endpoint.read(chunk)),
        };
        let inputs: SmallVec<[Region; 4]> = pass.inputs.iter().map(locate).collect();
        let send_buffer = pass.send_buffer.map(|buffer| region_of(self.endpoint.fill(buffer)));
        let SimulatedLink { world, me } = self.endpoint.link();
        let world = &mut *world.borrow_mut();
        let outcome =
            combine(world, *me, &inputs, pass.output.into_iter().chain(send_buffer), pass.divide, self.element);
        world.note(outcome).ok_or(Fault::Garbled(*me))
    }
}

fn region_of(memory: Borrowed) -> Region {
    // SAFETY: the address is virtual, and the simulator never dereferences one.
    unsafe { Region::new(memory.start(), memory.bytes()) }
}

fn combine(
    world: &mut World,
    me: Rank,
    inputs: &[Region],
    outputs: impl Iterator<Item = Region>,
    divide: bool,
    element: usize,
) -> Result<(), Violation> {
    let result = match inputs {
        [input] if !divide => world.memory.read(*input)?,
        inputs => {
            let operands: Vec<Runs> = inputs.iter().map(|input| world.memory.peek(*input)).collect();
            compute(&operands, inputs[0].len(), element, divide)?
        }
    };
    for output in outputs {
        if inputs.iter().any(|input| *input != output && input.address().abs_diff(output.address()) < output.len()) {
            return Err(Violation::Contract("an output overlaps part of an input"));
        }
        world.traffic.copied[me as usize] += output.len();
        world.memory.write(output, &result)?;
    }
    Ok(())
}
