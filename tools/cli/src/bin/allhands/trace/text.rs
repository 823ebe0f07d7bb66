//! The summary for people to read.

use std::collections::HashMap;

use allhands_cli::words::{counted, rank_list, short_size};

use super::sites::Site;
use super::summary::{LateRank, Process, SizeClass, Summary, TeamSummary, Unfinished};

/// The most entries in a list of teams, of ranks or of calls.
const MOST_ENTRIES: usize = 8;
/// Some rank is last in every call, so one that cost less than this share of the worst one's delay is left out.
const NEGLIGIBLE: f64 = 0.05;

pub fn render(summary: &Summary) -> String {
    let ranks = counted(summary.size, "rank");
    let hosts = counted(summary.hosts, "host");
    let mut text = format!("Job {}: {ranks} on {hosts}, {}\n", summary.job, counted(summary.calls, "call"));
    if let Some(build) = summary.build {
        text += &format!("Recorded by Allhands {}, commit {}, for {}\n", build.version, build.commit, build.target);
    }
    for note in summary.notes {
        text += &format!("Note: {note}\n");
    }

    let labels = team_labels(&summary.teams);
    text += &tables(&summary.teams, &labels);
    let title = format!("Call sites, with their shares of the run time of {:.3} s", summary.run_us / 1e6);
    text += &section(&title, &summary.sites, site_row);

    let worst = summary.late.first().map_or(0.0, |late| late.caused_us);
    let notable = summary.late.partition_point(|late| late.caused_us >= NEGLIGIBLE * worst);
    text += &section("Last to arrive", &summary.late[..notable], late_row);
    text += &section("Not finished", &summary.unfinished, |call| unfinished_row(summary, call, &labels[call.team]));
    text
}

/// Such as `team "rows" (ranks 0-1)` or `the team of ranks 0-1`. Teams that would read alike are numbered.
fn team_labels(teams: &[TeamSummary]) -> Vec<String> {
    let mut seen = HashMap::<String, usize>::new();
    let label = |team: &TeamSummary| {
        let members = rank_list(team.members);
        let label = match team.name {
            Some(name) => format!("team \"{name}\" ({members})"),
            None => format!("the team of {members}"),
        };
        match seen.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => label,
            count => format!("{label} #{count}"),
        }
    };
    teams.iter().map(label).collect()
}

/// A table for each of the teams that took the most time.
fn tables(teams: &[TeamSummary], labels: &[String]) -> String {
    let time = |team: &TeamSummary| team.collectives.iter().map(|class| class.total_us).sum::<f64>();
    let mut teams: Vec<_> = teams.iter().zip(labels).filter(|(team, _)| !team.collectives.is_empty()).collect();
    teams.sort_by(|(left, _), (right, _)| time(right).total_cmp(&time(left)));
    let mut text = String::new();
    for (team, label) in teams.iter().take(MOST_ENTRIES) {
        text += &format!("\nCalls of {label}:\n");
        text += &table_row(["Collective", "Up to", "Calls", "Total ms", "Mean us", "Max us", "Waiting", "Algorithm"]);
        text.extend(team.collectives.iter().map(class_row));
    }
    if teams.len() > MOST_ENTRIES {
        text += &format!("\n--json has {} with less time.\n", counted(teams.len() - MOST_ENTRIES, "more team"));
    }
    text
}

fn class_row(class: &SizeClass) -> String {
    let size = if class.up_to_bytes == 0 { "-".to_owned() } else { short_size(class.up_to_bytes) };
    table_row([
        class.collective,
        &size,
        &class.calls.to_string(),
        &format!("{:.2}", class.total_us / 1e3),
        &format!("{:.1}", class.total_us / class.calls as f64),
        &format!("{:.1}", class.max_us),
        &format!("{}%", (100.0 * class.waiting_us / class.total_us) as u32),
        &Vec::from_iter(class.algorithms.iter().copied()).join(", "),
    ])
}

fn table_row([collective, size, calls, total, mean, longest, waiting, algorithms]: [&str; 8]) -> String {
    format!("{collective:<15} {size:>8} {calls:>8} {total:>11} {mean:>11} {longest:>11} {waiting:>8}  {algorithms}\n")
}

fn site_row(site: &Site) -> String {
    let calls = counted(site.calls, "call");
    format!("  {:5.1}% {:11.2} ms {calls:>14}  {}\n", 100.0 * site.share, site.total_us / 1e3, site.site)
}

fn late_row(late: &LateRank) -> String {
    let rank = process_name(late.process);
    let calls = counted(late.calls, "call");
    let mut row =
        format!("  {rank}: last in {calls}, and kept the others waiting for {:.2} ms\n", late.caused_us / 1e3);
    if late.indirect_us >= NEGLIGIBLE * late.caused_us {
        row += &format!(
            "    {:.2} ms of that was only passed on by {}\n",
            late.indirect_us / 1e3,
            rank_list(&late.through)
        );
    }
    row
}

fn unfinished_row(summary: &Summary, call: &Unfinished, team: &str) -> String {
    let states =
        [("no start is recorded for", &call.absent), ("failed on", &call.failed), ("still running on", &call.running)];
    let states = states.into_iter().filter(|(_, ranks)| !ranks.is_empty());
    let states: Vec<_> = states.map(|(state, ranks)| format!("{state} {}", rank_list(ranks))).collect();
    let size = if call.bytes == 0 { String::new() } else { format!(" of {}", short_size(call.bytes)) };
    let row = format!("  {}{size} in {team} at {:.3} s: {}\n", call.collective, call.start_us / 1e6, states.join("; "));

    let name = |rank: &usize| summary.process(*rank).map_or_else(|| format!("rank {rank}"), process_name);
    let causes = match call.held_up_by.len() {
        _ if call.deadlock => {
            return row + "    deadlock: each rank that it waits for is itself waiting in another call\n";
        }
        0 => return row,
        1..=MOST_ENTRIES => Vec::from_iter(call.held_up_by.iter().map(name)).join(", "),
        _ => rank_list(&call.held_up_by),
    };
    format!("{row}    held up by {causes}\n")
}

fn section<T>(title: &str, items: &[T], row: impl Fn(&T) -> String) -> String {
    let rows: String = items.iter().take(MOST_ENTRIES).map(row).collect();
    match items.len() {
        0 => String::new(),
        1..=MOST_ENTRIES => format!("\n{title}:\n{rows}"),
        all => format!("\n{title}:\n{rows}  and {} more\n", all - MOST_ENTRIES),
    }
}

fn process_name(Process { rank, host, pid }: Process) -> String {
    match pid {
        Some(pid) => format!("rank {rank} on {host} (pid {pid})"),
        None => format!("rank {rank} on {host}"),
    }
}
