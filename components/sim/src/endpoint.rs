//! The simulated world as one rank's engine sees it.

use allhands_schedule::{Combine, Executor, Fault, Header, Lane, Message, Rank, Region, Sent, Tag, Transport};

use crate::data::{Runs, compute};
use crate::memory::Memory;
use crate::network::{Chunk, Network};
use crate::{Traffic, Violation};

pub(crate) struct World {
    pub memory: Memory,
    pub network: Network,
    pub traffic: Traffic,
    /// The staging memory that is in use, by rank.
    pub send_buffers: Vec<Vec<Region>>,
}

pub(crate) struct Endpoint<'a> {
    pub world: &'a mut World,
    pub me: Rank,
    pub element: usize,
    /// The first rule that was broken. The engine only hears of a fault.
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
        self.world.network.connection(to, self.me).shown = None;
        let network = &mut self.world.network;
        let needs_calls = network.delivery.needs_calls;
        let is_send_complete = network.connection(self.me, to).streams.get(&tag).is_none_or(|stream| {
            let is_on_its_way = needs_calls && stream.arrived < stream.chunks.len();
            !is_on_its_way && stream.chunks.iter().all(|chunk| chunk.loan.is_none())
        });
        if is_send_complete {
            network.unreturned.remove(&(self.me, to, tag));
        }
        Ok(is_send_complete)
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
        let send_buffers = (required || self.world.network.delivery.stages).then(|| self.world.memory.allocate(len));
        self.world.send_buffers[self.me as usize].extend(send_buffers);
        Ok(send_buffers)
    }

    fn return_send_buffer(&mut self, send_buffers: Region) {
        self.world.send_buffers[self.me as usize].retain(|region| *region != send_buffers);
        self.world.memory.free(send_buffers);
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
        self.network.connection(to, from).shown = None;
        let connection = self.network.connection(from, to);
        let stream = connection.streams.entry(header.tag).or_default();
        if !stream.is_asked_for && connection.slots_used >= delivery.slots {
            stream.refused.get_or_insert_with(|| Box::new(self.memory.peek(data)));
            return Ok(Sent::NotYet);
        }
        if stream.refused.take().is_some_and(|runs| *runs != self.memory.peek(data)) {
            return Err(Violation::Contract("data changes while its send is pending"));
        }
        let (copy, loan) = (self.memory.allocate(data.len()), (allow_zero_copy && delivery.lends).then_some(data));
        stream.chunks.push_back(Chunk { signature: header.signature, data: copy, loan });
        stream.is_asked_for = false;
        connection.slots_used += 1;
        self.network.launch(from, to, header.tag);
        self.traffic.count_message(from, to, data.len());
        if loan.is_some() || delivery.needs_calls {
            self.network.unreturned.insert((from, to, header.tag));
        }
        if loan.is_some() {
            return Ok(Sent::InFlight);
        }
        if !self.send_buffers[from as usize].contains(&data) {
            self.traffic.copied[from as usize] += data.len();
        }
        self.carry(from, to, data, copy).map(|()| if delivery.needs_calls { Sent::InFlight } else { Sent::Done })
    }

    fn receive(&mut self, from: Rank, to: Rank, tag: Tag) -> Result<Option<Message>, Violation> {
        let connection = self.network.connection(from, to);
        let stream = connection.streams.entry(tag).or_default();
        connection.shown = (stream.arrived > 0).then_some(tag);
        if let Some(&Chunk { signature, data, loan }) = stream.chunks.front().filter(|_| stream.arrived > 0) {
            loan.map_or(Ok(()), |loan| self.carry(from, to, loan, data))?;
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
        let tag = connection.shown.take().ok_or(Violation::Contract("a chunk is used after it went out of view"))?;
        let stream = connection.streams.get_mut(&tag).expect("a shown chunk has a stream");
        let chunk = stream.chunks.pop_front().expect("a shown chunk is in its stream");
        stream.arrived -= 1;
        connection.slots_used -= 1;
        if stream.chunks.is_empty() && stream.refused.is_none() {
            connection.streams.remove(&tag);
        }
        self.memory.free(chunk.data);
        if is_bounded || chunk.loan.is_some() {
            self.network.wake(from);
        }
        Ok(())
    }

    fn carry(&mut self, from: Rank, to: Rank, data: Region, copy: Region) -> Result<(), Violation> {
        let (mut runs, crossings) = (self.memory.read(data)?, self.traffic.crossings(from, to));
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
