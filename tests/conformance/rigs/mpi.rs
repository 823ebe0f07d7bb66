//! The MPI link, over a model of an MPI in virtual time.
//!
//! The model keeps only the standard's promises. Messages and completions take a seeded number of ticks, so they
//! overtake each other wherever they may. A message above the eager limit is read from the sender's memory only after
//! its receive is posted. Each look at the MPI is a tick.

use std::sync::{Arc, Mutex, MutexGuard};

use allhands_matching::Share;
use allhands_schedule::{Rank, Region};
use allhands_tl::Network;
use allhands_tl::mpi::{MessagePassing, Mpi, RequestId};

use super::host::{read, write};

pub const SEEDS: u64 = 3;
const MAX_DELAY_TICKS: u64 = 4;

enum Data {
    Copied(Vec<u8>),
    /// The send ends when this has been read.
    AtSender(Region, RequestId),
}

struct Message {
    from: Rank,
    tag: u32,
    data: Data,
    arrives: u64,
}

struct Receive {
    buffer: Region,
    request: RequestId,
}

/// One rank's part of the MPI.
#[derive(Default)]
struct Process {
    now: u64,
    /// In the order in which they were sent.
    unmatched: Vec<Message>,
    /// With the sender and the tag of each.
    posted: Vec<(Rank, u32, Receive)>,
    /// With the time at which each ends.
    matched: Vec<(u64, Message, Receive)>,
    ended: Vec<RequestId>,
    sum: Option<Receive>,
    count: u64,
}

struct World {
    processes: Vec<Process>,
    eager_limit: usize,
    random: fastrand::Rng,
    ranks_in_sum: usize,
}

struct Model {
    rank: Rank,
    world: Arc<Mutex<World>>,
}

pub fn networks(ranks: usize, share: Share, eager_limit: usize, seed: u64) -> Vec<Box<dyn Network>> {
    let processes = (0..ranks).map(|_| Process::default()).collect();
    let world = World { processes, eager_limit, random: fastrand::Rng::with_seed(seed), ranks_in_sum: 0 };
    let world = Arc::new(Mutex::new(world));
    let link = |rank| Mpi::new(Box::new(Model { rank, world: world.clone() }), rank, ranks, share);
    (0..ranks as Rank).map(|rank| Box::new(link(rank)) as _).collect()
}

impl World {
    fn process(&mut self, rank: Rank) -> &mut Process {
        &mut self.processes[rank as usize]
    }

    fn soon(&mut self, rank: Rank) -> u64 {
        self.process(rank).now + self.random.u64(..=MAX_DELAY_TICKS)
    }

    /// Matches the first message that fits, unless that has yet to arrive. Otherwise it gives the receive back.
    fn try_match(&mut self, rank: Rank, from: Option<Rank>, tag: u32, receive: Receive) -> Result<(), Receive> {
        let ends = self.soon(rank);
        let process = self.process(rank);
        let fits = |message: &Message| message.tag == tag && from.is_none_or(|from| from == message.from);
        match process.unmatched.iter().position(fits) {
            Some(place) if process.unmatched[place].arrives <= process.now => {
                let message = process.unmatched.remove(place);
                process.matched.push((ends, message, receive));
                Ok(())
            }
            _ => Err(receive),
        }
    }

    fn tick(&mut self, rank: Rank) {
        self.process(rank).now += 1;
        for (from, tag, receive) in std::mem::take(&mut self.process(rank).posted) {
            if let Err(receive) = self.try_match(rank, Some(from), tag, receive) {
                self.process(rank).posted.push((from, tag, receive));
            }
        }
        let Process { now, matched, .. } = self.process(rank);
        let due: Vec<_> = matched.extract_if(.., |(ends, ..)| ends <= now).collect();
        for (_, message, receive) in due {
            let bytes = match message.data {
                Data::Copied(bytes) => bytes,
                Data::AtSender(region, send) => {
                    self.process(message.from).ended.push(send);
                    read(region)
                }
            };
            write(receive.buffer.part(0, bytes.len()), &bytes);
            self.process(rank).ended.push(receive.request);
        }
        if self.ranks_in_sum == self.processes.len()
            && let Some(sum) = self.process(rank).sum.take()
        {
            write(sum.buffer, &self.process(rank).count.to_ne_bytes());
            self.process(rank).ended.push(sum.request);
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let is_clean = |it: &Process| it.unmatched.len() + it.posted.len() + it.matched.len() + it.ended.len() == 0;
        assert!(self.processes.iter().all(is_clean), "the link has left a message or a request in the MPI");
    }
}

impl Model {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }
}

impl MessagePassing for Model {
    fn send(&mut self, to: Rank, tag: u32, data: Region, request: RequestId) {
        if self.send_and_test(to, tag, data, request) {
            self.world().process(self.rank).ended.push(request);
        }
    }

    fn send_and_test(&mut self, to: Rank, tag: u32, data: Region, request: RequestId) -> bool {
        let mut world = self.world();
        let is_eager = data.len() <= world.eager_limit;
        let data = if is_eager { Data::Copied(read(data)) } else { Data::AtSender(data, request) };
        let arrives = world.soon(to);
        world.process(to).unmatched.push(Message { from: self.rank, tag, data, arrives });
        is_eager
    }

    fn receive(&mut self, from: Rank, tag: u32, buffer: Region, request: RequestId) {
        self.world().process(self.rank).posted.push((from, tag, Receive { buffer, request }));
    }

    fn receive_if_arrived(&mut self, tag: u32, buffer: Region, request: RequestId) -> bool {
        let mut world = self.world();
        world.tick(self.rank);
        world.try_match(self.rank, None, tag, Receive { buffer, request }).is_ok()
    }

    fn sum_counts(&mut self, counts: Region, sum: Region, request: RequestId) {
        let mut world = self.world();
        for (process, count) in world.processes.iter_mut().zip(read(counts).as_chunks().0) {
            process.count += u64::from_ne_bytes(*count);
        }
        world.process(self.rank).sum = Some(Receive { buffer: sum, request });
        world.ranks_in_sum += 1;
    }

    fn test(&mut self, ended: &mut Vec<RequestId>) {
        let mut world = self.world();
        world.tick(self.rank);
        ended.append(&mut world.process(self.rank).ended);
        world.random.shuffle(ended);
    }

    fn is_thread_safe(&self) -> bool {
        true
    }
}
