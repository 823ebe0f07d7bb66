//! Allhands in a program that uses the [`mpi`] crate. MPI is used only to set the context up.
//!
//! ```no_run
#![doc = include_str!("../examples/halves.rs")]
//! ```

use allhands::{Config, Context, Error, Oob, Result, Team};
use mpi::traits::{Communicator, CommunicatorCollectives, Group};

/// A communicator as the out-of-band exchange of [`Context::new`].
pub struct Exchange<'a, C>(pub &'a C);

impl<C: Communicator> Oob for Exchange<'_, C> {
    fn rank(&self) -> usize {
        self.0.rank() as usize
    }

    fn size(&self) -> usize {
        self.0.size() as usize
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; mine.len() * self.size()];
        self.0.all_gather_into(mine, &mut all[..]);
        Ok(all)
    }
}

/// The context of a communicator's ranks, with the settings of the environment. All of them must call this. Its
/// [`world`](Context::world) has them in the same order.
pub fn context(communicator: &impl Communicator) -> Result<Context> {
    Context::new(&mut Exchange(communicator), config(communicator)?)
}

/// The settings of the environment, or an error on all ranks if any has a bad one. All of them must call this.
pub fn config(communicator: &impl Communicator) -> Result<Config> {
    // A rank that left by itself would keep the others waiting in MPI.
    let config = Config::from_env(None, None);
    let outcomes = Exchange(communicator).allgather(&[config.is_ok().into()])?;
    let config = config?;
    if let Some(rank) = outcomes.iter().position(|is_ok| *is_ok == 0) {
        return Err(Error::invalid(format!("rank {rank} has a bad setting")));
    }
    Ok(config)
}

/// The team of `part`, in its order, within the context that was made from `whole`. Only the ranks of `part` call this.
pub fn team(context: &Context, whole: &impl Communicator, part: &impl Communicator) -> Result<Team> {
    if (whole.rank() as usize, whole.size() as usize) != (context.rank(), context.size()) {
        return Err(Error::invalid("the context was made from another communicator"));
    }
    let members = part.group().translate_ranks(&Vec::from_iter(0..part.size()), &whole.group());
    let members: Option<Vec<_>> = members.into_iter().collect();
    let members = members.ok_or_else(|| Error::invalid("the communicator has ranks outside the context"))?;
    context.world().subteam(members.into_iter().map(|rank| rank as usize))
}
