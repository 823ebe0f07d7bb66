//! Configuration as UCC's users write it: variables, prefixes, `ucc.conf` and `*_config_modify`.
//!
//! A [`Config`] collects and checks raw values, and [`Settings`] is what they come to. Every name, default, help text
//! and parser stands once, in `table.rs`.
//!
//! ```
//! use allhands_settings::{Config, Level};
//!
//! let variables = [("UCC_LOG_LEVEL", "info"), ("OMPI_UCC_LOG_LEVEL", "debug")];
//! let mut config = Config::from_vars(variables, Some("OMPI"), None)?;
//! config.set("CLS", "basic")?;
//!
//! let settings = config.settings();
//! assert_eq!(settings.log_level, Level::Debug);
//! assert!(!settings.tuning.hier);
//! # Ok::<(), allhands_settings::Error>(())
//! ```

#![forbid(unsafe_code)]

mod components;
mod config;
mod cpu;
mod error;
mod file;
mod load;
mod names;
mod render;
mod section;
mod settings;
mod table;
mod values;

pub use config::{Config, Note};
pub use error::{Error, Invalid, printable};
pub use names::EXEC_PID;
pub use render::markdown_table;
pub use section::TeamFacts;
pub use settings::{Settings, Tuning};
pub use values::algorithm::{AlgorithmChoice, AlgorithmId};
pub use values::keywords::{Level, Memory, OnError};
pub use values::network::PortRange;
pub use values::numbers::parse_size;
pub use values::pipelining::Pipelining;
pub use values::placement::Placement;
pub use values::rule::Rule;
pub use values::transports::{TransportName, Transports};
