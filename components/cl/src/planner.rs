//! What an algorithm writes its steps into.

use allhands_schedule::{Builder, Collective, Span, Streaming};

use crate::blocks::{Args, Blocks};
use crate::call::Shape;
use crate::group::Group;

/// The graph under construction, and the means to run whole collectives inside it.
pub(crate) struct Planner<'a> {
    pub builder: Builder,
    pub shape: Shape,
    pub selector: &'a dyn Selector,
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
        let Streaming { chunk, window } = group.link().streaming(group.size);
        let chunk = (chunk - chunk % self.element()).max(self.element());
        self.builder.begin_stage(label.to_owned(), Streaming { chunk, window });
    }
}
