//! What every case starts from, and the check that it gives all GPU memory back.

use std::sync::{Barrier, Mutex};

use allhands::cuda::{DeviceBuffer, ForeignBuffer, Gpu};
use allhands::{Call, Config, Context, Datatype, Error, InPlace, Oob, Raw, Team};

use crate::driver::Stream;

/// No case but the one that fills the card needs more.
const NEEDED_BYTES: usize = 512 << 20;

/// The places of the routes in [`Rank::routes`].
pub const FUSED: usize = 0;
pub const NCCL: usize = 1;
pub const STAGED: usize = 2;

pub struct Rank {
    pub context: Context,
    pub team: Team,
    pub gpu: Gpu,
    device: usize,
    /// The same ranks in another context, which never sees a GPU buffer or a failure.
    pub control: Team,
    pub me: usize,
    pub size: usize,
    pub are_threads: bool,
}

impl Rank {
    pub fn run(body: fn(&Rank)) {
        Self::run_on(|_| 0, body);
    }

    pub fn run_on(gpu_of: fn(usize) -> usize, body: fn(&Rank)) {
        Self::run_after(|_| {}, gpu_of, body);
    }

    /// The driver keeps NCCL's kernels, and a few MiB once streams have been held.
    /// So only the second run must give everything back.
    pub fn run_twice(body: fn(&Rank)) {
        Self::run_after(body, |_| 0, body);
    }

    fn run_after(warm_up: fn(&Rank), gpu_of: fn(usize) -> usize, body: fn(&Rank)) {
        let control = Context::from_env().unwrap().world();
        let gpus: Vec<_> = (0..Gpu::count().unwrap()).map(|id| Gpu::open(id).unwrap()).collect();
        let free_bytes = || {
            control.barrier().unwrap();
            let free: Vec<_> = gpus.iter().map(|gpu| gpu.free_bytes().unwrap()).collect();
            control.barrier().map(|()| free).unwrap()
        };
        assert!(free_bytes().iter().all(|free| *free >= NEEDED_BYTES), "a GPU is too full for the tests");
        warm_up(&Self::beside(&control, gpu_of));
        let before = free_bytes();
        body(&Self::beside(&control, gpu_of));
        assert_eq!(free_bytes(), before, "the free GPU memory has changed");
    }

    /// Each rank is a thread of this process.
    pub fn run_as_threads(ranks: usize, gpu_of: fn(usize) -> usize, body: fn(&Rank)) {
        let (table, barrier) = (Mutex::new(vec![Vec::new(); ranks]), Barrier::new(ranks));
        std::thread::scope(|threads| {
            for rank in 0..ranks {
                let mut seat = Seat { rank, ranks, table: &table, barrier: &barrier };
                threads.spawn(move || {
                    let control = Context::new(&mut seat, Config::from_env(None, None).unwrap()).unwrap().world();
                    body(&Self { are_threads: true, ..Self::beside(&control, gpu_of) });
                });
            }
        });
    }

    /// For cases after which memory cannot be given back.
    pub fn join() -> Self {
        Self::join_on(|_| 0)
    }

    pub fn join_on(gpu_of: fn(usize) -> usize) -> Self {
        Self::beside(&Context::from_env().unwrap().world(), gpu_of)
    }

    fn beside(control: &Team, gpu_of: fn(usize) -> usize) -> Self {
        let context = Context::new(&mut Through(control), Config::from_env(None, None).unwrap()).unwrap();
        let (me, size) = (control.rank(), control.size());
        let device = gpu_of(me) % Gpu::count().unwrap();
        Self {
            team: context.world(),
            context,
            gpu: Gpu::open(device).unwrap(),
            device,
            control: control.clone(),
            me,
            size,
            are_threads: false,
        }
    }

    /// A stream on this rank's GPU, and a team that has agreed on its route for streams.
    pub fn stream_with_route(&self) -> Stream {
        let (stream, mut buffer) = (Stream::new(self.device), self.gpu.zeros::<i32>(1).unwrap());
        self.control.barrier().unwrap();
        let call = Call::allreduce(InPlace, &mut buffer, allhands::Op::Sum);
        allhands::scope(|scope| self.team.start_on(scope, stream.raw(), call).map(drop)).unwrap();
        self.control.barrier().unwrap();
        // Ranks that are threads must all have freed it before any goes on to a call that waits on the GPU.
        drop(buffer);
        self.control.barrier().map(|()| stream).unwrap()
    }

    /// The posts so far that were fused, served by NCCL, and staged.
    pub fn routes(&self) -> [u64; 3] {
        let usage = self.context.device_usage();
        [usage.fused, usage.nccl, usage.staged]
    }

    /// On this rank's GPU, while no rank allocates or frees.
    pub fn free_bytes(&self) -> usize {
        self.control.barrier().unwrap();
        let free = self.gpu.free_bytes().unwrap();
        self.control.barrier().map(|()| free).unwrap()
    }

    /// Sums `len` integers on the GPU that differ with `seed`, and checks the result.
    pub fn check_sum(&self, team: &Team, len: usize, seed: i32) {
        let (src, mut dst) = (self.gpu.upload(&terms(self.me, len, seed)).unwrap(), self.gpu.zeros(len).unwrap());
        team.run(Call::allreduce(&src, &mut dst, allhands::Op::Sum)).unwrap();
        assert!(dst.to_vec().unwrap() == sums(self.size, len, seed));
    }
}

pub fn terms(rank: usize, len: usize, seed: i32) -> Vec<i32> {
    (0..len).map(|at| (at * (rank + 1)) as i32 + seed).collect()
}

pub fn sums(ranks: usize, len: usize, seed: i32) -> Vec<i32> {
    (0..len).map(|at| (at * ranks * (ranks + 1) / 2) as i32 + seed * ranks as i32).collect()
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let word = |at: u64| {
        let stirred = (at ^ seed << 32).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (stirred ^ stirred >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).to_be_bytes()
    };
    (0..).flat_map(word).take(len).collect()
}

/// Bytes on the host or on a GPU, behind one type.
pub enum Bytes {
    Host(Vec<u8>),
    Device(DeviceBuffer<u8>),
}

impl Bytes {
    pub fn new(gpu: Option<&Gpu>, bytes: Vec<u8>) -> Self {
        match gpu {
            Some(gpu) => Self::Device(gpu.upload(&bytes).unwrap()),
            None => Self::Host(bytes),
        }
    }

    pub fn write(&mut self, new: &[u8]) {
        match self {
            Self::Host(bytes) => bytes.copy_from_slice(new),
            Self::Device(buffer) => buffer.write(new).unwrap(),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Host(bytes) => bytes.clone(),
            Self::Device(buffer) => buffer.to_vec().unwrap(),
        }
    }

    /// # Safety
    /// The part is in bounds, and is used only in blocking calls while these bytes live.
    pub unsafe fn part(&mut self, offset: usize, len: usize, datatype: Datatype) -> Raw<ForeignBuffer<u8>> {
        let start = match self {
            Self::Host(bytes) => bytes.as_mut_ptr(),
            Self::Device(buffer) => buffer.as_ptr(),
        };
        // SAFETY: the caller's promise.
        Raw(unsafe { ForeignBuffer::new(start.wrapping_add(offset), len) }, datatype)
    }
}

struct Through<'a>(&'a Team);

impl Oob for Through<'_> {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut all = vec![0; mine.len() * self.size()];
        self.0.run(Call::allgather(mine, &mut all)).map(|()| all)
    }
}

struct Seat<'a> {
    rank: usize,
    ranks: usize,
    table: &'a Mutex<Vec<Vec<u8>>>,
    barrier: &'a Barrier,
}

impl Oob for Seat<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.ranks
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        self.table.lock().unwrap()[self.rank] = mine.to_vec();
        self.barrier.wait();
        let all = self.table.lock().unwrap().concat();
        self.barrier.wait();
        Ok(all)
    }
}
