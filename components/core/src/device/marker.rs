//! A point in a worker's stream. A post may change its worker meanwhile, so the marker remembers which it was.

use allhands_cuda::{Error, Event};

use super::state::DeviceState;

#[derive(Default)]
pub(super) struct Marker(Option<(usize, Event)>);

impl Marker {
    /// After the worker's work so far.
    pub fn new(state: &mut DeviceState, worker: usize) -> Result<Self, Error> {
        Ok(Self(Some((worker, state.workers[worker].mark()?))))
    }

    /// The default marker has.
    pub fn has_passed(&mut self, state: &mut DeviceState) -> Result<bool, Error> {
        let has_passed = self.0.as_ref().map_or(Ok(true), |(_, event)| event.has_passed())?;
        if let Some((worker, event)) = self.0.take_if(|_| has_passed) {
            state.workers[worker].recycle(event);
        }
        Ok(has_passed)
    }

    /// For a post that has failed.
    pub fn wait(&self, state: &DeviceState) {
        if let Some((worker, _)) = &self.0 {
            let _ = state.workers[*worker].stream().synchronize();
        }
    }
}
