//! Fills a [`Config`] from the environment and the file.

use std::ffi::OsStr;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use crate::config::{Assignment, Source};
use crate::file::{self, Line};
use crate::names::{belongs_to_pytorch, is_in_namespace};
use crate::section::Section;
use crate::table::CONFIG_FILE;
use crate::values::network;
use crate::{Config, Error, PortRange, printable};

impl Config {
    /// Reads the environment and the configuration file.
    ///
    /// With a `prefix` such as `OMPI`, `OMPI_UCC_X` beats `UCC_X`. A `file` takes the place of `UCC_CONFIG_FILE`.
    pub fn from_env(prefix: Option<&str>, file: Option<&Path>) -> Result<Self, Error> {
        Self::from_vars(std::env::vars_os(), prefix, file)
    }

    /// [`from_env`](Self::from_env) with the environment, `HOME` included, passed in.
    pub fn from_vars(
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        prefix: Option<&str>,
        file: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut loader = Loader { config: Self::default(), prefix, home: None, chosen_file: None };
        for (name, value) in vars {
            loader.read_variable(&name.as_ref().to_string_lossy(), value.as_ref())?;
        }
        if let Some(path) = file {
            loader.read_file(path)?;
        } else if let Some(path) = loader.file_from_environment() {
            loader.read_file_if_present(&path)?;
        }
        Ok(loader.config)
    }
}

struct Loader<'a> {
    config: Config,
    prefix: Option<&'a str>,
    home: Option<PathBuf>,
    chosen_file: Option<String>,
}

impl Loader<'_> {
    fn read_variable(&mut self, variable: &str, value: &OsStr) -> Result<(), Error> {
        if variable == "HOME" && !value.is_empty() {
            self.home = Some(value.into());
        }
        // A value that we cannot read is UCX's to complain about.
        if variable == "UCX_TCP_PORT_RANGE"
            && let Ok(range) = network::port_range(value.to_string_lossy().trim())
        {
            self.config.ucx_port_range = range.map(|range| PortRange { is_inherited: true, ..range });
        }
        let (name, prefixed) = self.strip_prefix(variable);
        if !is_in_namespace(name) || belongs_to_pytorch(variable) {
            return Ok(());
        }
        let text = &value.to_string_lossy();
        if name == CONFIG_FILE && (prefixed || self.chosen_file.is_none()) {
            self.chosen_file = Some(text.trim().to_owned());
        }
        self.assign(&Assignment {
            name,
            text,
            source: Source::Environment { prefixed },
            section: None,
            origin: variable,
        })
    }

    fn file_from_environment(&self) -> Option<PathBuf> {
        match self.chosen_file.as_deref().unwrap_or("auto") {
            "" => None,
            "auto" => self.home.as_ref().map(|home| home.join("ucc.conf")).filter(|path| path.exists()),
            path => Some(path.into()),
        }
    }

    /// Launchers pass the variable on to hosts that lack the file, and UCC runs without it there.
    fn read_file_if_present(&mut self, path: &Path) -> Result<(), Error> {
        match self.read_file(path) {
            Err(ref error @ Error::Io { ref source, .. })
                if matches!(source.kind(), NotFound | NotADirectory | PermissionDenied) =>
            {
                self.config.warn(error.to_string());
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn read_file(&mut self, path: &Path) -> Result<(), Error> {
        let text = file::read(path).map_err(|source| Error::Io { path: path.to_owned(), source })?;
        let mut section = None;
        for (index, line) in text.lines().enumerate() {
            let place = format!("{}:{}", path.display(), index + 1);
            match Line::parse(line).map_err(|problem| problem.at(&place))? {
                Line::Blank => {}
                Line::Header(conditions) => section = Some(self.read_header(conditions, &place)?),
                Line::Entry { name, value } => self.read_entry(name, value, section.as_ref(), &place)?,
            }
        }
        Ok(())
    }

    fn read_header(&mut self, conditions: &str, place: &str) -> Result<Section, Error> {
        let section = Section::parse(conditions).map_err(|problem| problem.at(place))?;
        // Not an error: a later UCC may know this CPU, and the rest of its file is still of use.
        if let Some(problem) = section.unknown_cpu() {
            self.config.warn(format!("{}; the section never applies", problem.at(place)));
        }
        Ok(section)
    }

    fn read_entry(&mut self, written: &str, text: &str, section: Option<&Section>, place: &str) -> Result<(), Error> {
        let written = written.to_ascii_uppercase();
        let (name, prefixed) = self.strip_prefix(&written);
        let is_for_another_client =
            !is_in_namespace(name) && ["_UCC_", "_ALLHANDS_"].iter().any(|namespace| name.contains(namespace));
        if is_for_another_client {
            return Ok(());
        }
        let source = Source::File { in_section: section.is_some(), prefixed };
        self.assign(&Assignment { name, text, source, section, origin: &format!("{place}: {written}") })
    }

    /// The name without this client's prefix, and whether it had one.
    fn strip_prefix<'n>(&self, name: &'n str) -> (&'n str, bool) {
        let rest = self.prefix.and_then(|prefix| name.strip_prefix(prefix)?.strip_prefix('_'));
        rest.filter(|rest| is_in_namespace(rest)).map_or((name, false), |rest| (rest, true))
    }

    /// A stray name must not stop a job that UCC would run, so here it is only a warning.
    fn assign(&mut self, assignment: &Assignment<'_>) -> Result<(), Error> {
        match self.config.assign(assignment) {
            Err(Error::UnknownSetting { nearest, .. }) => {
                let origin = printable(assignment.origin);
                self.config.warn(format!("{origin} is not a setting and has no effect; the nearest is {nearest}"));
                Ok(())
            }
            other => other,
        }
    }
}
