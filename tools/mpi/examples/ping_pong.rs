//! Times a ping-pong between two ranks with the MPI and with Allhands, in the same processes.

use std::time::Instant;

use allhands::{Op, Result, Team};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};

const SIZES: [usize; 6] = [8, 256, 4096, 65_536, 1 << 20, 16 << 20];
const BATCHES: usize = 31;

trait Library {
    fn send(&self, message: &[u8], to: usize) -> Result<()>;
    fn receive(&self, buffer: &mut [u8], from: usize) -> Result<()>;
}

impl Library for SimpleCommunicator {
    fn send(&self, message: &[u8], to: usize) -> Result<()> {
        self.process_at_rank(to as i32).send(message);
        Ok(())
    }

    fn receive(&self, buffer: &mut [u8], from: usize) -> Result<()> {
        self.process_at_rank(from as i32).receive_into(buffer);
        Ok(())
    }
}

impl Library for Team {
    fn send(&self, message: &[u8], to: usize) -> Result<()> {
        Team::send(self, message, to, 0)
    }

    fn receive(&self, buffer: &mut [u8], from: usize) -> Result<()> {
        self.recv(buffer, from, 0).map(drop)
    }
}

/// The microseconds for one way. As in the OSU and Intel benchmarks, a rank sends from one buffer and receives into
/// another. The data differs from batch to batch, and is checked.
fn batch(team: &Team, library: &impl Library, src: &mut [u8], dst: &mut [u8], mark: u8) -> Result<f64> {
    let (me, other) = (team.rank(), 1 - team.rank());
    let round_trips = ((16 << 20) / src.len()).clamp(3, 2000);
    src.fill(mark + me as u8);
    let mut round_trip = || match me {
        0 => library.send(src, other).and_then(|()| library.receive(dst, other)),
        _ => library.receive(dst, other).and_then(|()| library.send(src, other)),
    };
    (0..round_trips.div_ceil(4)).try_for_each(|_| round_trip())?;
    let started = Instant::now();
    (0..round_trips).try_for_each(|_| round_trip())?;
    let micros = started.elapsed().as_secs_f64() * 1e6 / (2 * round_trips) as f64;
    assert!(dst.iter().all(|byte| *byte == mark + other as u8), "a message is wrong");
    team.allreduce_one(micros, Op::Max)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    *Vec::from_iter(values).select_nth_unstable_by(BATCHES / 2, f64::total_cmp).1
}

fn main() -> Result<()> {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    assert_eq!(world.size(), 2, "a ping-pong has two ranks");
    let team = allhands_mpi::context(&world)?.world();
    for bytes in SIZES {
        let (mut src, mut dst) = (vec![0; bytes], vec![0; bytes]);
        // The two take turns, so that a change in the distance between the cores hits both.
        let both = |_| Ok([batch(&team, &world, &mut src, &mut dst, 1)?, batch(&team, &team, &mut src, &mut dst, 3)?]);
        let times = (0..BATCHES).map(both).collect::<Result<Vec<_>>>()?;
        let [theirs, ours] = [0, 1].map(|library| median(times.iter().map(|pair| pair[library])));
        let ratio = median(times.iter().map(|[theirs, ours]| theirs / ours));
        if team.rank() == 0 {
            println!("{bytes:>9} bytes: MPI {theirs:9.3} us, Allhands {ours:9.3} us, speed-up {ratio:.2}");
        }
    }
    Ok(())
}
