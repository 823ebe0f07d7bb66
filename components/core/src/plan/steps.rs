//! What a request runs, for code that does the same with either kind.

use allhands_schedule::{Executor, Fault, PointToPoint, Progress, Schedule, Transfer};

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

    pub fn reduces(&self) -> bool {
        matches!(self, Self::Collective(_, prepared) if prepared.call.shape.collective.reduces())
    }
}
