//! Calls that are queued on a stream together, and waited for once.

use std::cell::RefCell;

use allhands::cuda::RawStream;
use allhands::{BufferMut, Persistent, Scope, Source, Team};
use allhands_core::cuda::{Graph, Stream};
use anyhow::Result;

use super::describe::{self, Lists, Way};
use super::{Buffers, Call};

/// Each call has a request of its own, since a persistent one cannot start while it runs.
pub(super) struct Batch<'a> {
    graph: Option<Graph<'a>>,
    calls: Vec<Box<dyn Enqueue + 'a>>,
    team: &'a Team,
    stream: &'a Stream,
}

impl<'a> Batch<'a> {
    pub fn new(team: &'a Team, stream: &'a Stream, calls: impl Iterator<Item = (Call, &'a Buffers)>) -> Result<Self> {
        let calls = calls.map(|(call, buffers)| describe::prepare(OnStream(team), call, buffers));
        Ok(Self { graph: None, calls: calls.collect::<Result<_>>()?, team, stream })
    }

    /// From now on, a run replays a graph of the calls.
    pub fn capture(&mut self) -> Result<()> {
        self.graph = Some(Graph::capture(self.stream, || self.start_all(|| Ok(())))?);
        Ok(())
    }

    /// Queues the calls, does `once_queued`, and waits for the stream.
    pub fn run(&self, once_queued: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = match &self.graph {
            // SAFETY: the batch borrows the team and the buffers, and waits for the stream below.
            Some(graph) => self.or_abort(unsafe { graph.launch() }.map_err(Into::into)).and_then(|()| once_queued()),
            None => self.start_all(once_queued),
        };
        let synchronized = self.stream.synchronize();
        outcome?;
        synchronized?;
        // A replay has no request that could fail.
        self.team.failure().map_or(Ok(()), |error| Err(error.into()))
    }

    fn start_all(&self, once_queued: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the stream outlives the calls, which end below.
        let stream = unsafe { self.stream.as_raw() };
        let outcome = allhands::try_scope(|scope| {
            self.or_abort(self.calls.iter().try_for_each(|call| call.start(scope, stream)))?;
            once_queued()
        });
        self.calls.iter().map(|call| call.wait()).fold(outcome, Result::and)
    }

    /// The peers would otherwise wait for the calls that this rank could not queue.
    fn or_abort(&self, queued: Result<()>) -> Result<()> {
        queued.inspect_err(|error| self.team.abort(&format!("{error:#}")))
    }
}

/// A call of any type that can be queued again and again.
trait Enqueue {
    fn start<'scope>(&self, scope: &'scope Scope<'scope, '_>, stream: RawStream) -> Result<()>;

    /// Waits for the call, unless the scope does that.
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl<S: Source<D::Item>, D: BufferMut> Enqueue for RefCell<Persistent<S, D>> {
    fn start<'scope>(&self, _: &'scope Scope<'scope, '_>, stream: RawStream) -> Result<()> {
        Ok(self.borrow_mut().start_on(stream)?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.borrow().wait()?)
    }
}

/// A call that is set up anew at each start.
struct Scoped<'a, F> {
    team: &'a Team,
    lists: Lists,
    describe: F,
}

impl<S, D, F> Enqueue for Scoped<'_, F>
where
    S: Source<D::Item> + 'static,
    D: BufferMut + 'static,
    F: Fn(&Lists) -> allhands::Call<'_, S, D>,
{
    fn start<'scope>(&self, scope: &'scope Scope<'scope, '_>, stream: RawStream) -> Result<()> {
        Ok(self.team.start_on(scope, stream, (self.describe)(&self.lists)).map(drop)?)
    }
}

struct OnStream<'a>(&'a Team);

impl<'a> Way<'a> for OnStream<'a> {
    type Prepared = Box<dyn Enqueue + 'a>;

    fn prepare<S: Source<D::Item> + 'static, D: BufferMut + 'static>(
        self,
        call: Call,
        describe: impl Fn(&Lists) -> allhands::Call<'_, S, D> + 'a,
    ) -> Result<Self::Prepared> {
        let Self(team) = self;
        let lists = Lists::of(call);
        if call.persistent {
            return Ok(Box::new(RefCell::new(team.persistent(describe(&lists))?)));
        }
        Ok(Box::new(Scoped { team, lists, describe }))
    }
}
