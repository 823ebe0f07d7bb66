//! What the control plane costs a job's busiest rank.

use allhands_schedule::Rank;

use crate::job::Job;

// The limits for each doubling of the job.
const MAX_SOCKETS: usize = 3;
const MAX_MESSAGES: usize = 40;

#[derive(Debug)]
pub struct Cost {
    size: Rank,
    sockets: usize,
    messages: usize,
}

impl Cost {
    pub fn of(job: &Job) -> Self {
        let logs = || job.ranks().map(|rank| job.log(rank));
        Self {
            size: job.setup.size,
            sockets: logs().map(|log| log.peak_sockets).max().unwrap(),
            messages: logs().map(|log| log.messages).max().unwrap(),
        }
    }
}

/// Takes the costs of one scenario, the smallest job first.
pub fn assert_logarithmic(costs: &[Cost]) {
    let doublings = |cost: &Cost| cost.size.ilog2() as usize;
    let smallest = &costs[0];
    for cost in costs {
        assert!(cost.sockets <= MAX_SOCKETS * doublings(cost), "{costs:?}");
        assert!(cost.messages <= MAX_MESSAGES * doublings(cost), "{costs:?}");
        // A cheap scenario could grow steeply below those limits. The factor of 2 allows for chance.
        assert!(cost.messages * doublings(smallest) <= 2 * smallest.messages * doublings(cost), "{costs:?}");
    }
}
