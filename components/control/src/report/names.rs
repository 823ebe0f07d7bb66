//! What texts call ranks and teams.

use allhands_schedule::Rank;

use crate::interface::Config;
use crate::team::TeamInfo;

/// A list of ranks is cut off after this many runs.
const MAX_RUNS: usize = 8;

/// Such as `rank 3 on host2 (pid 4711)`.
pub(super) fn rank_in_full(config: &Config, rank: Rank) -> String {
    match config.processes.get(rank as usize) {
        Some(process) => format!("rank {rank} on {} (pid {})", process.host, process.pid),
        None => format!("rank {rank}"),
    }
}

/// Such as `rank 3`, or `ranks 0-5, 8, 10`.
pub(super) fn ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    let mut sorted: Vec<_> = ranks.into_iter().collect();
    sorted.sort_unstable();
    sorted.dedup();
    let runs: Vec<_> = sorted.chunk_by(|left, right| left + 1 == *right).collect();
    let (listed, omitted) = runs.split_at(runs.len().min(MAX_RUNS));
    let parts = listed.iter().map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(Rank::to_string).collect::<Vec<_>>().join(", "),
    });
    let noun = if sorted.len() == 1 { "rank" } else { "ranks" };
    let mut text = format!("{noun} {}", parts.collect::<Vec<_>>().join(", "));
    if !omitted.is_empty() {
        text += &format!(" and {} more", omitted.iter().map(|run| run.len()).sum::<usize>());
    }
    text
}

/// Such as `team "rows"`, or without a name `team 32770 (ranks 2, 3)`. The number tells duplicates apart.
pub(super) fn team(team: &TeamInfo) -> String {
    match &team.name {
        Some(name) => format!("team \"{name}\""),
        None => format!("team {} ({})", team.id, ranks(team.members.iter().copied())),
    }
}

/// What follows a call whose site is known: such as `, from MPI_Bcast in main`.
pub(super) fn origin(site: Option<&str>) -> String {
    site.map_or(String::new(), |site| format!(", from {site}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs() {
        assert_eq!(ranks([3, 3]), "rank 3");
        assert_eq!(ranks([8, 0, 1, 2, 5, 7]), "ranks 0-2, 5, 7, 8");
        assert_eq!(ranks((0..100).step_by(2)), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 42 more");
    }
}
