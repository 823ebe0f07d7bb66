//! The pipeline combinator.

use crate::Graph;

/// What each stage of a fragment asks of the same stage in the fragment before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Nothing.
    Parallel,
    /// It has started.
    Ordered,
    /// It has finished.
    Sequential,
}

impl Order {
    /// Every order.
    pub const ALL: [Self; 3] = [Self::Parallel, Self::Ordered, Self::Sequential];

    /// The name used in settings and traces.
    pub const fn name(self) -> &'static str {
        ["parallel", "ordered", "sequential"][self as usize]
    }
}

/// How to cut a message into fragments and overlap them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pipeline {
    /// The bytes in each fragment but the last.
    pub fragment_bytes: usize,
    /// The fragments in flight. Fragment `i` waits for fragment `i - depth` to retire, and reuses its scratch.
    pub depth: usize,
    /// What a fragment asks of the one before it.
    pub order: Order,
}

impl Pipeline {
    /// One fragment, whatever the size.
    pub const WHOLE: Self = Self { fragment_bytes: usize::MAX, depth: 1, order: Order::Parallel };
}

/// One rank's whole share of a collective. No run changes it, and its size does not depend on the fragments.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) body: Graph,
    /// The graph of a last fragment that is shorter than the others.
    tail: Option<Graph>,
    fragments: usize,
    pipeline: Pipeline,
    pub(crate) has_fast_path: bool,
    pub(crate) scratch_per_fragment: usize,
}

impl Plan {
    /// Runs `graph` once.
    pub fn plain(graph: Graph) -> Self {
        Self::new(graph, None, 1, Pipeline::WHOLE)
    }

    /// Covers `bytes` with fragments. `template` gives the graph for a first fragment of some length; fragment `i`
    /// runs it `i * fragment_bytes` further into the caller's buffers. A single fragment is the plain plan.
    pub fn pipelined(bytes: usize, pipeline: Pipeline, mut template: impl FnMut(usize) -> Graph) -> Self {
        if bytes <= pipeline.fragment_bytes {
            return Self::plain(template(bytes));
        }
        let fragments = bytes.div_ceil(pipeline.fragment_bytes);
        let rest = bytes % pipeline.fragment_bytes;
        let body = template(pipeline.fragment_bytes);
        let tail = (rest > 0).then(|| template(rest));
        Self::new(body, tail, fragments, Pipeline { depth: pipeline.depth.clamp(1, fragments), ..pipeline })
    }

    fn new(body: Graph, tail: Option<Graph>, fragments: usize, pipeline: Pipeline) -> Self {
        let scratch_per_fragment = body.scratch_bytes.max(tail.as_ref().map_or(0, |tail| tail.scratch_bytes));
        let has_fast_path = fragments == 1 && body.suits_fast_path();
        let body = await_events(body, pipeline.order);
        let tail = tail.map(|tail| await_events(tail, pipeline.order));
        Self { body, tail, fragments, pipeline, has_fast_path, scratch_per_fragment }
    }

    /// The number of fragments; at least one.
    #[inline]
    pub fn fragments(&self) -> usize {
        self.fragments
    }

    /// Whether it is small and simple enough for a schedule to run it straight through.
    #[inline]
    pub fn has_fast_path(&self) -> bool {
        self.has_fast_path
    }

    /// How the fragments overlap.
    #[inline]
    pub fn pipeline(&self) -> Pipeline {
        self.pipeline
    }

    /// The graph that a fragment runs.
    #[inline]
    pub fn graph(&self, fragment: usize) -> &Graph {
        match &self.tail {
            Some(tail) if fragment + 1 == self.fragments => tail,
            _ => &self.body,
        }
    }

    /// The scratch memory that a schedule of this plan needs.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_per_fragment * self.pipeline.depth
    }

    /// The stages whose fragments wait for each other.
    #[inline]
    pub(crate) fn gated_stages(&self) -> usize {
        match self.pipeline.order {
            Order::Parallel => 0,
            _ => self.body.stages.len().max(self.graph(self.fragments - 1).stages.len()),
        }
    }
}

/// Counts the events from outside a graph among its dependencies: schedule start, and the gate of each stage.
fn await_events(mut graph: Graph, order: Order) -> Graph {
    for (task, count) in (0..).zip(&mut graph.dependencies) {
        if *count == 0 {
            graph.roots.push(task);
            *count += 1;
        }
        *count += u32::from(order != Order::Parallel);
    }
    graph
}
