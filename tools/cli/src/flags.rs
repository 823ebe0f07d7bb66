//! Flags that several commands share, and parsers whose errors list the valid values.

use std::collections::HashSet;

use allhands_core::settings::parse_size;
use allhands_core::{Collective, Datatype, Op};
use allhands_kernels::Reducer;
use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};

/// The most elements in a buffer or block, so that no product of sizes overflows.
const MOST_ELEMENTS: usize = 1 << 36;

/// Which calls to look at.
#[derive(Args, Clone, Debug)]
pub struct Calls {
    /// Collectives, joined by commas
    #[arg(short, long = "collective", value_name = "NAME", value_delimiter = ',', default_value = "allreduce")]
    #[arg(value_parser = collectives(), ignore_case = true, action = ArgAction::Set)]
    collectives: Vec<Option<Collective>>,
    /// The fewest elements in the vector, or in each rank's block; 4k and 1M work too [default: 128]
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
    #[arg(value_parser = one_of(&Datatype::ALL, Datatype::name))]
    pub datatype: Datatype,
    /// The reduction
    #[arg(short, long, default_value = "sum", ignore_case = true, value_parser = one_of(&Op::ALL, Op::name))]
    pub op: Op,
}

impl Calls {
    /// The collectives, each once, with `all` spelt out.
    pub fn collectives(&self) -> Vec<Collective> {
        let named = self.collectives.iter().copied().collect::<Option<Vec<_>>>();
        let mut named = named.unwrap_or_else(|| Collective::ALL.to_vec());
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

    /// Refuses flags that do not go together.
    pub fn check(&self) -> Result<()> {
        let Self { datatype, op, .. } = *self;
        let (begin, end) = self.range();
        ensure!(begin <= end, "-b {begin} is more than -e {end}");
        let is_defined = |op: &Op| Reducer::new(datatype, *op).is_some();
        if self.collectives().iter().any(|collective| collective.reduces()) && !is_defined(&op) {
            let valid: Vec<_> = Op::ALL.into_iter().filter(is_defined).map(Op::name).collect();
            bail!("-o {op} is not defined on {datatype}; the choices are: {}", valid.join(", "));
        }
        Ok(())
    }

    fn range(&self) -> (usize, usize) {
        let begin = self.begin.unwrap_or(self.end.unwrap_or(usize::MAX).min(128));
        (begin, self.end.unwrap_or(begin.max(128)))
    }
}

/// Parses one of `values` by its name.
pub fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|value| name(*value))).try_map(move |text| {
        values.iter().copied().find(|value| name(*value).eq_ignore_ascii_case(&text)).ok_or("no such value")
    })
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

/// `None` stands for all of them.
fn collectives() -> impl TypedValueParser<Value = Option<Collective>> {
    let names = Collective::ALL.map(Collective::name);
    PossibleValuesParser::new(names.into_iter().chain(["all"])).map(|name| Collective::from_name(&name))
}
