//! Where a request hands over to [`crate::device`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use allhands_control::TeamKey;
use allhands_cuda as cuda;

use super::lifecycle::Requests;
use super::pool::Slot;
use super::state::Work;
use super::status::Status;
use crate::device::{DeviceCall, DeviceRun, DeviceUsage, SharedDeviceState, StreamPost};
use crate::error::Error;
use crate::operation::Operation;
use crate::point_to_point::PointToPoint;

impl<Owner> Requests<Owner> {
    /// Gives a new request its device part, if its buffers need one. After an error the request is gone.
    #[inline(never)]
    pub(super) fn attach_device(&mut self, index: usize, operation: &Operation) -> Result<(), Error> {
        let collective = self.pool[index].state.work.collective();
        let call = DeviceCall::new(&self.job, &collective.prepared, operation, collective.identity.channel());
        self.attach_if_on_device(index, call)
    }

    /// The same for a point-to-point call.
    #[inline(never)]
    pub(super) fn attach_device_to_transfer(&mut self, index: usize, call: &PointToPoint) -> Result<(), Error> {
        let regions = [call.send.map(|send| send.data), call.receive.map(|receive| receive.buffer)];
        self.attach_if_on_device(index, DeviceCall::of_messages(regions.map(Option::unwrap_or_default)))
    }

    /// On a team with a route, a call on host buffers needs a device part too, since a peer may post it on a stream.
    #[inline(never)]
    pub(super) fn attach_device_for_route(&mut self, index: usize) {
        let state = &self.pool[index].state;
        if let (Work::Collective(collective), None, Some(devices)) = (&state.work, &state.device, &self.devices)
            && state.team.has_route.load(Relaxed)
            && !self.is_running(index)
            && devices.has_route_for(&state.team, &collective.prepared, collective.identity.channel())
        {
            self.attach(index, DeviceCall::default());
        }
    }

    /// The same for the collectives that were initialised before the team got a route.
    pub fn attach_device_to_unposted(&mut self, team: TeamKey) {
        for index in self.pool.collectives_in_use() {
            let Slot { status, state } = &self.pool[index];
            if state.team.key == team && status.get() == Status::Ready && state.device.is_none() {
                self.attach(index, DeviceCall::default());
            }
        }
    }

    /// Whether the request is running on a stream, and that has gone past it.
    pub fn has_left_stream(&mut self, index: usize) -> bool {
        self.pool[index].state.device.as_mut().is_some_and(|device| device.has_left_stream())
    }

    fn attach_if_on_device(
        &mut self,
        index: usize,
        call: Result<Option<DeviceCall>, cuda::Error>,
    ) -> Result<(), Error> {
        match call.map_err(Error::from) {
            Ok(None) => {}
            Ok(Some(call)) => self.attach(index, call),
            Err(error) => {
                self.fail_on_device(index, &error);
                self.pool.give_back(index);
                return Err(error);
            }
        }
        Ok(())
    }

    fn attach(&mut self, index: usize, call: DeviceCall) {
        let devices = self.devices.get_or_insert_with(|| SharedDeviceState::new(&self.job, &self.control));
        let state = &mut self.pool[index].state;
        let next_post = match &state.work {
            Work::Collective(collective) => collective.identity.next_post_id(),
            Work::Transfer(_) => None,
        };
        state.device = Some(DeviceRun::new(devices.clone(), &state.team, call, next_post));
    }

    /// The context of a request's buffers, if they are on a GPU.
    pub fn home_of(&mut self, index: usize) -> Option<Arc<cuda::Context>> {
        self.state(index).device.as_ref()?.home()
    }

    /// Makes a request's next post one on a stream, and gives what the thread must do after that post.
    pub fn prepare_for_stream(&mut self, index: usize, is_captured: bool) -> Result<StreamPost, Error> {
        if self.is_running(index) {
            return Err(Error::invalid("the request is still running"));
        } else if self.state(index).device.is_none() {
            self.attach(index, DeviceCall::default());
        }
        let state = &mut self.pool[index].state;
        // Nothing can finish before the thread has gone on to enqueue it.
        state.will_wait = false;
        let (prepared, channel) = match &state.work {
            Work::Collective(collective) => (Some(&*collective.prepared), collective.identity.channel()),
            Work::Transfer(_) => (None, 0),
        };
        let device = state.device.as_mut().expect("it has just got one");
        let post = device.prepare_for_stream(prepared, channel, is_captured);
        let post = post.inspect_err(|error| self.fail_on_device(index, error))?;
        if !is_captured && self.devices.as_ref().is_some_and(SharedDeviceState::has_plain_posts) {
            self.move_all_to_private_contexts();
        }
        Ok(post)
    }

    /// How many of the running requests need no progress.
    pub fn windowed_posts(&self) -> usize {
        self.devices.as_ref().map_or(0, SharedDeviceState::windowed_posts)
    }

    pub fn forget_stream(&mut self, index: usize) {
        if let Some(device) = &mut self.pool[index].state.device {
            device.forget_stream();
        }
    }

    /// Fails the request's team, whose other ranks would wait for this one for ever.
    pub fn fail_on_device(&mut self, index: usize, error: &Error) {
        let team = &self.state(index).team;
        self.control.abort(team, error.kind(), &error.to_string());
        team.announce_error(&self.job, error);
    }

    pub(super) fn retire_routes(&self, team: TeamKey) {
        if let Some(devices) = &self.devices {
            devices.retire_routes(team);
        }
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
