//! Which build this is, as the top-level `build.rs` found it.

/// What a build was made from, and for which machine.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The version of Allhands.
    pub version: &'static str,
    /// The start of the commit's hash, or `unknown`.
    pub commit: &'static str,
    /// Rust's name for the target, such as `x86_64-unknown-linux-gnu`.
    pub target: &'static str,
}

/// This build.
pub const BUILD: Stamp =
    Stamp { version: env!("STAMP_VERSION"), commit: env!("STAMP_COMMIT"), target: env!("STAMP_TARGET") };
