//! The syntax of `ucc.conf`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Invalid;
use crate::values::rule;

const LARGEST_FILE: usize = 1 << 20;

/// The file's text, without byte-order marks and with every line ended by `\n`.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > LARGEST_FILE {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 MiB"));
    }
    if bytes.contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is binary or UTF-16; save it as UTF-8"));
    }
    // Lossy, because comments may be in any encoding. Values are checked later.
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

pub(crate) enum Line<'a> {
    Blank,
    /// What stands between `[` and `]`.
    Header(&'a str),
    Entry {
        name: &'a str,
        value: &'a str,
    },
}

impl<'a> Line<'a> {
    pub(crate) fn parse(line: &'a str) -> Result<Self, Invalid> {
        let line = line.trim();
        if is_blank(line) {
            return Ok(Self::Blank);
        }
        if let Some(header) = line.strip_prefix('[') {
            return enclosed(header, ']')
                .map(Self::Header)
                .ok_or_else(|| Invalid::new(line, "a header that ends with ]"));
        }
        let entry = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = entry
            .split_once('=')
            .map(|(name, value)| (name.trim(), value))
            .filter(|(name, _)| !name.is_empty())
            .ok_or_else(|| Invalid::new(line, "NAME=value, a [section] or a # comment"))?;
        Ok(Self::Entry { name, value: bare_value(value)? })
    }
}

const COMMENT_MARKS: [char; 2] = ['#', ';'];

fn is_blank(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| COMMENT_MARKS.contains(&first))
}

/// The text before `closer`, if at most a comment follows.
fn enclosed(text: &str, closer: char) -> Option<&str> {
    text.split_once(closer).filter(|(_, rest)| is_blank(rest)).map(|(inside, _)| inside)
}

/// A value without its quotes or its comment.
fn bare_value(text: &str) -> Result<&str, Invalid> {
    for quote in ['"', '\''] {
        if let Some(rest) = text.trim_start().strip_prefix(quote) {
            return enclosed(rest, quote).ok_or_else(|| Invalid::new(text, format!("a value that ends with {quote}")));
        }
    }
    // `#` also joins tuning rules, so it starts a comment only after a space.
    let mut marks = text.match_indices(COMMENT_MARKS).map(|(at, _)| text.split_at(at));
    let Some((value, comment)) = marks.find(|(before, _)| before.ends_with(char::is_whitespace)) else {
        return Ok(text);
    };
    if could_be_rule(comment) && rule::list(value).is_ok() {
        return Err(Invalid::new(text, "no space before a # that joins rules, or ; to start a comment"));
    }
    Ok(value)
}

fn could_be_rule(comment: &str) -> bool {
    let first = comment.strip_prefix('#').and_then(|rest| rest.split(COMMENT_MARKS).next());
    first.is_some_and(|text| text.contains([':', '@']) && rule::list(text).is_ok())
}
