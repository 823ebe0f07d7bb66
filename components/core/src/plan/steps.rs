//! What a request runs, for code that does the same with either kind.

use allhands_schedule::{Buffers, Executor, Fault, PointToPoint, Progress, Region, Schedule, Slot, Transfer};

use super::prepared::Prepared;

pub(crate) enum Steps<'a> {
    Collective(&'a mut Schedule, &'a Prepared),
    PointToPoint(&'a mut Transfer),
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
impl Steps<'_> {
    pub fn advance(&mut self, executor: &mut impl Executor<Transport: PointToPoint>) -> Result<Progress, Fault> {
        match self {
            Self::Collective(schedule, prepared) => schedule.advance(&prepared.plan, executor),
            Self::PointToPoint(transfer) => transfer.advance(executor),
        }
    }

    /// Before the first turn, puts other memory in place of the input and the output.
    pub fn replace_buffers(&mut self, [src, dst]: [Region; 2]) {
        match self {
            Self::Collective(schedule, prepared) => {
                let call = schedule.call();
                schedule.arm(&prepared.plan, Buffers::new(src, dst, schedule.buffers().slot(Slot::Scratch)));
                schedule.start(&prepared.plan, call);
            }
            Self::PointToPoint(transfer) => transfer.replace_buffers([src, dst]),
        }
    }

    pub fn reduces(&self) -> bool {
        matches!(self, Self::Collective(_, prepared) if prepared.call.shape.collective.reduces())
    }
}
