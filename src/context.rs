//! One process's membership of a job.

use std::sync::Arc;

use allhands_core::{self as core, Options, Rank, TeamOptions};

use crate::settings::Settings;
use crate::{Config, Error, Identity, Oob, Rendezvous, Result, Tally, Team};

/// Only address space, which each rank of a node maps; pages come when a buffer is allocated.
const SHARED_BYTES: usize = 1 << if usize::BITS == 64 { 36 } else { 26 };
/// What a rank needs in order to tell the others that its remaining settings are bad.
const START_SETTINGS: [&str; 3] = ["ALLHANDS_RENDEZVOUS", "ALLHANDS_START_TIMEOUT", "ALLHANDS_PORT_RANGE"];

/// This process's membership of a job. It ends when the last clone, team and request is dropped.
///
/// ```
/// let context = allhands::Context::from_env()?;
/// assert_eq!((context.rank(), context.size()), (context.world().rank(), context.world().size()));
/// assert_eq!(context.node_of(0), Some(0));
/// assert!(context.lost_ranks().is_empty());
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Context {
    world: Team,
}

impl Context {
    /// Joins the job that the launcher's variables describe, with the settings of the environment. A process without a
    /// launcher is a job of one rank. See [`Identity`] and [`Rendezvous`].
    pub fn from_env() -> Result<Self> {
        let config = Config::from_env(None, None).map_err(Error::from);
        let start_variables = || START_SETTINGS.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let settings = config.clone().or_else(|_| Config::from_vars(start_variables(), None, None))?.settings();
        match Rendezvous::meet(&Identity::from_env()?, &settings) {
            Ok(mut rendezvous) => Self::join(&mut rendezvous, config, SHARED_BYTES),
            Err(error) => config.and(Err(error)),
        }
    }

    /// Joins the job that `oob` connects, which is not used afterwards. All its ranks must call this, and all get the
    /// same outcome.
    ///
    /// ```
    /// use allhands::{Config, Context, Solo};
    ///
    /// let mut config = Config::from_env(None, None)?;
    /// config.set("ALLHANDS_TIMEOUT", "30")?;
    /// let context = Context::new(&mut Solo, config)?;
    /// assert_eq!(context.settings().timeout, Some(std::time::Duration::from_secs(30)));
    /// # Ok::<(), allhands::Error>(())
    /// ```
    pub fn new(oob: &mut dyn Oob, config: Config) -> Result<Self> {
        Self::with_shared_bytes(oob, config, SHARED_BYTES)
    }

    /// The same as [`new`](Self::new), with room for `bytes` of this rank's [shared buffers](Self::allocate_shared)
    /// instead of 64 GiB. That suits a limit on address space or file size. Each buffer takes a multiple of 4 KiB.
    pub fn with_shared_bytes(oob: &mut dyn Oob, config: Config, bytes: usize) -> Result<Self> {
        Self::join(oob, Ok(config), bytes)
    }

    fn join(oob: &mut dyn Oob, mut config: Result<Config>, shared_bytes: usize) -> Result<Self> {
        if oob.rank() == 0
            && let Ok(config) = &mut config
        {
            core::report_notes(config);
        }
        let options = Options { shared_bytes, has_progress_thread: true, ..Options::default() };
        let context = Arc::new(core::Context::new(oob, config, options)?);
        Ok(Self { world: Team::new(&context, None, (0..context.size() as Rank).collect(), TeamOptions::default())? })
    }

    /// For the other crates of Allhands. It may change in any release.
    #[doc(hidden)]
    #[inline]
    pub fn core(&self) -> &core::Context {
        &self.world.0.context
    }

    /// The team of all ranks; the same one each time.
    pub fn world(&self) -> Team {
        self.world.clone()
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.world.size()
    }

    /// The lowest rank that shares memory with `rank`, if that is a rank.
    pub fn node_of(&self, rank: usize) -> Option<usize> {
        self.core().node_of(rank)
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        self.core().settings()
    }

    /// Moves the started calls along, without blocking. That is needed only where `ALLHANDS_PROGRESS_THREAD=n`.
    ///
    /// ```
    /// # use allhands::*; let context = Context::from_env()?;
    /// let mut barrier = context.world().persistent(Call::barrier())?;
    /// barrier.start()?;
    /// for _piece_of_work in 0..10 {
    ///     context.progress();
    /// }
    /// barrier.wait()?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn progress(&self) {
        self.core().progress();
    }

    /// The calls served and declined so far.
    ///
    /// ```
    /// # use allhands::*; let context = Context::from_env()?;
    /// context.world().barrier()?;
    /// assert_eq!(context.tally().served(Collective::Barrier), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tally(&self) -> Tally {
        self.core().tally()
    }

    /// The ranks that this one knows to have died, left or become unreachable.
    pub fn lost_ranks(&self) -> Vec<usize> {
        self.core().lost_ranks()
    }
}

impl Team {
    /// The context that the team belongs to.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let alone = world.subteam([world.rank()])?;
    /// assert_eq!(alone.context().size(), world.size());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn context(&self) -> Context {
        Context { world: self.0.world.as_ref().unwrap_or(self).clone() }
    }
}
