//! Seeded damage to valid input: no parser panics, messages stay printable, and what is accepted reads back.

use std::{fmt::Debug, fmt::Display, str::FromStr};

use allhands_settings::{Config, Pipelining, Placement, Rule, TeamFacts, printable};
use fastrand::Rng;

use crate::Home;

const RULE: &str = "allreduce,bcast:0-4k,1m-inf:host,cuda:[2-4,8]:10:@ring";
const PIPELINE: &str = "thresh=64k:fragsize=1m:nfrags=2:pdepth=2:ordered";

#[rustfmt::skip]
const VALID: &[&str] = &[
    RULE, PIPELINE, "basic,hier", "^shm,sharp", "info", "0-8k:host:8,2", "yes", "3+1", "0,1,0", "2x4", "lo,::1/128",
    "localhost:80", "1.5", "return", "2gb", "4",
];

#[rustfmt::skip]
const SPLINTERS: &[&str] = &[
    ":", ",", "#", " #", ";", "-", "+", "=", "@", "[", "]", "^", "\"", "'", " ", "\n", "\r", "\x1b", "x", "k", "t", ".",
    "0", "1", "inf", "auto", "e99", "4294967295", "18446744073709551615", "é", "İ", "\u{a0}", "\u{feff}", "\u{202e}",
];

fn damaged(rng: &mut Rng, text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..rng.usize(0..4) {
        let start = rng.usize(..=characters.len());
        let end = characters.len().min(start + rng.usize(0..4));
        let splinter = if rng.bool() { SPLINTERS[rng.usize(..SPLINTERS.len())] } else { "" };
        characters.splice(start..end, splinter.chars());
    }
    characters.into_iter().collect()
}

fn assert_printable(message: impl Display) {
    assert_eq!(printable(&message.to_string()), message.to_string());
}

#[test]
fn every_setting_takes_a_value_or_says_why_not() {
    let mut rng = Rng::with_seed(1);
    for line in Config::default().render(false).lines() {
        let (name, _) = line.split_once('=').unwrap();
        let mut accepted = 0;
        for valid in VALID.repeat(60) {
            let mut config = Config::default();
            match config.set(name, &damaged(&mut rng, valid)) {
                Ok(()) => accepted += 1,
                Err(error) => assert_printable(error),
            }
            assert!(config.settings().tuning.radix.iter().flatten().all(|&radix| radix >= 2));
        }
        assert!(accepted > 0, "no sample is valid for {name}: add one");
    }
}

fn reads_back<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(valid: &str) -> Vec<T> {
    let mut rng = Rng::with_seed(2);
    let accepted: Vec<T> = (0..10_000).filter_map(|_| damaged(&mut rng, valid).parse().ok()).collect();
    assert!(!accepted.is_empty());
    for value in &accepted {
        assert_eq!(&value.to_string().parse::<T>().unwrap(), value);
    }
    accepted
}

#[test]
fn rules_and_pipelines_read_back() {
    reads_back::<Rule>(RULE);
    reads_back::<Pipelining>(PIPELINE);
}

#[test]
fn a_placement_fits_all_ranks_of_a_job_or_none() {
    for placement in ["2", "3+1", "0,1,0"].into_iter().flat_map(reads_back::<Placement>) {
        for size in 1..6 {
            let placed = (0..=size).filter(|&rank| placement.node_of(rank, size).is_ok()).count();
            assert!(placed == 0 || placed == size, "{placement} in a job of {size}");
        }
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let valid = format!("# note\nUCC_TUNE='{RULE}' ; why\n[vendor=amd ppn=1-4 sock=2]\nOMPI_UCC_CLS = hier # why\n");
    let mut rng = Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..2000 {
        match Home::with(damaged(&mut rng, &valid)).config(&[]) {
            Ok(mut config) => {
                let tuning = config.settings_for(&TeamFacts { team_size: 2, ppn: 2, nodes: 1, sockets: 0 }).tuning;
                assert!(tuning.basic || tuning.hier);
                for note in config.take_notes() {
                    assert_printable(note.text);
                }
            }
            Err(error) => {
                refused += 1;
                assert_printable(error);
            }
        }
    }
    assert!((200..1800).contains(&refused), "{refused}");
}
