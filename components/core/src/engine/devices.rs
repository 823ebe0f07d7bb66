//! Where the engine, its requests and its context hand over to [`crate::device`].

use std::sync::Arc;

use allhands_cuda::{self as cuda, Gate, GatePool, RawStream};

use super::Engine;
use crate::device::{DeviceRun, DeviceUsage, SharedDeviceState};
use crate::request::RUNNING;
use crate::{Error, Operation};

impl Engine {
    /// Gives a new request its device part, if its buffers need one. After an error the request is gone.
    #[inline(never)]
    pub(super) fn attach_device(&mut self, index: usize, operation: &Operation) -> Result<(), Error> {
        let (run, device_state) = (&mut self.runs[index], &mut self.device_state);
        let (team, device_state) =
            (run.team, || device_state.get_or_insert_with(|| SharedDeviceState::new(&self.job)).clone());
        match DeviceRun::new(device_state, &self.teams[team].case, &run.prepared, operation, run.identity.first_post())
        {
            Ok(device) => run.device = device,
            Err(error) => {
                self.fail_on_device(index, &error);
                self.finalize(index);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Readies a request for a post on a stream, and gives what its gate needs, with the context of its buffers.
    pub fn prepare_for_gate(&mut self, index: usize) -> Result<(GatePool, Option<Arc<cuda::Context>>), Error> {
        let (run, device_state) =
            (&mut self.runs[index], self.device_state.get_or_insert_with(|| SharedDeviceState::new(&self.job)));
        if run.ticket.code() == RUNNING {
            return Err(Error::invalid("the request is still running"));
        }
        let device =
            run.device.get_or_insert_with(|| DeviceRun::on_host(device_state.clone(), &self.teams[run.team].case));
        let (gate_pool, workers) = (device_state.gate_pool(), device_state.worker_count());
        let home = device.prepare_for_gate().inspect_err(|error| self.fail_on_device(index, error))?;
        if self.device_state.as_ref().is_some_and(|device_state| device_state.worker_count() > workers) {
            for other in 0..self.runs.len() {
                if let Some(Err(error)) =
                    self.runs[other].device.as_mut().map(|device| device.move_to_private_context())
                {
                    self.fail_on_device(other, &error);
                }
            }
        }
        Ok((gate_pool, home))
    }

    pub fn set_gate(&mut self, index: usize, gate: Option<Gate>) {
        if let Some(device) = &mut self.runs[index].device {
            device.gate = gate;
        }
    }

    /// The other ranks would wait for this one for ever.
    pub fn fail_on_device(&mut self, index: usize, error: &Error) {
        let team = self.runs[index].team;
        let case = &self.teams[team].case;
        case.announce(case.given_up(error.kind(), &error.to_string()));
        self.announce_failure(team, error);
    }

    pub fn device_usage(&self) -> DeviceUsage {
        self.device_state.as_ref().map(SharedDeviceState::usage).unwrap_or_default()
    }

    /// A free waits for the GPU, which may be waiting for a running request.
    pub fn trim_devices(&self) -> bool {
        self.device_state.iter().filter(|_| self.running() == 0).for_each(SharedDeviceState::trim);
        self.running() == 0
    }
}

impl crate::Request {
    /// Posts the collective after the work that is in a CUDA stream now, and holds the stream's later work until the
    /// request has stopped running. Someone must make progress meanwhile.
    pub fn post_on(&self, stream: RawStream) -> Result<(), Error> {
        let (gate_pool, home) = self.with_engine(Engine::prepare_for_gate)??;
        // Without the engine's lock: CUDA may make this thread wait for another, which waits for an earlier gate.
        let context = cuda::Context::of_stream(stream).or_else(|error| home.ok_or(error));
        let gate = context.and_then(|context| Gate::close(gate_pool, &context, stream)).map_err(Error::from);
        let gate =
            gate.inspect_err(|error| drop(self.with_engine(|engine, index| engine.fail_on_device(index, error))))?;
        self.with_engine(|engine, index| engine.set_gate(index, Some(gate)))?;
        self.post().inspect_err(|_| drop(self.with_engine(|engine, index| engine.set_gate(index, None))))
    }
}
