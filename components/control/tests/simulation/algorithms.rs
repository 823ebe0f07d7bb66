//! Who sends to whom in a call, which decides what a blocked rank waits for.

/// A rank sends a round's messages, and then waits for all of its receives. Ranks go by their place in the team.
#[derive(Default)]
pub struct Round {
    pub sends: Vec<usize>,
    pub receives: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// An allreduce in which partners exchange. Ranks above the highest power of two hand their part to one below.
    RecursiveDoubling,
    /// An allreduce up and down a binomial tree.
    Tree,
    /// An allreduce in which the first rank waits for all, and then all wait for it.
    FlatAllreduce,
    /// All wait for the root.
    FlatBroadcast { root: usize },
    /// The root waits for all.
    FlatGather { root: usize },
    /// A short message, which needs only a connection.
    Send { to: usize },
    /// `None` is any source. Its round then ends with the first message.
    Receive { from: Option<usize> },
}

impl Algorithm {
    pub fn rounds(self, me: usize, size: usize) -> Vec<Round> {
        let others = || (0..size).filter(|other| *other != me).collect();
        match self {
            Self::RecursiveDoubling => recursive_doubling(me, size),
            Self::Tree => tree(me, size),
            Self::FlatAllreduce if me == 0 => vec![receive(others()), send(others())],
            Self::FlatAllreduce => vec![exchange(0)],
            Self::FlatBroadcast { root } if root == me => vec![send(others())],
            Self::FlatBroadcast { root } => vec![receive(vec![root])],
            Self::FlatGather { root } if root == me => vec![receive(others())],
            Self::FlatGather { root } => vec![send(vec![root])],
            Self::Send { to } => vec![send(vec![to])],
            Self::Receive { from } => vec![receive(from.map_or_else(others, |from| vec![from]))],
        }
    }
}

fn recursive_doubling(me: usize, size: usize) -> Vec<Round> {
    let power = 1 << size.ilog2();
    if me >= power {
        return vec![exchange(me - power)];
    }
    let extra = Vec::from_iter(Some(me + power).filter(|extra| *extra < size));
    let exchanges = (0..size.ilog2()).map(|bit| exchange(me ^ 1 << bit));
    [receive(extra.clone())].into_iter().chain(exchanges).chain([send(extra)]).collect()
}

fn tree(me: usize, size: usize) -> Vec<Round> {
    let levels = me.trailing_zeros().min(size.ilog2() + 1);
    let children: Vec<_> = (0..levels).map(|bit| me + (1 << bit)).filter(|child| *child < size).collect();
    let with_parent = if me == 0 { Round::default() } else { exchange(me & (me - 1)) };
    vec![receive(children.clone()), with_parent, send(children)]
}

fn send(sends: Vec<usize>) -> Round {
    Round { sends, receives: Vec::new() }
}

fn receive(receives: Vec<usize>) -> Round {
    Round { sends: Vec::new(), receives }
}

fn exchange(partner: usize) -> Round {
    Round { sends: vec![partner], receives: vec![partner] }
}
