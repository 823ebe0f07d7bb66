//! Stands in for `device` in a build without CUDA. Its types have no values, so the code that uses them is left out.

use allhands_control::Record;
use allhands_schedule::{CallId, Executor, Fault, Progress};

use crate::plan::Steps;
use crate::trace::coll_trace::OnDevice;

pub(crate) enum DeviceRun {}

impl DeviceRun {
    pub fn describe(&self) -> OnDevice {
        match *self {}
    }

    pub fn start(&mut self, _: CallId, _: Record) {
        match *self {}
    }

    pub fn advance(&mut self, _: Steps, _: Record, _: &mut impl Executor) -> Result<Progress, Fault> {
        match *self {}
    }

    pub fn holds_stream(&self) -> bool {
        match *self {}
    }

    pub fn abandon(&mut self) {
        match *self {}
    }
}
