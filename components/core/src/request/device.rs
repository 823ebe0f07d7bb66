//! Where a request hands over to [`crate::device`].

use std::sync::Arc;

use allhands_cuda::{self as cuda, Gate, GatePool};

use super::lifecycle::{Requests, announce_error};
use crate::device::{DeviceCall, DeviceRun, DeviceUsage, SharedDeviceState};
use crate::error::Error;
use crate::operation::Operation;
use crate::point_to_point::PointToPoint;

impl<Owner> Requests<Owner> {
    /// Gives a new request its device part, if its buffers need one. After an error the request is gone.
    #[inline(never)]
    pub(super) fn attach_device(&mut self, index: usize, operation: &Operation) -> Result<(), Error> {
        let state = &mut self.pool[index].state;
        let collective = state.work.collective();
        let first_post = collective.identity.init_id();
        let call = DeviceCall::new(&self.job, &collective.prepared, operation);
        self.attach(index, call, first_post)
    }

    /// The same for a point-to-point call.
    #[inline(never)]
    pub(super) fn attach_device_to_transfer(&mut self, index: usize, call: &PointToPoint) -> Result<(), Error> {
        let regions = [call.send.map(|send| send.data), call.receive.map(|receive| receive.buffer)];
        self.attach(index, DeviceCall::of_messages(regions.map(Option::unwrap_or_default)), None)
    }

    fn attach(
        &mut self,
        index: usize,
        call: Result<Option<DeviceCall>, cuda::Error>,
        first_post: Option<u64>,
    ) -> Result<(), Error> {
        match call.map_err(Error::from) {
            Ok(None) => {}
            Ok(Some(call)) => {
                let devices = self.devices.get_or_insert_with(|| SharedDeviceState::new(&self.job, &self.control));
                let state = &mut self.pool[index].state;
                state.device = Some(DeviceRun::new(devices.clone(), &state.team, call, first_post));
            }
            Err(error) => {
                self.fail_on_device(index, &error);
                self.pool.give_back(index);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Readies a request for a post on a stream, and gives what its gate needs, with the context of its buffers.
    pub fn prepare_for_gate(&mut self, index: usize) -> Result<(GatePool, Option<Arc<cuda::Context>>), Error> {
        if self.is_running(index) {
            return Err(Error::invalid("the request is still running"));
        }
        let devices = self.devices.get_or_insert_with(|| SharedDeviceState::new(&self.job, &self.control)).clone();
        let state = &mut self.pool[index].state;
        let device = state.device.get_or_insert_with(|| DeviceRun::on_host(devices.clone(), &state.team));
        let workers_before = devices.worker_count();
        let context = device.prepare_for_gate().inspect_err(|error| self.fail_on_device(index, error))?;
        if devices.worker_count() > workers_before {
            self.move_all_to_private_contexts();
        }
        Ok((devices.gate_pool(), context))
    }

    pub fn set_gate(&mut self, index: usize, gate: Option<Gate>) {
        if let Some(device) = &mut self.pool[index].state.device {
            device.gate = gate;
        }
    }

    /// Fails the request's team, whose other ranks would wait for this one for ever.
    pub fn fail_on_device(&mut self, index: usize, error: &Error) {
        let team = &self.state(index).team;
        self.control.abort(team, error.kind(), &error.to_string());
        announce_error(&self.job, team, error);
    }

    pub fn device_usage(&self) -> DeviceUsage {
        self.devices.as_ref().map(SharedDeviceState::usage).unwrap_or_default()
    }

    /// No request may be running.
    pub fn trim_devices(&self) {
        if let Some(devices) = &self.devices {
            devices.trim();
        }
    }

    fn move_all_to_private_contexts(&mut self) {
        for index in 0..self.pool.len() {
            if let Some(device) = &mut self.pool[index].state.device
                && let Err(error) = device.move_to_private_context()
            {
                self.fail_on_device(index, &error);
            }
        }
    }
}
