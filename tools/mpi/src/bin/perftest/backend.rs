//! The MPI's own blocking collectives. It has no fanin or fanout, so a barrier stands for them.

use std::ffi::{c_int, c_void};

use allhands::{Datatype, Op};
use allhands_cli::mpi::{Arguments, reduction};
use allhands_cli::perf::{Backend, Buffers, Call, Runner};
use allhands_core::Collective;
use anyhow::{Result, ensure};
use mpi::collective::SystemOperation;
use mpi::ffi::*;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, CommunicatorCollectives, Equivalence};

#[link(name = "in_place", kind = "static")]
unsafe extern "C" {
    static ALLHANDS_MPI_IN_PLACE: *mut c_void;
}

pub struct Mpi<'a>(pub &'a SimpleCommunicator);

/// A call with all its handles.
struct Prepared {
    collective: Collective,
    arguments: Arguments,
    datatype: MPI_Datatype,
    op: MPI_Op,
    communicator: MPI_Comm,
}

impl Backend for Mpi<'_> {
    fn name(&self) -> &'static str {
        "MPI"
    }

    fn any(&self, flag: bool) -> Result<bool> {
        let mut any = 0;
        self.0.all_reduce_into(&u8::from(flag), &mut any, SystemOperation::bitwise_or());
        Ok(any != 0)
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        let prepared = Prepared::new(call, buffers, self.0.as_raw())?;
        Ok(Box::new(move || {
            // SAFETY: the runner borrows the buffers, which are as large as the call needs.
            let status = unsafe { prepared.run() };
            ensure!(status == 0, "MPI's {} gives status {status}", call.collective);
            Ok(())
        }))
    }
}

impl Prepared {
    fn new(call: Call, buffers: &Buffers, world: MPI_Comm) -> Result<Self> {
        let (numbers, operation) = reduction(call)?;
        // SAFETY: the constant never changes.
        let in_place = unsafe { ALLHANDS_MPI_IN_PLACE };
        Ok(Self {
            collective: call.collective,
            arguments: Arguments::new(call, buffers, in_place)?,
            datatype: datatype(numbers),
            op: op(operation),
            communicator: if call.collective == Collective::NeighborAlltoallv { ring(call, world)? } else { world },
        })
    }

    /// # Safety
    /// The buffers are alive.
    unsafe fn run(&self) -> c_int {
        use Collective::*;
        let Self { datatype: kind, op, communicator: all, .. } = *self;
        let Arguments { src, dst, count, root, .. } = self.arguments;
        let counts = self.arguments.counts.as_ptr();
        let offsets = self.arguments.offsets.as_ptr();
        // SAFETY: the lists have an entry for each rank wherever they are used.
        unsafe {
            match self.collective {
                Allgather => MPI_Allgather(src, count, kind, dst, count, kind, all),
                Allgatherv => MPI_Allgatherv(src, count, kind, dst, counts, offsets, kind, all),
                Allreduce => MPI_Allreduce(src, dst, count, kind, op, all),
                Alltoall => MPI_Alltoall(src, count, kind, dst, count, kind, all),
                Alltoallv => MPI_Alltoallv(src, counts, offsets, kind, dst, counts, offsets, kind, all),
                Barrier | Fanin | Fanout => MPI_Barrier(all),
                Bcast => MPI_Bcast(dst, count, kind, root, all),
                Gather => MPI_Gather(src, count, kind, dst, count, kind, root, all),
                Gatherv => MPI_Gatherv(src, count, kind, dst, counts, offsets, kind, root, all),
                Reduce => MPI_Reduce(src, dst, count, kind, op, root, all),
                ReduceScatter => MPI_Reduce_scatter_block(src, dst, count, kind, op, all),
                ReduceScatterv => MPI_Reduce_scatter(src, dst, counts, kind, op, all),
                Scatter => MPI_Scatter(src, count, kind, dst, count, kind, root, all),
                Scatterv => MPI_Scatterv(src, counts, offsets, kind, dst, count, kind, root, all),
                Scan => MPI_Scan(src, dst, count, kind, op, all),
                Exscan => MPI_Exscan(src, dst, count, kind, op, all),
                NeighborAlltoallv => {
                    MPI_Neighbor_alltoallv(src, counts, offsets, kind, dst, counts, offsets, kind, all)
                }
            }
        }
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if self.collective == Collective::NeighborAlltoallv {
            // SAFETY: `ring` has made it, and no call is running on it.
            unsafe { MPI_Comm_free(&mut self.communicator) };
        }
    }
}

/// A communicator with the call's neighbours.
fn ring(call: Call, all: MPI_Comm) -> Result<MPI_Comm> {
    let [targets, sources] = call.neighbors().map(|ranks| ranks.map(|rank| rank as c_int));
    let weights = [1; 2].as_ptr();
    let mut ring = all;
    // SAFETY: each list has the two entries that the call is told of.
    let status = unsafe {
        MPI_Dist_graph_create_adjacent(
            all,
            2,
            sources.as_ptr(),
            weights,
            2,
            targets.as_ptr(),
            weights,
            RSMPI_INFO_NULL,
            0,
            &mut ring,
        )
    };
    ensure!(status == 0, "MPI cannot make a ring: status {status}");
    Ok(ring)
}

fn datatype(datatype: Datatype) -> MPI_Datatype {
    let equivalent = match datatype {
        Datatype::Int8 => i8::equivalent_datatype(),
        Datatype::Int16 => i16::equivalent_datatype(),
        Datatype::Int32 => i32::equivalent_datatype(),
        Datatype::Int64 => i64::equivalent_datatype(),
        Datatype::Uint8 => u8::equivalent_datatype(),
        Datatype::Uint16 => u16::equivalent_datatype(),
        Datatype::Uint32 => u32::equivalent_datatype(),
        Datatype::Uint64 => u64::equivalent_datatype(),
        Datatype::Float32 => f32::equivalent_datatype(),
        Datatype::Float64 => f64::equivalent_datatype(),
        _ => unreachable!("`reduction` refuses {datatype}"),
    };
    equivalent.as_raw()
}

fn op(op: Op) -> MPI_Op {
    let equivalent = match op {
        Op::Sum => SystemOperation::sum(),
        Op::Prod => SystemOperation::product(),
        Op::Max => SystemOperation::max(),
        Op::Min => SystemOperation::min(),
        Op::Land => SystemOperation::logical_and(),
        Op::Lor => SystemOperation::logical_or(),
        Op::Lxor => SystemOperation::logical_xor(),
        Op::Band => SystemOperation::bitwise_and(),
        Op::Bor => SystemOperation::bitwise_or(),
        Op::Bxor => SystemOperation::bitwise_xor(),
        _ => unreachable!("`reduction` refuses {op}"),
    };
    equivalent.as_raw()
}
