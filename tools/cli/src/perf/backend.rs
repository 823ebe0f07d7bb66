//! A library whose collectives can be timed, and Allhands as one.

use allhands_core::Collective::*;
use allhands_core::{Aliasing, Element, Op, Operation, Request, Slot, Span};
use anyhow::Result;

use super::{Buffers, Call};
use crate::world::World;

/// Makes one call, and returns when it is complete.
pub type Runner<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// A library whose collectives can be timed.
pub trait Backend {
    /// What tables call it.
    fn name(&self) -> &'static str;

    /// A barrier that also says whether any rank passed `true`.
    fn any(&self, flag: bool) -> Result<bool>;

    /// Does what need not be timed. All ranks prepare the same calls in the same order.
    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>>;
}

impl Backend for World<'_> {
    fn name(&self) -> &'static str {
        "allhands"
    }

    fn any(&self, flag: bool) -> Result<bool> {
        let mut flags = [flag.into()];
        self.allreduce(Op::Bor, &mut flags)?;
        Ok(flags != [0])
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        let operation = operation(call, buffers);
        let [src_blocks, dst_blocks] = blocks(call);
        let init = move || self.team.init(&Operation { src_blocks: &src_blocks, dst_blocks: &dst_blocks, ..operation });
        // SAFETY: the runner borrows the buffers.
        let stream = unsafe { buffers.dst.stream() };
        let run = move |request: &Request| {
            match stream {
                Some(stream) => request.post_on(stream)?,
                None => request.post()?,
            }
            Ok(request.wait()?)
        };
        if call.persistent {
            let request = init()?;
            return Ok(Box::new(move || run(&request)));
        }
        Ok(Box::new(move || run(&init()?)))
    }
}

fn operation(call: Call, buffers: &Buffers) -> Operation<'_> {
    // SAFETY: the runner borrows the buffers, and waits for each call that it posts.
    let (src, dst) = unsafe { (buffers.src.region(), buffers.dst.region()) };
    let aliasing = match call.collective {
        _ if !call.is_in_place() => Aliasing::Separate,
        ReduceScatter | ReduceScatterv => Aliasing::InPlaceAtStart,
        _ => Aliasing::InPlace,
    };
    Operation {
        root: if call.collective.is_rooted() { call.root } else { 0 },
        bytes: if call.collective == Alltoallv { 0 } else { call.bytes() },
        element: Element::Builtin(call.datatype),
        op: call.op,
        is_persistent: call.persistent,
        will_wait: true,
        may_be_on_device: buffers.dst.is_on_device(),
        aliasing,
        src,
        dst,
        ..Operation::new(call.collective)
    }
}

/// The blocks of the input and of the output, where a v-form lists them.
fn blocks(call: Call) -> [Vec<Span>; 2] {
    let each = |slot| (0..call.ranks).map(|rank| Span::new(slot, rank * call.bytes(), call.bytes())).collect();
    match (call.collective, call.rank == call.root) {
        (Alltoallv, _) if !call.is_in_place() => [each(Slot::Src), each(Slot::Dst)],
        (Allgatherv | Alltoallv, _) | (Gatherv, true) => [Vec::new(), each(Slot::Dst)],
        (ReduceScatterv, _) | (Scatterv, true) => [each(call.input().slot), Vec::new()],
        _ => Default::default(),
    }
}
