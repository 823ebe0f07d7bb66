//! Parsers for the kinds of value that settings take.

pub(crate) mod algorithm;
pub(crate) mod keywords;
pub(crate) mod network;
pub(crate) mod numbers;
pub(crate) mod pipelining;
pub(crate) mod placement;
pub(crate) mod radix;
pub(crate) mod rule;
pub(crate) mod transports;

use std::{convert::Infallible, str::FromStr};

use crate::Invalid;

/// The items of a list, without the spaces around them and without empty ones.
pub(crate) fn items(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// The choice that `token` names, in any case.
pub(crate) fn choose<T: Copy>(
    token: &str,
    choices: impl IntoIterator<Item = T> + Clone,
    name: impl Fn(T) -> &'static str,
) -> Result<T, Invalid> {
    choices.clone().into_iter().find(|&choice| name(choice).eq_ignore_ascii_case(token.trim())).ok_or_else(|| {
        Invalid::new(token, format!("one of {}", choices.into_iter().map(&name).collect::<Vec<_>>().join(", ")))
    })
}

/// Whether `token` is one of `words`, in any case.
pub(crate) fn is_any(token: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(token.trim()))
}

/// `None` for an empty value.
pub(crate) fn optional<T: FromStr<Err: Into<Invalid>>>(text: &str) -> Result<Option<T>, Invalid> {
    (!text.is_empty()).then(|| text.parse().map_err(Into::into)).transpose()
}

impl From<Infallible> for Invalid {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}
