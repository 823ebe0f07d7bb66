//! What sends and receives take and give, and their blocking forms.

use std::marker::PhantomData;

use allhands_core::point_to_point as core;

use crate::buffer::sealed::Input;
use crate::{Buffer, BufferMut, Call, Result, Source, Team, View};

/// Whose message a receive takes. A member's number converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// That of this member.
    Member(usize),
    /// Anyone's. If several have sent one, they take turns.
    AnySource,
}

pub use Sender::AnySource;

impl From<usize> for Sender {
    #[inline]
    fn from(member: usize) -> Self {
        Self::Member(member)
    }
}

impl Sender {
    #[inline]
    pub(crate) fn member(self) -> Option<usize> {
        match self {
            Self::Member(member) => Some(member),
            Self::AnySource => None,
        }
    }
}

/// What a receive has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The member that sent the message.
    pub source: usize,
    /// The elements in it, which are the first ones of the buffer.
    pub len: usize,
}

impl Receipt {
    #[inline]
    pub(crate) fn new(receipt: core::Receipt, element_bytes: usize) -> Self {
        Self { source: receipt.from, len: receipt.bytes / element_bytes }
    }
}

/// The output of a [`Call::recv`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received<D> {
    /// The buffer that was passed.
    pub buffer: D,
    /// What the latest receive into it has got.
    pub receipt: Receipt,
}

impl<D> Received<D> {
    #[inline]
    pub(crate) fn new(buffer: D) -> Self {
        Self { buffer, receipt: Receipt::default() }
    }
}

// SAFETY: these are the bytes of `D`.
unsafe impl<D: Buffer> Buffer for Received<D> {
    type Item = D::Item;

    #[inline]
    fn view(&self) -> View {
        self.buffer.view()
    }
}

// SAFETY: as above.
unsafe impl<D: BufferMut> BufferMut for Received<D> {
    #[inline]
    fn view_mut(&mut self) -> View {
        self.buffer.view_mut()
    }

    #[inline]
    fn note_receipt(&mut self, receipt: Receipt) {
        self.receipt = receipt;
    }
}

/// Stands for the output of a [`Call::send`], which has none.
#[derive(Debug)]
pub struct NoBuffer<T>(PhantomData<fn() -> T>);

impl<T> NoBuffer<T> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }
}

// SAFETY: it has no bytes.
unsafe impl<T> Buffer for NoBuffer<T> {
    type Item = T;

    #[inline]
    fn view(&self) -> View {
        View::EMPTY
    }
}

// SAFETY: as above.
unsafe impl<T> BufferMut for NoBuffer<T> {
    #[inline]
    fn view_mut(&mut self) -> View {
        View::EMPTY
    }
}

impl Team {
    /// Runs a [`Call::send`]. It may wait for the receive, so two ranks must not both send first.
    #[inline]
    pub fn send(&self, src: impl Buffer, to: usize, tag: u64) -> Result<()> {
        self.run(Call::send(src, to, tag))
    }

    /// Runs a [`Call::recv`].
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// if world.rank() > 0 {
    ///     world.send(&vec![0.5; world.rank()], 0, 7)?;
    /// } else {
    ///     let mut results = vec![0.0; world.size()];
    ///     for _ in 1..world.size() {
    ///         let receipt = world.recv(&mut results, AnySource, 7)?;
    ///         assert_eq!(results[..receipt.len], vec![0.5; receipt.source]);
    ///     }
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn recv(&self, dst: impl BufferMut, from: impl Into<Sender>, tag: u64) -> Result<Receipt> {
        self.run_receive(Call::recv(dst, from, tag))
    }

    /// Runs a [`Call::sendrecv`].
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let mut theirs = 0usize;
    /// world.sendrecv(&world.rank(), next, &mut theirs, previous, 7)?;
    /// assert_eq!(theirs, previous);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn sendrecv<D: BufferMut>(
        &self,
        src: impl Buffer<Item = D::Item>,
        to: usize,
        dst: D,
        from: impl Into<Sender>,
        tag: u64,
    ) -> Result<Receipt> {
        self.run_receive(Call::sendrecv(src, to, dst, from, tag))
    }

    /// Like [`run`](Self::run), but it says what was received.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let call = Call::sendrecv(&[1, 2], world.rank(), vec![0; 8], AnySource, 7);
    /// assert_eq!(world.run_receive(call.timeout(std::time::Duration::from_secs(10)))?.len, 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn run_receive<S: Source<D::Item>, D: BufferMut>(&self, call: Call<'_, S, Received<D>>) -> Result<Receipt> {
        let Call { src, mut dst, arguments } = call;
        let view = dst.view_mut();
        // SAFETY: the buffers are dropped only after it has returned.
        unsafe { arguments.run(self.core(), Input::input(&src), view) }
            .map(|receipt| Receipt::new(receipt, view.element_bytes))
    }
}
