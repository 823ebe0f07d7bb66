//! The question that `allhands simulate` asks.

use allhands_cl::{Fabric, LEVELS, Precision};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::{Plan, Rank, Task};
use allhands_settings::{TransportName, Tuning};

use crate::memory::MOST_BYTES;
use crate::reference::roles;
use crate::{Error, Job, Layout, Operation, Report, Simulation};

const MOST_RANKS: usize = 1 << 16;
/// These two keep a simulation within about 2 GB and a few minutes.
const MOST_TASKS: usize = 1 << 22;
const MOST_CHUNKS: usize = 1 << 27;

/// One call on a whole machine, with root zero, equal blocks and a ring's neighbours.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The kind.
    pub collective: Collective,
    /// The elements in the vector of an allreduce, bcast, reduce or scan, and otherwise in one block.
    pub count: usize,
    /// The bytes in an element.
    pub element: usize,
    /// See [`Precision`].
    pub precision: Precision,
    /// Whether a reduction is an average.
    pub average: bool,
    /// The number of ranks.
    pub ranks: usize,
    /// The nodes over which they are spread.
    pub nodes: usize,
    /// The levels within a node, as [`Layout::with_levels`] takes them.
    pub levels: Vec<u32>,
    /// The transport between the nodes, unless the fabric implies one.
    pub network: TransportName,
    /// The network that it runs on.
    pub fabric: Fabric,
}

impl Scenario {
    /// Exact arithmetic on 4-byte elements, on nodes without levels that TCP joins.
    pub fn new(collective: Collective, count: usize, ranks: usize, nodes: usize) -> Self {
        Self {
            collective,
            count,
            element: 4,
            precision: Precision::Exact,
            average: false,
            ranks,
            nodes,
            levels: Vec::new(),
            network: TransportName::Tcp,
            fabric: Fabric::default(),
        }
    }

    /// Runs the plans that would be chosen, checks them, and counts what they move.
    pub fn report(&self, tuning: &Tuning) -> Result<Report, Error> {
        self.check_arguments()?;
        let Self { collective, count, element, precision, average, ranks, nodes, network, fabric, .. } = *self;
        let layout = Layout { network, ..Layout::even(ranks, nodes) }.with_levels(&self.levels).with_fabric(fabric);
        let operation = Operation { precision, average, ..Operation::new(collective, count, element) };
        check_effort(&layout, &operation, tuning)?;
        let jobs = [Job::on_all(&layout, operation, tuning)?];
        let outcome = Simulation::PROMPT.run(&layout, &jobs)?;
        Ok(Report::new(&layout, &jobs[0], &outcome.traffic))
    }

    fn check_arguments(&self) -> Result<(), Error> {
        let Self { collective, count, element, ranks, nodes, ref levels, .. } = *self;
        require((1..=MOST_RANKS).contains(&ranks), format!("the ranks must number 1 to {MOST_RANKS}, not {ranks}"))?;
        require((1..=ranks).contains(&nodes), format!("{ranks} ranks fill 1 to {ranks} nodes, not {nodes}"))?;
        require(
            levels.len() < LEVELS && !levels.contains(&0),
            format!("a node has up to {} levels of at least one domain each, not {levels:?}", LEVELS - 1),
        )?;
        require(u32::try_from(element).is_ok_and(|bytes| bytes > 0), format!("no element has {element} bytes"))?;
        let blocks = match collective {
            NeighborAlltoallv => 2,
            Allreduce | Bcast | Reduce | Scan | Exscan | Barrier | Fanin | Fanout => 1,
            _ => ranks,
        };
        require(
            count.saturating_mul(element).saturating_mul(blocks) <= MOST_BYTES >> 6,
            format!("a simulated buffer holds less than {} GiB", (MOST_BYTES + 1) >> 36),
        )?;
        require(
            collective.is_rooted() || ranks * blocks <= MOST_TASKS,
            format!("{collective} is simulated on up to {} ranks, not {ranks}", MOST_TASKS.isqrt()),
        )
    }
}

/// Estimates the work from the plans of a few ranks, so that too much is refused at once.
fn check_effort(layout: &Layout, operation: &Operation, tuning: &Tuning) -> Result<(), Error> {
    const SAMPLES: usize = 32;
    let ranks = layout.ranks();
    let topology = layout.topology(&Vec::from_iter(0..ranks as Rank));
    let roles = roles(operation, ranks);
    let policy = layout.policy(tuning);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut tasks = 0;
    let mut chunks = 0usize;
    for me in (0..SAMPLES).map(|_| rng.usize(..ranks)) {
        let planned = policy.plan(topology.group(me), &roles[me].call).map_err(|refusal| Error::Declined(refusal.0))?;
        tasks += planned.plan.graph(0).tasks().len();
        chunks = chunks.saturating_add(chunks_read(&planned.plan));
    }
    let [tasks, chunks] = [tasks, chunks].map(|sampled| sampled.saturating_mul(ranks) / SAMPLES);
    let too_many = |what, found, most| format!("about {found} {what} are more than the {most} that are simulated");
    require(tasks <= MOST_TASKS, too_many("tasks", tasks, MOST_TASKS))?;
    require(chunks <= MOST_CHUNKS, too_many("chunks", chunks, MOST_CHUNKS))
}

fn chunks_read(plan: &Plan) -> usize {
    let chunks = |task: &Task| task.inputs.len() * task.len.div_ceil(task.streaming.chunk);
    plan.graph(0).tasks().iter().map(chunks).sum::<usize>().saturating_mul(plan.fragments())
}

fn require(holds: bool, otherwise: String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise)) }
}
