//! The collectives that NCCL has, in its terms.

use std::ffi::c_int;

use allhands_kernels::{Datatype, Op};
use allhands_schedule::Collective::{self, *};

use super::api::{Api, RawComm};
use crate::RawStream;
use crate::error::Result;

/// A collective with its datatype and operation.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    collective: Collective,
    datatype: c_int,
    /// Every address must be a multiple of this.
    pub element_bytes: usize,
    op: c_int,
}

impl Function {
    /// `None` unless NCCL has the call. Its floating-point extremes drop NaNs, which ours keep.
    pub fn new(collective: Collective, reduction: Option<(Datatype, Op)>) -> Option<Self> {
        use Datatype::*;
        const DATATYPES: [Datatype; 10] =
            [Int8, Uint8, Int32, Uint32, Int64, Uint64, Float16, Float32, Float64, Bfloat16];
        const OPS: [Op; 5] = [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];
        let (datatype, op) = match collective {
            Allgather | Bcast => (Uint8, Op::Sum),
            Allreduce | Reduce | ReduceScatter => reduction?,
            _ => return None,
        };
        if matches!((datatype, op), (Float16 | Float32 | Float64 | Bfloat16, Op::Max | Op::Min)) {
            return None;
        }
        let element_bytes = datatype.size();
        let op = OPS.iter().position(|known| *known == op)? as c_int;
        let datatype = DATATYPES.iter().position(|known| *known == datatype)? as c_int;
        Some(Self { collective, datatype, element_bytes, op })
    }
}

/// One rank's call.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// What to do.
    pub function: Function,
    /// The input's address.
    pub src: usize,
    /// The output's address.
    pub dst: usize,
    /// The whole vector, or one rank's block where there are blocks.
    pub bytes: usize,
    /// The root, if there is one.
    pub root: usize,
}

impl Work {
    /// The buffers must be valid until the stream has passed the call.
    pub(super) unsafe fn enqueue(&self, api: &Api, comm: RawComm, stream: RawStream) -> Result<()> {
        let Self { function: Function { collective, datatype, element_bytes, op }, src, dst, bytes, root } = *self;
        let count = bytes / element_bytes;
        let root = root as c_int;
        let stream = stream.raw().cast();
        // SAFETY: the caller's promise.
        let code = unsafe {
            match collective {
                Allgather => (api.all_gather)(src, dst, count, datatype, comm, stream),
                Bcast => (api.broadcast)(src, dst, count, datatype, root, comm, stream),
                Reduce => (api.reduce)(src, dst, count, datatype, op, root, comm, stream),
                ReduceScatter => (api.reduce_scatter)(src, dst, count, datatype, op, comm, stream),
                _ => (api.all_reduce)(src, dst, count, datatype, op, comm, stream),
            }
        };
        api.check("an NCCL collective", code)
    }
}

/// A send or a receive of some bytes.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Which of the two it is.
    pub is_send: bool,
    /// The other end's rank in the communicator.
    pub peer: usize,
    /// The first byte.
    pub address: usize,
    /// The number of bytes, which must be equal at both ends.
    pub bytes: usize,
}

impl Message {
    /// The bytes must be valid until the stream has passed the call.
    pub(super) unsafe fn enqueue(&self, api: &Api, comm: RawComm, stream: RawStream) -> Result<()> {
        const UINT8: c_int = 1;
        let function = if self.is_send { api.send } else { api.recv };
        // SAFETY: the caller's promise.
        let code = unsafe { function(self.address, self.bytes, UINT8, self.peer as c_int, comm, stream.raw().cast()) };
        api.check("an NCCL send or receive", code)
    }
}
