//! How the ranks of a team agree on its route. All are inside a post meanwhile, so this is plain blocking code.
//!
//! Each step ends with an exchange of its outcomes. So all ranks take the same turns, and a part of the route that
//! fails on one rank is left out on all.
//!
//! Nothing is freed here. A free waits for all streams, and one of those may need a later post of this thread's.

mod nccl;
mod windows;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use allhands_cl::Topology;
use allhands_cuda::{self as cuda, Context, Status, Stream};
use allhands_schedule::Rank;
use allhands_settings::{TransportName, printable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Route;
use super::order::Order;
use crate::device::caller::{Allgather, Caller};
use crate::device::identity::{self, PROCESS};
use crate::device::pools::Pools;
use crate::device::rail::Rail;
use crate::error::Error;
use crate::job::Job;
use crate::team::{Layout, TeamState};

const RECORD_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 400;
/// A link or a network that does not work may give no error.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);

pub(in crate::device) struct Setup<'a> {
    pub job: &'a Arc<Job>,
    pub team: &'a Arc<TeamState>,
    pub layout: &'a Arc<Layout>,
    pub context: &'a Arc<Context>,
    pub pools: &'a Pools,
    pub caller: &'a dyn Caller,
    pub allgather: Allgather<'a>,
    /// What has been made in vain, and is to be freed later.
    pub leftovers: Vec<Box<dyn Send>>,
}

/// Why a step has not given its result.
enum Stop {
    /// On all ranks alike.
    Unusable(String),
    TeamFailed(Error),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Facts {
    process: u64,
    context: u64,
    gpu: u64,
    multiprocessors: usize,
    window_bytes: usize,
    allows_windows: bool,
    allows_nccl: bool,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::TeamFailed(error)
    }
}

impl Setup<'_> {
    /// Gives the route, or why there is none. `refusal` is this rank's reason to want none.
    pub fn run(&mut self, refusal: Option<String>) -> Result<Result<Route, String>, Error> {
        match self.route(refusal) {
            Ok(route) => Ok(Ok(route)),
            Err(Stop::Unusable(reason)) => Ok(Err(reason)),
            Err(Stop::TeamFailed(error)) => Err(error),
        }
    }

    fn route(&mut self, refusal: Option<String>) -> Result<Route, Stop> {
        let own = refusal.map_or_else(|| self.own_parts(), |reason| Err(cuda::Error::Unavailable(reason)));
        let own_facts = own.as_ref().map(|(facts, ..)| *facts).map_err(Clone::clone);
        let (facts, own) = self.exchange_about(own, own_facts)?;
        let (_, stream, status) = own.expect("all ranks have succeeded");
        let mut route = Route {
            job: self.job.clone(),
            team: self.team.clone(),
            layout: self.layout.clone(),
            nccl: None,
            windowed: None,
            rail: None,
            stream: Arc::new(stream),
            status: Arc::new(status),
            order: Mutex::new(Order::new()),
            labels: Mutex::default(),
            undecided_posts: Default::default(),
        };
        match self.add_ways(&mut route, &facts) {
            Ok(()) => Ok(route),
            Err(stop) => {
                self.leftovers.push(Box::new(route));
                Err(stop)
            }
        }
    }

    /// Windows come first within a node, and NCCL between nodes. The other is added only if a rule may prefer it.
    fn add_ways(&mut self, route: &mut Route, facts: &[Facts]) -> Result<(), Stop> {
        let tuning = &self.layout.tuning;
        let has_scores = tuning.nccl_rules.iter().chain(&tuning.cuda_rules).any(|rule| rule.score.is_some());
        let is_one_node = self.layout.topology.node_counts().nodes == 1;
        let mut reasons = Vec::new();
        if is_one_node {
            route.windowed = unless_unusable(self.windows(facts, &route.stream), &mut reasons)?;
        }
        if facts.len() > 1 && (route.windowed.is_none() || has_scores) {
            route.nccl = unless_unusable(self.nccl(facts), &mut reasons)?;
        }
        if !is_one_node
            && (route.nccl.is_none() || has_scores)
            && let Some(rail) = Rail::of(self.job, self.layout)
        {
            route.windowed = unless_unusable(self.windows(facts, &route.stream), &mut reasons)?;
            route.rail = Some(rail);
        }
        if route.windowed.is_none() && route.nccl.is_none() {
            return Err(Stop::Unusable(reasons.join("; ")));
        }
        Ok(())
    }

    fn own_parts(&self) -> Result<(Facts, Stream, Status), cuda::Error> {
        let transports = &self.job.settings.transports;
        let facts = Facts {
            process: *PROCESS,
            context: self.context.id(),
            gpu: identity::gpu(self.context),
            multiprocessors: self.context.multiprocessors()?,
            window_bytes: self.job.settings.cuda_window,
            allows_windows: transports.allows(TransportName::Cuda),
            allows_nccl: transports.allows(TransportName::Nccl),
        };
        Ok((facts, self.pools.new_stream(self.context)?, Status::new(self.context)?))
    }

    fn topology_of(&self, members: &[usize]) -> Topology {
        let ranks = members.iter().map(|member| self.layout.members()[*member]).collect();
        Topology::new(ranks, &self.job.locations, self.job.oversubscription)
    }

    /// Gives every member's value, if all have one.
    fn exchange<T: Serialize + DeserializeOwned>(&mut self, own: Result<T, cuda::Error>) -> Result<Vec<T>, Stop> {
        let own = own.map_err(|error| {
            let mut reason = error.to_string();
            while reason.len() > MAX_REASON_BYTES {
                reason.pop();
            }
            reason
        });
        let mut record = [0; RECORD_BYTES];
        postcard::to_slice(&own, &mut record).expect("every value fits its record");
        let records = (self.allgather)(&record)?;
        let decode = |(record, rank): (&[u8], &Rank)| {
            let value = postcard::from_bytes(record).unwrap_or_else(|_| Err("its answer made no sense".to_owned()));
            value.map_err(|reason: String| Stop::Unusable(format!("on context rank {rank}, {}", printable(&reason))))
        };
        records.chunks(RECORD_BYTES).zip(self.layout.members()).map(decode).collect()
    }

    /// The same for a step that has `made` something, which becomes a leftover unless all have succeeded.
    fn exchange_about<M: Send + 'static, T: Serialize + DeserializeOwned>(
        &mut self,
        made: M,
        own: Result<T, cuda::Error>,
    ) -> Result<(Vec<T>, M), Stop> {
        match self.exchange(own) {
            Ok(values) => Ok((values, made)),
            Err(stop) => {
                self.leftovers.push(Box::new(made));
                Err(stop)
            }
        }
    }
}

fn unless_unusable<T>(outcome: Result<T, Stop>, reasons: &mut Vec<String>) -> Result<Option<T>, Stop> {
    match outcome {
        Err(Stop::Unusable(reason)) => {
            reasons.push(reason);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
