//! The MPI's own blocking collectives. It has no fanin or fanout, so a barrier stands for them.

use std::ffi::c_int;

use allhands_core::{Collective, Datatype, Op};
use allhands_mpi_abi::abi::{self, Predefined};
use allhands_mpi_abi::{Code, Function, Handle, pmpi};
use anyhow::{Result, ensure};

use super::session::succeed;
use super::{Arguments, Mpi, reduction};
use crate::perf::{Backend, Buffers, Call, Memory, Runner};

/// A call with all its handles.
struct Prepared {
    collective: Collective,
    arguments: Arguments,
    datatype: Handle,
    op: Handle,
    communicator: Handle,
}

impl Backend for Mpi {
    fn name(&self) -> &'static str {
        "MPI"
    }

    fn version(&self) -> Option<String> {
        Some(self.version.clone())
    }

    fn check(&self, call: Call, memory: &Memory) -> Result<()> {
        ensure!(!memory.is_on_device() || takes_gpu_buffers(), "{} has no CUDA support, and -m is cuda", self.version);
        reduction(call).map(drop)
    }

    fn any(&self, flag: bool) -> Result<bool> {
        let mut any = u8::from(flag);
        // SAFETY: the buffer is one byte, as the count says.
        let outcome = unsafe { pmpi!(Allreduce(self.in_place, &mut any, 1, self.byte, self.bitwise_or, self.world)) };
        succeed("MPI_Allreduce", outcome).map(|()| any != 0)
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        let (datatype, op) = reduction(call)?;
        let prepared = Prepared {
            collective: call.collective,
            arguments: Arguments::new(call, buffers, self.in_place)?,
            datatype: self.handle(predefined_datatype(datatype))?,
            op: self.handle(predefined_op(op))?,
            communicator: if call.collective == Collective::NeighborAlltoallv { self.ring(call)? } else { self.world },
        };
        // SAFETY: the runner borrows the MPI and the buffers, which are as large as the call needs.
        Ok(Box::new(move || succeed("a collective of the MPI", unsafe { prepared.run() })))
    }
}

impl Mpi {
    /// A new communicator with the call's neighbours.
    fn ring(&self, call: Call) -> Result<Handle> {
        let neighbors = call.neighbors().map(|ranks| ranks.map(|rank| rank as c_int));
        let [targets, sources] = neighbors.each_ref().map(|ranks| ranks.as_ptr());
        let equal: [c_int; 2] = [1; 2];
        let weights = equal.as_ptr();
        let info = self.handle(abi::INFO_NULL)?;
        let mut ring = Handle::default();
        // SAFETY: each list has the two entries that the call is told of.
        let outcome = unsafe {
            pmpi!(Dist_graph_create_adjacent(self.world, 2, sources, weights, 2, targets, weights, info, 0, &mut ring))
        };
        succeed("MPI_Dist_graph_create_adjacent", outcome).map(|()| ring)
    }
}

impl Prepared {
    /// # Safety
    /// The MPI runs, and the buffers are alive.
    unsafe fn run(&self) -> Result<(), Code> {
        use Collective::*;
        let Self { datatype: kind, op, communicator: all, .. } = *self;
        let Arguments { src, dst, count, root, .. } = self.arguments;
        let counts = self.arguments.counts.as_ptr();
        let offsets = self.arguments.offsets.as_ptr();
        // SAFETY: the caller's promise. The lists have an entry for each block wherever they are used.
        unsafe {
            match self.collective {
                Allgather => pmpi!(Allgather(src, count, kind, dst, count, kind, all)),
                Allgatherv => pmpi!(Allgatherv(src, count, kind, dst, counts, offsets, kind, all)),
                Allreduce => pmpi!(Allreduce(src, dst, count, kind, op, all)),
                Alltoall => pmpi!(Alltoall(src, count, kind, dst, count, kind, all)),
                Alltoallv => pmpi!(Alltoallv(src, counts, offsets, kind, dst, counts, offsets, kind, all)),
                Barrier | Fanin | Fanout => pmpi!(Barrier(all)),
                Bcast => pmpi!(Bcast(dst, count, kind, root, all)),
                Gather => pmpi!(Gather(src, count, kind, dst, count, kind, root, all)),
                Gatherv => pmpi!(Gatherv(src, count, kind, dst, counts, offsets, kind, root, all)),
                Reduce => pmpi!(Reduce(src, dst, count, kind, op, root, all)),
                ReduceScatter => pmpi!(Reduce_scatter_block(src, dst, count, kind, op, all)),
                ReduceScatterv => pmpi!(Reduce_scatter(src, dst, counts, kind, op, all)),
                Scatter => pmpi!(Scatter(src, count, kind, dst, count, kind, root, all)),
                Scatterv => pmpi!(Scatterv(src, counts, offsets, kind, dst, count, kind, root, all)),
                Scan => pmpi!(Scan(src, dst, count, kind, op, all)),
                Exscan => pmpi!(Exscan(src, dst, count, kind, op, all)),
                NeighborAlltoallv => {
                    pmpi!(Neighbor_alltoallv(src, counts, offsets, kind, dst, counts, offsets, kind, all))
                }
            }
        }
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if self.collective == Collective::NeighborAlltoallv {
            // SAFETY: `ring` has made it, and no call is running on it.
            let _ = unsafe { pmpi!(Comm_free(&mut self.communicator)) };
        }
    }
}

/// An MPI without CUDA support would crash on such a buffer.
fn takes_gpu_buffers() -> bool {
    // SAFETY: it takes nothing, and gives an `int`.
    Function::find("MPIX_Query_cuda_support").is_some_and(|query| unsafe { query.call([]) } != 0)
}

fn predefined_datatype(datatype: Datatype) -> Predefined {
    match datatype {
        Datatype::Int8 => abi::INT8_T,
        Datatype::Int16 => abi::INT16_T,
        Datatype::Int32 => abi::INT32_T,
        Datatype::Int64 => abi::INT64_T,
        Datatype::Uint8 => abi::UINT8_T,
        Datatype::Uint16 => abi::UINT16_T,
        Datatype::Uint32 => abi::UINT32_T,
        Datatype::Uint64 => abi::UINT64_T,
        Datatype::Float32 => abi::FLOAT,
        Datatype::Float64 => abi::DOUBLE,
        _ => unreachable!("`reduction` refuses {datatype}"),
    }
}

fn predefined_op(op: Op) -> Predefined {
    match op {
        Op::Sum => abi::SUM,
        Op::Prod => abi::PROD,
        Op::Max => abi::MAX,
        Op::Min => abi::MIN,
        Op::Land => abi::LAND,
        Op::Lor => abi::LOR,
        Op::Lxor => abi::LXOR,
        Op::Band => abi::BAND,
        Op::Bor => abi::BOR,
        Op::Bxor => abi::BXOR,
        _ => unreachable!("`reduction` refuses {op}"),
    }
}
