//! Values that are one word out of a few.

use std::{fmt, str::FromStr};

use super::{choose, is_any};
use crate::Invalid;

/// How much to log. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// What ends the process.
    Fatal,
    /// What fails a call.
    Error,
    /// Likely mistakes.
    #[default]
    Warn,
    /// Oddities that do no harm.
    Diag,
    /// What was chosen.
    Info,
    /// Why it was chosen.
    Debug,
    /// Everything.
    Trace,
}

impl Level {
    /// Every level, quietest first.
    pub const ALL: [Self; 7] = [Self::Fatal, Self::Error, Self::Warn, Self::Diag, Self::Info, Self::Debug, Self::Trace];

    /// The name used in settings.
    pub const fn name(self) -> &'static str {
        ["fatal", "error", "warn", "diag", "info", "debug", "trace"][self as usize]
    }
}

impl FromStr for Level {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_any(text, &["req", "data", "async", "func", "poll"]) {
            return Ok(Self::Trace);
        }
        choose(text, Self::ALL, Self::name)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Where a buffer lives. The discriminant is its number in UCC's ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    /// Ordinary memory.
    Host,
    /// An NVIDIA GPU.
    Cuda,
    /// CUDA's unified memory.
    CudaManaged,
    /// An AMD GPU.
    Rocm,
    /// ROCm's unified memory.
    RocmManaged,
}

impl Memory {
    /// Every kind, indexed by discriminant.
    pub const ALL: [Self; 5] = [Self::Host, Self::Cuda, Self::CudaManaged, Self::Rocm, Self::RocmManaged];

    /// The name used in tuning rules.
    pub const fn name(self) -> &'static str {
        ["host", "cuda", "cuda_managed", "rocm", "rocm_managed"][self as usize]
    }
}

impl FromStr for Memory {
    type Err = Invalid;

    /// Also takes UCC's other spellings, `cuda-managed` and `CudaManaged`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let letters = |name: &str| name.trim().replace(['_', '-'], "").to_ascii_lowercase();
        let found = Self::ALL.into_iter().find(|memory| letters(memory.name()) == letters(text));
        found.map_or_else(|| choose(text, Self::ALL, Self::name), Ok)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What the C ABI does when a collective fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnError {
    /// End the process, because some clients would report success or retry alone.
    #[default]
    Abort,
    /// Hand the status to the caller.
    Return,
}

impl FromStr for OnError {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        choose(text, [Self::Abort, Self::Return], |choice| ["abort", "return"][choice as usize])
    }
}

const YES: [&str; 5] = ["y", "yes", "on", "true", "1"];
const NO: [&str; 5] = ["n", "no", "off", "false", "0"];

pub(crate) fn boolean(text: &str) -> Result<bool, Invalid> {
    choose(text, YES.into_iter().chain(NO), |word| word).map(|word| YES.contains(&word))
}

pub(crate) fn boolean_or_auto(text: &str) -> Result<Option<bool>, Invalid> {
    let word = choose(text, ["auto"].into_iter().chain(YES).chain(NO), |word| word)?;
    Ok((word != "auto").then(|| YES.contains(&word)))
}
