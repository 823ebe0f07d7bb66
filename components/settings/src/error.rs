//! What can be wrong with a configuration, in words that are safe to print.

use std::{fmt, io, path::PathBuf};

use crate::components::COMPONENTS;

/// Why a configuration was refused.
#[derive(thiserror::Error)]
pub enum Error {
    /// Neither Allhands nor UCC 1.8 has a setting of this name.
    #[error("{} is not a setting; the nearest is {nearest}", quoted(.name))]
    UnknownSetting {
        /// The name as given.
        name: String,
        /// The real name most like it.
        nearest: &'static str,
    },
    /// Neither Allhands nor UCC 1.8 has a component of this name.
    #[error("{} is not a component; expected one of {}", quoted(.name), COMPONENTS.join(", "))]
    UnknownComponent {
        /// The name as given.
        name: String,
    },
    /// A value, or a line of the file, makes no sense.
    #[error("{}: {problem}", printable(.origin))]
    BadValue {
        /// The variable, or the file and line.
        origin: String,
        /// What is wrong there.
        problem: Invalid,
    },
    /// The file could not be read.
    #[error("cannot read the configuration file {}: {source}", printable(&.path.to_string_lossy()))]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

/// The message, since this is what a user sees when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A token that a parser refused, and what may stand in its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad value {}; expected {expected}", quoted(.token))]
pub struct Invalid {
    token: String,
    expected: String,
}

impl Invalid {
    pub(crate) fn new(token: &str, expected: impl Into<String>) -> Self {
        Self { token: token.to_owned(), expected: expected.into() }
    }

    pub(crate) fn at(self, origin: &str) -> Error {
        Error::BadValue { origin: origin.to_owned(), problem: self }
    }
}

/// Escapes control characters, so that text from outside cannot forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_invisible(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Zero-width marks, line separators and changes of writing direction.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// A token as messages show it: printable, in quotes and of bounded length.
pub(crate) fn quoted(token: &str) -> String {
    const LONGEST: usize = 100;
    match token.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("'{}...'", printable(&token[..cut])),
        None => format!("'{}'", printable(token)),
    }
}
