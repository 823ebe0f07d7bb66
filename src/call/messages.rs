//! Sends and receives.

use std::time::Duration;

use allhands_core::point_to_point::{PointToPoint, Receive, Send};

use super::lengths::check_elements;
use super::{Arguments, Call, Usage};
use crate::buffer::Kind;
use crate::{Buffer, BufferMut, Error, InPlace, NoBuffer, Received, Result, Sender, View};

/// The part of a point-to-point call that does not depend on its buffers.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    to: Option<usize>,
    from: Option<Sender>,
    pub(super) tag: u64,
    pub(super) timeout: Option<Duration>,
}

impl<S: Buffer> Call<'_, S, NoBuffer<S::Item>> {
    /// Sends `src` to one member, which may be this one. Two messages to one member with one tag arrive in order.
    ///
    /// The call has finished when `src` may be changed again. That may be before or only after the receive has started.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let sending = world.submit(Call::send(vec![1, 2, 3], next, 7))?;
    /// assert_eq!(world.recv(&mut [0; 8], previous, 7)?.len, 3);
    /// sending.wait()?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn send(src: S, to: usize, tag: u64) -> Self {
        Envelope { to: Some(to), from: None, tag, timeout: None }.on(src, NoBuffer::new())
    }
}

impl<D: BufferMut> Call<'_, InPlace, Received<D>> {
    /// Receives the next message with this tag from a member, or from [`AnySource`](crate::AnySource). A message may be
    /// shorter than `dst`, and then leaves the rest alone. One that is longer fails the team.
    ///
    /// Its [`Request`](crate::Request) is not cancel-safe: once dropped, it still takes the next message.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let receiving = world.submit(Call::recv(vec![0; 8], AnySource, 7))?;
    /// world.send(&[1, 2, 3], (world.rank() + 1) % world.size(), 7)?;
    /// let (_, Received { buffer, receipt }) = receiving.wait()?;
    /// assert_eq!(buffer[..receipt.len], [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn recv(dst: D, from: impl Into<Sender>, tag: u64) -> Self {
        Envelope { to: None, from: Some(from.into()), tag, timeout: None }.on(InPlace, Received::new(dst))
    }
}

impl<S: Buffer<Item = D::Item>, D: BufferMut> Call<'_, S, Received<D>> {
    /// A [`send`](Call::send) and a [`recv`](Call::recv) side by side, so that ranks in a ring cannot block each other.
    #[inline]
    pub fn sendrecv(src: S, to: usize, dst: D, from: impl Into<Sender>, tag: u64) -> Self {
        Envelope { to: Some(to), from: Some(from.into()), tag, timeout: None }.on(src, Received::new(dst))
    }
}

impl Envelope {
    #[inline]
    fn on<'a, S, D>(self, src: S, dst: D) -> Call<'a, S, D> {
        Call { src, dst, arguments: Arguments::PointToPoint(self) }
    }

    /// # Safety
    /// Whenever the call runs, the views must be valid, and `dst` exclusive.
    #[inline]
    pub(super) unsafe fn with(&self, src: Option<View>, dst: View, usage: Usage) -> Result<PointToPoint> {
        let src = src.unwrap_or(dst);
        let dst = if self.from.is_some() { dst } else { src };
        check_elements(src, dst).map_err(|cause| self.refuse(cause))?;
        if self.from.is_some() && dst.kind == Kind::Bool {
            return Err(self.refuse("dst cannot hold bools, since any bytes may arrive; receive them as u8"));
        }
        // SAFETY: the promise is the caller's.
        let (data, buffer) = unsafe { (src.region(), dst.region()) };
        Ok(PointToPoint {
            tag: self.tag,
            send: self.to.map(|to| Send { to, data }),
            receive: self.from.map(|from| Receive { from: from.member(), buffer, element: dst.element_bytes }),
            may_be_on_device: src.may_be_on_device | dst.may_be_on_device,
            will_wait: usage.will_wait,
            timeout: self.timeout,
            callback: usage.callback,
        })
    }

    #[cold]
    fn refuse(&self, cause: impl std::fmt::Display) -> Error {
        let name = match (self.to, self.from) {
            (Some(_), Some(_)) => "sendrecv",
            (Some(_), None) => "send",
            (None, _) => "recv",
        };
        Error::invalid(format!("{name}: {cause}"))
    }
}
