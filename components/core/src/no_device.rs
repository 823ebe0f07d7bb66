//! Stands in for `device` in a build without CUDA. Its types have no values, so the code that uses them is left out.

use allhands_schedule::{Executor, Fault, Progress, Rank, Transport};

use crate::plan::{Post, Prepared, Steps};
use crate::trace::coll_trace::OnDevice;

pub(crate) enum DeviceRun {}

impl DeviceRun {
    pub fn describe(&self, _: &Prepared) -> OnDevice {
        match *self {}
    }

    pub fn start(&mut self, _: Post) {
        match *self {}
    }

    pub fn advance(&mut self, _: Steps, _: &mut impl Executor) -> Result<Progress, Fault> {
        match *self {}
    }

    pub fn is_on_stream(&self) -> bool {
        match *self {}
    }

    pub fn may_run_other_plan(&self) -> bool {
        match *self {}
    }

    pub fn awaited(&self) -> Option<Vec<Rank>> {
        match *self {}
    }

    pub fn drain(&mut self, _: &mut dyn Transport) -> bool {
        match *self {}
    }
}
