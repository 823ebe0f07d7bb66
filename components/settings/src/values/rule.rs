//! The `*_TUNE` settings: rules such as `allreduce:0-4k:host:[2-8]:inf:@knomial`.

use std::ops::{Range, RangeInclusive};
use std::{fmt, str::FromStr};

use allhands_schedule::{Collective, UccCollective};

use super::algorithm::AlgorithmChoice;
use super::numbers::{count_range, parse_size, show_size, whole};
use super::{choose, is_any, items};
use crate::{Invalid, Memory};

/// A score, an algorithm or both, for the calls that the rule [covers](Self::covers).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// How much the component is preferred: 0 disables it, and `u32::MAX` (`inf`) forces it.
    pub score: Option<u32>,
    /// The algorithm to use. Nothing here checks that it exists.
    pub algorithm: Option<AlgorithmChoice>,
    // An empty list sets no condition.
    collectives: Vec<Collective>,
    sizes: Vec<Range<usize>>,
    memories: Vec<Memory>,
    team_sizes: Vec<RangeInclusive<usize>>,
}

impl Rule {
    /// Whether the rule applies to a call.
    pub fn covers(&self, collective: impl Into<Collective>, bytes: usize, memory: Memory, team_size: usize) -> bool {
        let collective = collective.into();
        // A range that ends at `inf` holds every size from its start on.
        let bytes = bytes.min(usize::MAX - 1);
        admits(&self.collectives, |&named| named == collective)
            && admits(&self.sizes, |range| range.contains(&bytes))
            && admits(&self.memories, |&named| named == memory)
            && admits(&self.team_sizes, |range| range.contains(&team_size))
    }

    /// Whether the rule may cover a call of one of these sizes, and not the same call of another.
    pub fn divides(&self, collective: Collective, sizes: &RangeInclusive<usize>) -> bool {
        let is_inside = |boundary: usize| *sizes.start() < boundary && boundary <= *sizes.end();
        admits(&self.collectives, |&named| named == collective)
            && self.sizes.iter().any(|range| is_inside(range.start) || is_inside(range.end))
    }

    /// The collectives that the rule names, or all if it names none.
    pub fn all_collectives(&self) -> impl Iterator<Item = Collective> {
        Collective::ALL.into_iter().filter(|kind| admits(&self.collectives, |named| named == kind))
    }

    /// Those of them that UCC has.
    pub fn collectives(&self) -> impl Iterator<Item = UccCollective> {
        self.all_collectives().filter_map(|kind| UccCollective::ALL.get(kind as usize).copied())
    }

    /// Fields come in any order, so each is recognised by its form. Returns whether one of its kind came before.
    fn read_field(&mut self, field: &str) -> Result<bool, Invalid> {
        Ok(if let Some(algorithm) = field.strip_prefix('@') {
            self.algorithm.replace(algorithm.parse()?).is_some()
        } else if let Some(rest) = field.strip_prefix('[') {
            let list = rest.strip_suffix(']').ok_or_else(|| Invalid::new(field, "team sizes such as [2-4,8]"))?;
            fill(&mut self.team_sizes, list, count_range)?
        } else if is_any(field, &["inf"]) {
            self.score.replace(u32::MAX).is_some()
        } else if field.bytes().all(|byte| byte.is_ascii_digit()) {
            self.score.replace(whole(field, 0..=u32::MAX)?).is_some()
        } else if field.starts_with(|first: char| first.is_ascii_digit()) {
            fill(&mut self.sizes, field, size_range)?
        } else if items(field, ',').any(|item| item.parse::<Memory>().is_ok()) {
            fill(&mut self.memories, field, str::parse)?
        } else if items(field, ',').any(|item| Collective::from_name(item).is_some()) {
            fill(&mut self.collectives, field, |item| choose(item, Collective::ALL, Collective::name))?
        } else {
            return Err(unknown_field(field));
        })
    }
}

fn admits<T>(conditions: &[T], holds: impl Fn(&T) -> bool) -> bool {
    conditions.is_empty() || conditions.iter().any(holds)
}

/// Parses a comma-separated list into `list`, and returns whether that held items before.
fn fill<T>(list: &mut Vec<T>, text: &str, parse: fn(&str) -> Result<T, Invalid>) -> Result<bool, Invalid> {
    let parsed = text.split(',').map(|item| parse(item.trim())).collect::<Result<_, _>>()?;
    Ok(!std::mem::replace(list, parsed).is_empty())
}

fn unknown_field(field: &str) -> Invalid {
    let collectives = Collective::ALL.map(Collective::name).join(", ");
    let memories = Memory::ALL.map(Memory::name).join(", ");
    let rest = "sizes such as 0-4k, team sizes such as [2-8], a score, or @algorithm";
    Invalid::new(field, format!("collectives ({collectives}), memory ({memories}), {rest}"))
}

pub(crate) fn size_range(text: &str) -> Result<Range<usize>, Invalid> {
    let invalid = || Invalid::new(text, "a rising range of sizes such as 0-4k or 1m-inf");
    let (start, end) = text.split_once('-').ok_or_else(invalid)?;
    Some(parse_size(start)?..parse_size(end)?).filter(|range| !range.is_empty()).ok_or_else(invalid)
}

/// Rules joined by `#`.
pub(crate) fn list(text: &str) -> Result<Vec<Rule>, Invalid> {
    items(text, '#').map(str::parse).collect()
}

impl FromStr for Rule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut rule = Self {
            score: None,
            algorithm: None,
            collectives: vec![],
            sizes: vec![],
            memories: vec![],
            team_sizes: vec![],
        };
        for field in items(text, ':') {
            if rule.read_field(field)? {
                return Err(Invalid::new(
                    field,
                    "each kind of field once in a rule; ',' joins items and '#' joins rules",
                ));
            }
        }
        if rule.score.is_none() && rule.algorithm.is_none() {
            return Err(Invalid::new(text, "a rule with a score or an @algorithm"));
        }
        Ok(rule)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let team_sizes = joined(&self.team_sizes, show_team_sizes);
        let fields = [
            joined(&self.collectives, Collective::to_string),
            joined(&self.sizes, |range| format!("{}-{}", show_size(range.start), show_size(range.end))),
            joined(&self.memories, Memory::to_string),
            team_sizes.map(|list| format!("[{list}]")),
            self.score.map(|score| if score == u32::MAX { "inf".to_owned() } else { score.to_string() }),
            self.algorithm.as_ref().map(|algorithm| format!("@{algorithm}")),
        ];
        f.pad(&fields.into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}

fn joined<T>(list: &[T], show: fn(&T) -> String) -> Option<String> {
    (!list.is_empty()).then(|| list.iter().map(show).collect::<Vec<_>>().join(","))
}

fn show_team_sizes(range: &RangeInclusive<usize>) -> String {
    match (*range.start(), *range.end()) {
        (first, usize::MAX) => format!("{first}-inf"),
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}
