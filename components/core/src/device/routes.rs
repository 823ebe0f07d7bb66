//! The routes of a context's teams. A team has one for its ordered calls, and one for each tag and subset.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allhands_control::TeamKey;
use allhands_schedule::Rank;
use foldhash::HashMap;

use super::monitor::Monitor;
use super::route::{Route, Way};
use crate::control::Control;
use crate::error::Error;
use crate::job::Job;
use crate::plan::Prepared;
use crate::team::TeamState;

/// Each takes a window, and a program may count its tags up.
const MAX_TAGGED_ROUTES: usize = 64;
/// How long a post waits for the other ranks to agree on a route. The program may depend on its return, so only the
/// first, second, fourth and so on wait long.
const LONG_WAIT: Duration = Duration::from_secs(1);
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// Ranks whose posts cross wait in different calls. The one that gives up first then finds the other still waiting.
const STAGGER: Duration = Duration::from_millis(40);

pub(super) fn wait_after(vain_posts: u64, rank: Rank) -> Duration {
    if (vain_posts + 1).is_power_of_two() { LONG_WAIT + STAGGER * (rank % 7) } else { SHORT_WAIT }
}

#[derive(Clone)]
pub(super) enum Decision {
    /// After this many posts that have waited in vain.
    Pending(u64),
    Route(Arc<Route>),
    /// For this reason.
    NoRoute(Arc<str>),
}

#[derive(Default)]
pub(super) struct Routes {
    /// Before the routes, so that the thread has ended when they are dropped.
    monitor: Option<Monitor>,
    /// By team and channel.
    decisions: HashMap<(TeamKey, u64), Decision>,
    /// Those of destroyed teams. Freeing one waits for the GPU, so it is put off.
    retired: Vec<Arc<Route>>,
    /// What set-ups have made in vain, which is put off too.
    pub leftovers: Vec<Box<dyn Send>>,
}

impl Routes {
    pub fn decision(&self, team: TeamKey, channel: u64) -> Decision {
        self.decisions.get(&(team, channel)).cloned().unwrap_or(Decision::Pending(0))
    }

    /// The route that would serve a call on a stream, and how.
    pub fn way_for(&self, team: &TeamState, prepared: &Prepared, channel: u64) -> Option<(Arc<Route>, Way)> {
        let Decision::Route(route) = self.decisions.get(&(team.key, channel))? else { return None };
        Some((route.clone(), route.way_for(prepared, channel)?))
    }

    pub fn note_vain_wait(&mut self, team: TeamKey, channel: u64) {
        if let Decision::Pending(posts) = self.decision(team, channel) {
            self.decisions.insert((team, channel), Decision::Pending(posts + 1));
        }
    }

    /// Why this rank wants no route for a channel, if it does not.
    pub fn refusal(&self, channel: u64) -> Option<String> {
        let tagged = self
            .decisions
            .iter()
            .filter(|((_, channel), decision)| *channel != 0 && matches!(decision, Decision::Route(_)));
        (channel != 0 && tagged.count() >= MAX_TAGGED_ROUTES)
            .then(|| format!("{MAX_TAGGED_ROUTES} tags have a route already"))
    }

    pub fn decide(
        &mut self,
        (team, channel): (TeamKey, u64),
        decision: Decision,
        job: &Arc<Job>,
        control: &Control,
    ) -> Result<(), Error> {
        if let Decision::Route(route) = &decision {
            let monitor = match &mut self.monitor {
                Some(monitor) => monitor,
                none => none.insert(Monitor::start(job, control)?),
            };
            monitor.watch(route);
            route.team.has_route.store(true, Relaxed);
        }
        self.decisions.insert((team, channel), decision);
        Ok(())
    }

    pub fn retire(&mut self, team: TeamKey) {
        for (_, decision) in self.decisions.extract_if(|(key, _), _| *key == team) {
            if let Decision::Route(route) = decision {
                self.retired.push(route);
            }
        }
    }

    /// Gives what is only waiting to be freed.
    pub fn take_unused(&mut self) -> Vec<Box<dyn Send>> {
        let retired = self.retired.drain(..).map(|route| Box::new(route) as Box<dyn Send>);
        retired.chain(self.leftovers.drain(..)).collect()
    }

    pub fn window_bytes(&self) -> usize {
        self.all().map(|route| route.window_bytes()).sum()
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Route>> {
        let live = self.decisions.values().filter_map(|decision| match decision {
            Decision::Route(route) => Some(route),
            Decision::Pending(_) | Decision::NoRoute(_) => None,
        });
        live.chain(&self.retired)
    }
}

impl Drop for Routes {
    /// Freeing one route waits for the kernels of all.
    fn drop(&mut self) {
        self.all().for_each(|route| route.abort());
    }
}
