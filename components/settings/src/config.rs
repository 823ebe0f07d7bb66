//! Raw values in layers, and which of them wins.

use std::{collections::BTreeSet, hash::Hash, mem};

use crate::components::{COMPONENTS, component_prefix};
use crate::error::quoted;
use crate::names::{self, Meaning};
use crate::section::Section;
use crate::table::{PORT_RANGE, Setting, TABLE};
use crate::{Error, Invalid, Level, PortRange, Settings, TeamFacts, Tuning, printable};

/// Checked, raw values from the file, the environment and the program.
#[derive(Clone, Debug, Default)]
pub struct Config {
    values: Vec<Value>,
    warnings: Vec<String>,
    /// What was asked for that only UCC has.
    lacking: BTreeSet<String>,
    pub(crate) ucx_port_range: Option<PortRange>,
}

/// Something that the user should hear about their configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// [`Level::Warn`] for a likely mistake, [`Level::Info`] for what only UCC has.
    pub level: Level,
    /// One printable line.
    pub text: String,
}

/// Where a value comes from, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    File { in_section: bool, prefixed: bool },
    Environment { prefixed: bool },
    Program,
}

/// A name and a value that have not been checked yet.
pub(crate) struct Assignment<'a> {
    /// In upper case and without the client's prefix.
    pub name: &'a str,
    pub text: &'a str,
    pub source: Source,
    pub section: Option<&'a Section>,
    /// The variable, or the file, line and name, for messages.
    pub origin: &'a str,
}

#[derive(Clone, Debug)]
struct Value {
    name: &'static str,
    text: String,
    source: Source,
    section: Option<Section>,
}

impl Config {
    /// Overrides a setting, given by its full name or without `UCC_`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let name = name.trim().to_ascii_uppercase();
        let name = if names::is_in_namespace(&name) { name } else { format!("UCC_{name}") };
        self.assign(&Assignment { name: &name, text: value, source: Source::Program, section: None, origin: &name })
    }

    /// Overrides a setting of a component such as `tl/ucp`, or with `None` does what [`set`](Self::set) does.
    pub fn set_in(&mut self, component: Option<&str>, name: &str, value: &str) -> Result<(), Error> {
        let Some(component) = component else { return self.set(name, value) };
        if !COMPONENTS.iter().any(|known| known.eq_ignore_ascii_case(component)) {
            return Err(Error::UnknownComponent { name: component.to_owned() });
        }
        self.set(&(component_prefix(component) + name.trim()), value)
    }

    /// The notes that have come up since the last call: a warning for each likely mistake, then at most one on all that
    /// only UCC has.
    pub fn take_notes(&mut self) -> Vec<Note> {
        let mut notes: Vec<_> = self.warnings.drain(..).map(|text| Note { level: Level::Warn, text }).collect();
        let lacking = Vec::from_iter(mem::take(&mut self.lacking));
        if !lacking.is_empty() {
            let text = format!("accepted, but without effect in Allhands: {}", printable(&lacking.join(", ")));
            notes.push(Note { level: Level::Info, text });
        }
        notes
    }

    /// The settings, leaving the file's sections aside.
    pub fn settings(&self) -> Settings {
        self.resolve(&|_| false)
    }

    /// The settings of one team, with the file's sections that match it and this CPU.
    pub fn settings_for(&self, facts: &TeamFacts) -> Settings {
        self.resolve(&|section| section.matches(facts))
    }

    /// Whether [`settings_for`](Self::settings_for) can differ from [`settings`](Self::settings).
    pub fn has_sections(&self) -> bool {
        self.values.iter().any(|value| value.section.is_some())
    }

    /// The sections that can apply on this CPU, each with the tuning that it gives by itself. Set-up checks these
    /// on all ranks together, since a team that found a fault later would refuse calls on some ranks only.
    pub fn section_tunings(&self) -> Vec<(impl Hash + use<>, Tuning)> {
        let mut sections: Vec<_> = self.values.iter().filter_map(|value| value.section.as_ref()).collect();
        sections.dedup();
        sections.retain(|section| section.matches_cpu());
        let tuning_of = |section| self.resolve(&|other| other == section).tuning;
        sections.into_iter().map(|section| (section.team_conditions(), tuning_of(section))).collect()
    }

    pub(crate) fn warn(&mut self, text: String) {
        self.warnings.push(text);
    }

    pub(crate) fn assign(&mut self, assignment: &Assignment<'_>) -> Result<(), Error> {
        let name = assignment.name;
        match names::meaning(name) {
            Meaning::Ours(setting) => {
                self.store(setting, assignment).map_err(|problem| problem.at(assignment.origin))?
            }
            Meaning::Harmless => {}
            Meaning::Lacking => {
                self.lacking.insert(name.to_owned());
            }
            Meaning::Unknown => {
                return Err(Error::UnknownSetting { name: name.to_owned(), nearest: names::nearest(name) });
            }
        }
        Ok(())
    }

    fn store(&mut self, setting: &Setting, assignment: &Assignment<'_>) -> Result<(), Invalid> {
        let &Assignment { text, source, section, .. } = assignment;
        // Undecodable bytes became this character, and a path with it would name some other file.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Invalid::new(text, "UTF-8 text"));
        }
        let text = if text.trim().is_empty() { setting.default } else { text.trim() };
        (setting.apply)(&mut Settings::blank(), text)?;
        let ignored = (setting.ignored_parts)(text);
        self.lacking.extend(ignored.iter().map(|part| format!("{} in {}", quoted(part), setting.name)));
        for problem in (setting.doubtful_parts)(text) {
            self.warn(format!("{}; it is left out", problem.at(assignment.origin)));
        }
        self.values.push(Value { name: setting.name, text: text.to_owned(), source, section: section.cloned() });
        Ok(())
    }

    /// The value in force: the strongest source wins, then the full name over the short one, then the latest.
    pub(crate) fn text_of(&self, setting: &Setting, applies: &dyn Fn(&Section) -> bool) -> &str {
        self.values
            .iter()
            .filter(|value| value.name == setting.name || Some(value.name) == setting.inherits)
            .filter(|value| value.section.as_ref().is_none_or(applies))
            .max_by_key(|value| (value.source, value.name == setting.name))
            .map_or(setting.default, |value| &value.text)
    }

    fn resolve(&self, applies: &dyn Fn(&Section) -> bool) -> Settings {
        let mut settings = Settings::blank();
        for setting in TABLE {
            let text = self.text_of(setting, applies);
            (setting.apply)(&mut settings, text).expect("values are checked when stored");
            if setting.name == PORT_RANGE && text.eq_ignore_ascii_case("auto") {
                settings.port_range = self.ucx_port_range;
            }
        }
        settings
    }
}

impl Default for Settings {
    fn default() -> Self {
        Config::default().settings()
    }
}
