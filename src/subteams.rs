//! Teams that are made from another team.
//!
//! Making a team sends no message, so its members must come to the same id by themselves. `duplicate` and `split` take
//! it from the parent's key and its count of children, which is why all members call them in the same order. `subteam`
//! counts the teams that have the same members. `regroup` leaves out the ranks known to be dead and tries a barrier,
//! again and again until one succeeds.

use std::sync::atomic::Ordering::Relaxed;

use allhands_core::{Rank, TeamId, TeamOptions};

use crate::{Error, ErrorKind, Result, Team};

/// Error messages show the id of a regrouped team, so it is kept below this.
const REGROUPED_IDS: u64 = 1 << 15;

impl Team {
    /// A team of the same members, whose calls are independent of this one's. All members must call this, but none
    /// waits for the others.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let own = world.duplicate()?;
    /// let worker = std::thread::spawn(move || own.allreduce_one(1, Op::Sum));
    /// world.barrier()?;
    /// assert_eq!(worker.join().unwrap()?, world.size());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn duplicate(&self) -> Result<Self> {
        self.derive(0..self.size(), self.next_child())
    }

    /// A [`duplicate`](Self::duplicate) whose reductions give bits that depend only on the inputs and the team's size.
    /// Teams that are made from it do so too.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let energy = world.reproducible()?.allreduce_one(0.1, Op::Sum)?;
    /// assert!(energy >= 0.1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reproducible(&self) -> Result<Self> {
        self.derive(0..self.size(), TeamOptions { is_reproducible: true, ..self.next_child() })
    }

    /// The team of those who pass the same `color`, ordered by `key` and then by rank. It is a collective call.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let row = world.split(world.rank() / 4, 0)?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let options = self.next_child();
        let choices = self.allgather_one([color, key])?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|rank| choices[*rank][0] == color).collect();
        ranks.sort_by_key(|rank| choices[*rank][1]);
        self.derive(ranks, options)
    }

    /// The team of these ranks, in this order. Only they call this, and none waits for the others. Subteams with the
    /// same members are matched by the order in which they are made.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// if world.rank() % 2 == 0 {
    ///     world.subteam((0..world.size()).step_by(2))?.barrier()?;
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn subteam(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.derive(ranks, TeamOptions { id: TeamId::InOrder, ..self.0.options })
    }

    /// A working team of the members that have not been lost, in their old order. All of those must call this, and it
    /// returns once they have. They may have got to different calls before the failure, so they should first agree on
    /// where to go on.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// # let steps_done = 3; world.abort("a test");
    /// if world.barrier().is_err() {
    ///     let survivors = world.regroup()?;
    ///     let resume_at = survivors.allreduce_one(steps_done, Op::Min)?;
    /// #   assert_eq!(resume_at, 3);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn regroup(&self) -> Result<Self> {
        // Survivors may learn of deaths in different orders, and one may leave this loop a round before another. With
        // one id for all rounds and later regroupings, they meet as soon as they know of the same losses.
        let id = match self.0.options.id {
            TeamId::Given(id) => id,
            _ => self.core().key() % REGROUPED_IDS,
        };
        let context = &self.0.context;
        let mut team = self.clone();
        loop {
            if let Some(error) = team.failure()
                && error.kind() == ErrorKind::PeerLost
                && let Some(lost) = error.rank()
            {
                if lost == team.rank() {
                    return Err(error);
                }
                if let Some(member) = team.members().nth(lost) {
                    self.declare_dead(member);
                }
            }
            let dead = context.dead_ranks();
            let survivors = team.members().enumerate().filter(|(_, member)| !dead.contains(member));
            team =
                team.derive(survivors.map(|(rank, _)| rank), TeamOptions { id: TeamId::Given(id), ..self.0.options })?;
            match team.barrier() {
                Err(error) if error.kind() == ErrorKind::PeerLost => {}
                outcome => return outcome.and(Ok(team)),
            }
        }
    }

    /// Tells all ranks to count an unreachable member as dead, or survivors could leave out different ranks.
    fn declare_dead(&self, member: usize) {
        if !self.0.context.dead_ranks().contains(&member) {
            self.0.context.declare_dead(member as Rank);
        }
    }

    /// The parent names its children, so threads may derive teams from different parents at once.
    fn next_child(&self) -> TeamOptions {
        let id = TeamId::Unique(self.core().key().wrapping_add(self.0.children.fetch_add(1, Relaxed)));
        TeamOptions { id, ..self.0.options }
    }

    fn derive(&self, ranks: impl IntoIterator<Item = usize>, options: TeamOptions) -> Result<Self> {
        let outside = |rank| Error::invalid(format!("rank {rank} is outside a team of {}", self.size()));
        let member = |rank: usize| self.core().members().get(rank).copied().ok_or_else(|| outside(rank));
        let members = ranks.into_iter().map(member).collect::<Result<Vec<Rank>>>()?;
        Self::new(&self.0.context, Some(self.context().world()), members, options)
    }
}
