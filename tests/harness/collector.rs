//! A `tracing` subscriber that keeps all that it gets.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: &'static str,
    pub parent: Option<u64>,
    pub fields: BTreeMap<&'static str, String>,
    pub is_closed: bool,
}

impl Entry {
    fn visitor(&mut self) -> impl FnMut(&Field, &dyn Debug) {
        |field: &Field, value: &dyn Debug| drop(self.fields.insert(field.name(), format!("{value:?}").replace('"', "")))
    }
}

/// Keeps spans and events in one list. A span's id is its place, counted from one.
#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<Entry>>>);

impl Collector {
    pub fn entries(&self) -> Vec<Entry> {
        self.0.lock().unwrap().clone()
    }

    /// The spans of this name, oldest first.
    pub fn spans(&self, name: &str) -> Vec<Entry> {
        self.entries().into_iter().filter(|entry| entry.name == name).collect()
    }
}

impl Subscriber for Collector {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let mut entry =
            Entry { name: span.metadata().name(), parent: span.parent().map(Id::into_u64), ..Entry::default() };
        span.record(&mut entry.visitor());
        let mut entries = self.0.lock().unwrap();
        entries.push(entry);
        Id::from_u64(entries.len() as u64)
    }

    fn record(&self, span: &Id, values: &Record) {
        values.record(&mut self.0.lock().unwrap()[span.into_u64() as usize - 1].visitor());
    }

    fn event(&self, event: &Event) {
        let mut entry = Entry { name: "event", ..Entry::default() };
        event.record(&mut entry.visitor());
        self.0.lock().unwrap().push(entry);
    }

    fn try_close(&self, span: Id) -> bool {
        self.0.lock().unwrap()[span.into_u64() as usize - 1].is_closed = true;
        true
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
