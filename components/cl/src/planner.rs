//! What an algorithm writes its steps into.

use allhands_schedule::{Builder, Collective, Span, Streaming};

use crate::blocks::{Args, Blocks};
use crate::call::Shape;
use crate::cost::{Link, RENDEZVOUS_STREAMING};
use crate::group::Group;

/// The graph under construction, and the means to run whole collectives inside it.
pub(crate) struct Planner<'a> {
    pub builder: Builder,
    pub shape: Shape,
    pub selector: &'a dyn Selector,
    /// Whether messages between nodes should be as large as they can be.
    pub has_large_messages: bool,
}

/// Chooses the algorithm for a collective that another algorithm runs. It keeps algorithms from depending on the table
/// that lists them.
pub(crate) trait Selector {
    /// Adds the chosen algorithm's steps to `planner`.
    fn add_best(&self, planner: &mut Planner, collective: Collective, group: Group, bytes: usize, args: Args);
}

impl Planner<'_> {
    /// The bytes that must stay together.
    pub fn element(&self) -> usize {
        self.shape.element as usize
    }

    /// `whole` as one block for each of `parts`.
    pub fn split(&self, whole: Span, parts: usize) -> Blocks<'static> {
        Blocks::split(whole, parts, self.element())
    }

    /// Adds a collective on a subgroup, with the algorithm that suits it best. All members must agree on `bytes`.
    pub fn run(&mut self, collective: Collective, group: Group, bytes: usize, args: Args) {
        self.selector.add_best(self, collective, group, bytes, args);
    }

    /// Starts a stage whose messages stay within `group`.
    pub fn begin_stage(&mut self, label: &str, group: Group) {
        self.builder.begin_stage(label.to_owned(), self.streaming(group, false));
    }

    /// The same, where no member passes a stream on as it arrives.
    pub fn begin_direct_stage(&mut self, label: &str, group: Group) {
        self.builder.begin_stage(label.to_owned(), self.streaming(group, group.has_one_member_on_each_node()));
    }

    /// The same, where each member receives only `streams` at once, however large the group is.
    pub fn begin_stage_of_streams(&mut self, label: &str, group: Group, streams: usize) {
        self.builder.begin_stage(label.to_owned(), self.streaming_of(group.link(), streams, false));
    }

    /// Adds tasks that only send to one member, or only receive from it. That member must add its own in this way too.
    pub fn with_member(&mut self, group: Group, member: usize, add: impl FnOnce(&mut Builder)) {
        self.builder.with_streaming(self.streaming(group, group.is_remote(member)), add);
    }

    fn streaming(&self, group: Group, is_between_nodes: bool) -> Streaming {
        self.streaming_of(group.link(), group.size, is_between_nodes)
    }

    fn streaming_of(&self, link: Link, streams: usize, is_between_nodes: bool) -> Streaming {
        let is_large = is_between_nodes && self.has_large_messages;
        // The ranks of a v-form differ in their own bytes.
        let bytes = if self.shape.collective.is_uneven() { 0 } else { self.shape.bytes };
        let Streaming { chunk, window } = if is_large { RENDEZVOUS_STREAMING } else { link.streaming(streams, bytes) };
        Streaming { chunk: (chunk - chunk % self.element()).max(self.element()), window }
    }
}
