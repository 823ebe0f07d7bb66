//! Calls that are prepared once and run many times.
//!
//! `Team::persistent` takes the buffers, and the caller then alternates between a start and a wait. From a start until
//! the request has stopped, no reference to a buffer exists: each method that gives one out waits first.

use allhands_core::Request;

use crate::call::Usage;
#[cfg(feature = "cuda")]
use crate::cuda::RawStream;
use crate::in_flight::{InFlight, Views};
use crate::{BufferMut, Call, Error, Result, Source, Team};

/// A prepared call that owns its buffers. Ranks must create persistent collectives in the same order, but may start
/// them in any. Dropping one that is running waits for it, unless it is a [`recv`](Call::recv) that has no message
/// yet. Forgetting one only leaks it.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut request = world.persistent(Call::allreduce(vec![0; 2], vec![0; 2], Op::Sum))?;
/// for step in 0..3 {
///     request.src()?.fill(step);
///     request.start()?;
///     while !request.test()? {
///         // Other work.
///     }
///     assert_eq!(request.dst()?[1], step * world.size());
/// }
/// request.run()?;
/// let (src, dst) = request.into_buffers();
/// assert_eq!(dst[0], src[0] * world.size());
/// # Ok::<(), Error>(())
/// ```
///
/// No reference to a buffer survives a start:
///
/// ```compile_fail,E0499
/// # use allhands::*; let world = Context::from_env().unwrap().world();
/// let mut request = world.persistent(Call::bcast(vec![0], 0)).unwrap();
/// let buffer = request.dst().unwrap();
/// request.start();
/// buffer[0] = 1;
/// ```
pub struct Persistent<S, D> {
    request: Request,
    /// Gone only once the request has ended.
    in_flight: Option<InFlight<S, D>>,
    views: Views,
    /// Keeps the context open.
    _team: Team,
}

impl Team {
    /// Prepares a call to be run many times; see [`Persistent`]. It cannot borrow its buffers:
    ///
    /// ```compile_fail,E0597
    /// # use allhands::*; let world = Context::from_env().unwrap().world();
    /// let mut seed = [42];
    /// world.persistent(Call::bcast(&mut seed, 0));
    /// ```
    pub fn persistent<S, D>(&self, Call { src, mut dst, arguments }: Call<'_, S, D>) -> Result<Persistent<S, D>>
    where
        S: Source<D::Item> + 'static,
        D: BufferMut + 'static,
    {
        let views = Views { src: src.input(), dst: dst.view_mut() };
        let usage = Usage { is_persistent: true, ..Usage::default() };
        // SAFETY: each start checks that these are still the buffers' views, and the buffers are then out of reach until
        // the request has stopped. They borrow nothing, so they stay valid if it is forgotten.
        let request = unsafe { arguments.init(self.core(), views.src, views.dst, usage)? };
        Ok(Persistent { request, in_flight: Some(InFlight::new(src, dst)), views, _team: self.clone() })
    }
}

impl<S: Source<D::Item>, D: BufferMut> Persistent<S, D> {
    /// Starts the call on what the buffers hold now, and returns at once.
    pub fn start(&mut self) -> Result<()> {
        self.check_buffers()?;
        self.request.post()
    }

    /// Starts the call in a CUDA stream's order, as [`Team::start_on`] does.
    #[cfg(feature = "cuda")]
    pub fn start_on(&mut self, stream: RawStream) -> Result<()> {
        self.check_buffers()?;
        self.request.post_on(stream)
    }

    #[inline]
    fn check_buffers(&mut self) -> Result<()> {
        if self.request.is_in_use() {
            return Err(Error::invalid("the request is still running"));
        }
        // SAFETY: it is not running.
        if self.in_flight.as_mut().map(|in_flight| unsafe { in_flight.views() }) != Some(self.views) {
            return Err(Error::invalid("a buffer of a persistent request has been replaced or resized"));
        }
        Ok(())
    }

    /// Starts the call and waits for it.
    pub fn run(&mut self) -> Result<()> {
        self.check_buffers()?;
        self.request.run()
    }
}

impl<S, D> Persistent<S, D> {
    /// Makes progress once, and says whether the call has finished.
    pub fn test(&self) -> Result<bool> {
        self.request.test()
    }

    /// Waits for the call, if it is running.
    pub fn wait(&self) -> Result<()> {
        self.request.wait()
    }

    /// Waits, and gives the input. Its elements may be changed, but not its length or place.
    pub fn src(&mut self) -> Result<&mut S> {
        Ok(&mut self.buffers()?.0)
    }

    /// Waits, and gives the output, which in place is also the input.
    pub fn dst(&mut self) -> Result<&mut D> {
        Ok(&mut self.buffers()?.1)
    }

    /// Ends the request and gives its input and output back, also if it has failed.
    pub fn into_buffers(mut self) -> (S, D) {
        self.end().expect("only an ended request has no buffers")
    }

    fn buffers(&mut self) -> Result<&mut (S, D)> {
        self.wait()?;
        // SAFETY: it has stopped, and cannot start while `self` is borrowed.
        Ok(unsafe {
            self.in_flight.as_mut().expect("only an ended request has no buffers").buffers_after(&self.request)
        })
    }

    fn end(&mut self) -> Option<(S, D)> {
        let _ = self.wait();
        // SAFETY: it has stopped, with or without success.
        self.in_flight.take().map(|in_flight| unsafe { in_flight.take_back_after(&self.request) })
    }
}

impl<S, D> Drop for Persistent<S, D> {
    fn drop(&mut self) {
        self.request.withdraw_receive();
        self.end();
    }
}
