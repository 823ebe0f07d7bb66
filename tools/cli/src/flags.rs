//! Flags that several commands share, and parsers whose errors list the valid values.

use std::collections::HashSet;

use allhands_core::settings::parse_size;
use allhands_core::{Collective, Datatype, Op};
use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};

use crate::elements::{COMPOSE, Elements};

/// The most elements in a buffer or block, so that no product of sizes overflows.
const MOST_ELEMENTS: usize = 1 << 36;

/// Which calls to look at.
#[derive(Args, Clone, Debug)]
pub struct Calls {
    /// Collectives, joined by commas
    #[arg(short, long = "collective", value_name = "NAME", value_delimiter = ',', default_value = "allreduce")]
    #[arg(value_parser = one_of_or(&Collective::ALL, Collective::name, "all"))]
    #[arg(ignore_case = true, action = ArgAction::Set)]
    collectives: Vec<OrOther<Collective>>,
    /// The fewest elements in the vector, or in each rank's block; 4k and 1M work too [default: 128, or -e if that is less]
    #[arg(short, long, value_name = "COUNT", value_parser = count)]
    pub begin: Option<usize>,
    /// The most elements [default: 128, or -b if that is more]
    #[arg(short, long, value_name = "COUNT", value_parser = count)]
    pub end: Option<usize>,
    /// The factor from one size to the next
    #[arg(short, long, value_name = "N", default_value_t = 2, value_parser = number(2, 1 << 20))]
    pub factor: usize,
    /// The type of the elements
    #[arg(short, long, value_name = "TYPE", default_value = "float32", ignore_case = true)]
    #[arg(value_parser = one_of_or(&Datatype::ALL, Datatype::name, "bool"))]
    datatype: OrOther<Datatype>,
    /// The reduction. minloc and maxloc give each element a location. compose is a user's operation that does not
    /// commute, on elements of its own
    #[arg(short, long, default_value = "sum", ignore_case = true)]
    #[arg(value_parser = one_of_or(&Op::ALL, Op::name, COMPOSE))]
    op: OrOther<Op>,
}

/// `None` is the one value that the type lacks. Under its own name, clap would take the flag for optional.
type OrOther<T> = Option<T>;

impl Calls {
    /// The collectives, each once, with `all` spelt out.
    pub fn collectives(&self) -> Vec<Collective> {
        let named = self.collectives.iter().copied().collect::<Option<Vec<_>>>();
        let has_op = |collective: &Collective| !collective.is_scan() || self.op != Some(Op::Avg);
        let mut named = named.unwrap_or_else(|| Collective::ALL.into_iter().filter(has_op).collect());
        let mut seen = HashSet::new();
        named.retain(|collective| seen.insert(*collective));
        named
    }

    /// The element counts to try for a collective, rising.
    pub fn counts(&self, collective: Collective) -> Vec<usize> {
        let (begin, end) = if collective.is_dataless() { (0, 0) } else { self.range() };
        let next = |count: &usize| Some((count * self.factor).max(1));
        std::iter::successors(Some(begin), next).take_while(|count| *count <= end).collect()
    }

    /// What a collective's buffers hold.
    pub fn elements(&self, collective: Collective) -> Elements {
        self.elements_for(if collective.reduces() { self.op } else { Some(Op::Bor) })
    }

    /// Refuses flags that do not go together.
    pub fn check(&self) -> Result<()> {
        let (begin, end) = self.range();
        ensure!(begin <= end, "-b {begin} is more than -e {end}");
        let elements = self.elements_for(self.op);
        if self.collectives().iter().any(|collective| collective.reduces()) && !elements.is_defined() {
            let valid = Op::ALL.into_iter().filter(|op| self.elements_for(Some(*op)).is_defined()).map(Op::name);
            let valid: Vec<_> = valid.chain([COMPOSE]).collect();
            let datatype = self.datatype.map_or("bool", Datatype::name);
            bail!("-o {} is not defined on {datatype}; the choices are: {}", elements.op_name(), valid.join(", "));
        }
        if let Some(scan) = self.collectives().into_iter().find(|collective| collective.is_scan()) {
            ensure!(self.op != Some(Op::Avg), "-o avg is not defined for a {scan}");
        }
        Ok(())
    }

    fn elements_for(&self, op: Option<Op>) -> Elements {
        match (self.datatype, op) {
            (_, None) => Elements::AffineMaps,
            (None, Some(op)) => Elements::Bools(op),
            (Some(value), Some(op @ (Op::Minloc | Op::Maxloc))) => Elements::Located(value, op),
            (Some(datatype), Some(op)) => Elements::Numbers(datatype, op),
        }
    }

    fn range(&self) -> (usize, usize) {
        let begin = self.begin.unwrap_or(self.end.unwrap_or(usize::MAX).min(128));
        (begin, self.end.unwrap_or(begin.max(128)))
    }
}

/// Parses a whole number from `least` to `most`.
pub fn number(least: usize, most: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
    }
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    let count = parse_size(text).ok().filter(|count| *count <= MOST_ELEMENTS);
    count.ok_or_else(|| format!("expected 0 to {}G elements, such as 128, 4k or 1M", MOST_ELEMENTS >> 30))
}

/// Parses one of `values` by its name, or `other` as `None`.
fn one_of_or<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
    other: &'static str,
) -> impl TypedValueParser<Value = Option<T>> {
    PossibleValuesParser::new(values.iter().map(|value| name(*value)).chain([other]))
        .map(move |text| values.iter().copied().find(|value| name(*value).eq_ignore_ascii_case(&text)))
}
