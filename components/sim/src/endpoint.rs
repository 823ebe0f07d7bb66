//! The simulated world as one rank's schedules see it: their executor and their transport.
//!
//! A request makes an [`Endpoint`] for each poll. It takes every freedom that the transport's contract and the
//! [`Delivery`](crate::Delivery) allow, and reports a schedule that counts on more as a [`Violation`].

use allhands_schedule::{Combine, Executor, Fault, Header, Lane, Message, Rank, Region, Sent, Tag, Transport};

use crate::data::{Runs, compute};
use crate::memory::Memory;
use crate::network::{Chunk, Network};
use crate::{Traffic, Violation};

pub(crate) struct World {
    pub memory: Memory,
    pub network: Network,
    pub traffic: Traffic,
    /// The send buffers that are in use, by rank.
    pub send_buffers: Vec<Vec<Region>>,
}

pub(crate) struct Endpoint<'a> {
    pub world: &'a mut World,
    pub me: Rank,
    pub element: usize,
    /// The first rule that was broken. The schedule only gets a fault.
    pub violation: Option<Violation>,
}

impl Endpoint<'_> {
    fn checked<T>(&mut self, action: impl FnOnce(&mut World) -> Result<T, Violation>) -> Result<T, Fault> {
        action(self.world).map_err(|violation| {
            self.violation.get_or_insert(violation);
            Fault::Garbled(self.me)
        })
    }
}

impl Transport for Endpoint<'_> {
    fn send(&mut self, to: Rank, header: &Header, data: Region, allow_zero_copy: bool) -> Result<Sent, Fault> {
        let me = self.me;
        self.checked(|world| world.send(me, to, header, data, allow_zero_copy))
    }

    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let me = self.me;
        self.checked(|world| world.receive(from, me, tag))
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        let me = self.me;
        self.checked(|world| world.release(from, me))
    }

    fn is_send_complete(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        self.world.network.connection(to, self.me).handed_out = None;
        let network = &mut self.world.network;
        let needs_calls = network.delivery.needs_calls;
        let is_complete = network.connection(self.me, to).streams.get(&tag).is_none_or(|stream| {
            let is_on_its_way = needs_calls && stream.arrived < stream.chunks.len();
            !is_on_its_way && stream.chunks.iter().all(|chunk| chunk.zero_copy_source.is_none())
        });
        if is_complete {
            network.in_flight.remove(&(self.me, to, tag));
        }
        Ok(is_complete)
    }
}

impl Executor for Endpoint<'_> {
    type Transport = Self;

    fn transport(&mut self) -> &mut Self {
        self
    }

    fn combine(&mut self, pass: Combine<'_>) -> Result<(), Fault> {
        let Self { me, element, .. } = *self;
        self.checked(|world| world.combine(me, pass, element))
    }

    fn take_send_buffer(&mut self, _: &[Lane], len: usize, required: bool) -> Result<Option<Region>, Fault> {
        let buffer =
            (required || self.world.network.delivery.offers_send_buffers).then(|| self.world.memory.allocate(len));
        self.world.send_buffers[self.me as usize].extend(buffer);
        Ok(buffer)
    }

    fn return_send_buffer(&mut self, buffer: Region) {
        self.world.send_buffers[self.me as usize].retain(|region| *region != buffer);
        self.world.memory.free(buffer);
    }
}

impl World {
    fn send(
        &mut self,
        from: Rank,
        to: Rank,
        header: &Header,
        data: Region,
        allow_zero_copy: bool,
    ) -> Result<Sent, Violation> {
        if from == to {
            return Err(Violation::Contract("a rank sends to itself"));
        }
        let delivery = self.network.delivery;
        self.network.connection(to, from).handed_out = None;
        let connection = self.network.connection(from, to);
        let stream = connection.streams.entry(header.tag).or_default();
        if !stream.is_asked_for && connection.slots_used >= delivery.slots {
            stream.refused.get_or_insert_with(|| Box::new(self.memory.peek(data)));
            return Ok(Sent::NotYet);
        }
        if stream.refused.take().is_some_and(|runs| *runs != self.memory.peek(data)) {
            return Err(Violation::Contract("data changes while its send is pending"));
        }
        let copy = self.memory.allocate(data.len());
        let zero_copy_source = (allow_zero_copy && delivery.zero_copy).then_some(data);
        stream.chunks.push_back(Chunk { signature: header.signature, data: copy, zero_copy_source });
        stream.is_asked_for = false;
        connection.slots_used += 1;
        self.network.launch(from, to, header.tag);
        self.traffic.count_message(from, to, data.len());
        if zero_copy_source.is_some() || delivery.needs_calls {
            self.network.in_flight.insert((from, to, header.tag));
        }
        if zero_copy_source.is_some() {
            return Ok(Sent::InFlight);
        }
        if !self.send_buffers[from as usize].contains(&data) {
            self.traffic.copied[from as usize] += data.len();
        }
        self.transfer(from, to, data, copy).map(|()| if delivery.needs_calls { Sent::InFlight } else { Sent::Done })
    }

    fn receive(&mut self, from: Rank, to: Rank, tag: Tag) -> Result<Option<Message>, Violation> {
        let connection = self.network.connection(from, to);
        let stream = connection.streams.entry(tag).or_default();
        connection.handed_out = (stream.arrived > 0).then_some(tag);
        if let Some(&Chunk { signature, data, zero_copy_source }) = stream.chunks.front().filter(|_| stream.arrived > 0)
        {
            if let Some(source) = zero_copy_source {
                self.transfer(from, to, source, data)?;
            }
            return Ok(Some(Message { signature, data }));
        }
        if stream.chunks.is_empty() && !std::mem::replace(&mut stream.is_asked_for, true) && stream.refused.is_some() {
            self.network.wake(from);
        }
        Ok(None)
    }

    fn release(&mut self, from: Rank, to: Rank) -> Result<(), Violation> {
        let is_bounded = self.network.delivery.slots != usize::MAX;
        let connection = self.network.connection(from, to);
        let tag = connection
            .handed_out
            .take()
            .ok_or(Violation::Contract("a chunk is used after a later call has invalidated it"))?;
        let stream = connection.streams.get_mut(&tag).expect("a chunk that was handed out has a stream");
        let chunk = stream.chunks.pop_front().expect("a chunk that was handed out is in its stream");
        stream.arrived -= 1;
        connection.slots_used -= 1;
        if stream.chunks.is_empty() && stream.refused.is_none() {
            connection.streams.remove(&tag);
        }
        self.memory.free(chunk.data);
        if is_bounded || chunk.zero_copy_source.is_some() {
            self.network.wake(from);
        }
        Ok(())
    }

    fn transfer(&mut self, from: Rank, to: Rank, data: Region, copy: Region) -> Result<(), Violation> {
        let mut runs = self.memory.read(data)?;
        let crossings = self.traffic.crossings(from, to);
        for run in &mut runs {
            run.value.hops = std::array::from_fn(|level| run.value.hops[level].saturating_add(crossings[level]));
        }
        self.memory.fill(copy, runs);
        Ok(())
    }

    fn combine(&mut self, me: Rank, pass: Combine<'_>, element: usize) -> Result<(), Violation> {
        let overlaps = |a: Region, b: Region| a.address().abs_diff(b.address()) < a.len();
        if pass
            .output
            .is_some_and(|output| pass.inputs.iter().any(|input| *input != output && overlaps(*input, output)))
        {
            return Err(Violation::Contract("an output overlaps part of an input"));
        }
        let result = match pass.inputs {
            [input] if !pass.divide => self.memory.read(*input)?,
            inputs => {
                let operands: Vec<Runs> = inputs.iter().map(|input| self.memory.peek(*input)).collect();
                compute(&operands, inputs[0].len(), element, pass.divide)?
            }
        };
        for target in pass.output.into_iter().chain(pass.send_buffer) {
            self.traffic.copied[me as usize] += target.len();
            self.memory.write(target, &result)?;
        }
        Ok(())
    }
}
