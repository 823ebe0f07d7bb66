//! The pipeline combinator.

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
