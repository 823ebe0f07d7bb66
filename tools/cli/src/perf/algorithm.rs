//! Which algorithm Allhands runs for a call of the benchmark.

use std::fmt;

use allhands_cl::{Aliasing, Choice, Layer, Planned, Shape};
use allhands_core::Collective::NeighborAlltoallv;
use allhands_core::{Extent, Slot, Span};
use anyhow::Result;

use super::Call;
use crate::world::World;

/// The choice for one call.
#[derive(Clone, Copy)]
pub(super) struct Algorithm {
    pub choice: Choice,
    /// More than one if the call is pipelined.
    pub fragments: usize,
}

impl Algorithm {
    /// Asks the world's own planner, which knows the real topology and tuning. The buffers must be on the host.
    pub fn of(world: &World, call: Call) -> Result<Self> {
        let Planned { plan, choice } = world.context.core().plan(world.team.core(), &for_planner(call))?;
        Ok(Self { choice, fragments: plan.fragments() })
    }

    pub fn layer(&self) -> Layer {
        self.choice.algorithm.layer
    }

    pub fn is_pipelined(&self) -> bool {
        self.fragments > 1
    }

    /// Such as `basic knomial(4)`.
    pub fn name(&self) -> String {
        format!("{} {}", self.layer().name(), self.choice)
    }
}

/// Such as `hier rab, 8 fragments`.
impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        if self.is_pipelined() { write!(f, ", {} fragments", self.fragments) } else { Ok(()) }
    }
}

fn for_planner(call: Call) -> allhands_cl::Call {
    let buffers = call.buffers();
    let bytes = call.bytes();
    let blocks = |is_listed: bool, slot| {
        let listed = if is_listed && call.collective.is_uneven() { call.blocks() } else { 0 };
        (0..listed).map(|block| Span::new(slot, block * bytes, bytes)).collect()
    };
    let [targets, sources] =
        if call.collective == NeighborAlltoallv { call.neighbors().map(Vec::from) } else { Default::default() };
    allhands_cl::Call {
        shape: shape(call),
        src_blocks: blocks(buffers.lists_input(), buffers.input_slot),
        dst_blocks: blocks(buffers.lists_output(), Slot::Dst),
        targets,
        sources,
    }
}

fn shape(call: Call) -> Shape {
    let Call { collective, elements, .. } = call;
    let buffers = call.buffers();
    let bytes = match (buffers.input, buffers.output) {
        _ if collective.is_dataless() => 1,
        (Extent::PerRank, Extent::PerRank) if collective.is_uneven() => 0,
        _ => call.bytes(),
    };
    let mut shape = Shape::new(collective, bytes);
    shape.aliasing = match (buffers.dst, buffers.output) {
        _ if !buffers.is_in_place => Aliasing::Separate,
        (Extent::PerRank, Extent::One) => Aliasing::InPlaceAtStart,
        _ => Aliasing::InPlace,
    };
    if collective.is_rooted() {
        shape.root = call.root as u32;
    }
    if collective.reduces() {
        shape.element = elements.size() as u32;
        shape.precision = elements.precision();
        shape.average = elements.is_average();
    }
    shape
}
