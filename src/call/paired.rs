//! Sends and receives with NCCL's rules, which need no matching on the host.

use std::time::Duration;

use allhands_core::point_to_point::Paired;
use allhands_core::{Operation, Team};

use super::lengths::check_elements;
use super::{Arguments, Call, Usage};
use crate::buffer::Kind;
use crate::{Buffer, BufferMut, Error, InPlace, NoBuffer, Result, View};

/// The part of such a call that does not depend on its buffer.
#[derive(Clone, Copy)]
pub(crate) struct PairedEnd {
    pub(super) paired: Paired,
    pub(super) timeout: Option<Duration>,
}

impl<S: Buffer> Call<'_, S, NoBuffer<S::Item>> {
    /// Sends `src` to another member's [`paired_recv`](Call::paired_recv) of the same length. Unlike a
    /// [`send`](Call::send), on a CUDA stream it runs as a kernel or on NCCL, and can be captured in a graph.
    ///
    /// It may wait for the receive. Two messages to one member with one tag are matched in order.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// if world.rank() == 0 {
    ///     (1..world.size()).try_for_each(|to| world.run(Call::paired_send(&[1, 2, 3], to, 7)))?;
    /// } else {
    ///     let mut numbers = [0; 3];
    ///     world.run(Call::paired_recv(&mut numbers, 0, 7))?;
    ///     assert_eq!(numbers, [1, 2, 3]);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn paired_send(src: S, to: usize, tag: u16) -> Self {
        PairedEnd::on(Paired { peer: to, is_send: true, tag }, src, NoBuffer::new())
    }
}

impl<D: BufferMut> Call<'_, InPlace, D> {
    /// Receives another member's next [`paired_send`](Call::paired_send) with this tag. A message of another length than
    /// `dst` fails the team.
    pub fn paired_recv(dst: D, from: usize, tag: u16) -> Self {
        PairedEnd::on(Paired { peer: from, is_send: false, tag }, InPlace, dst)
    }
}

impl PairedEnd {
    fn on<'a, S, D>(paired: Paired, src: S, dst: D) -> Call<'a, S, D> {
        Call { src, dst, arguments: Arguments::Paired(Self { paired, timeout: None }) }
    }

    /// # Safety
    /// Whenever the call runs, the views must be valid, and `dst` exclusive.
    #[inline(never)]
    pub(super) unsafe fn with(&self, team: &Team, src: Option<View>, dst: View, usage: Usage) -> Result<Operation<'_>> {
        let buffer = src.unwrap_or(dst);
        let refuse = |cause: &dyn std::fmt::Display| Error::invalid(format!("{}: {cause}", self.paired.name()));
        check_elements(buffer, buffer).map_err(|cause| refuse(&cause))?;
        if !self.paired.is_send && buffer.kind == Kind::Bool {
            return Err(refuse(&"dst cannot hold bools, since any bytes may arrive; receive them as u8"));
        }
        let Usage { will_wait, is_persistent, callback } = usage;
        Ok(Operation {
            may_be_on_device: buffer.may_be_on_device,
            timeout: self.timeout,
            will_wait,
            is_persistent,
            callback,
            // SAFETY: the promise is the caller's.
            ..self.paired.operation(team.rank(), team.size(), unsafe { buffer.region() })?
        })
    }
}
