//! An application's own subscriber gets a span for each collective and each of its stages, and fields with each event.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use allhands::{Call, InPlace, Op};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::harness::job;

#[derive(Clone, Debug, Default)]
struct Entry {
    name: &'static str,
    parent: Option<u64>,
    fields: BTreeMap<&'static str, String>,
    is_closed: bool,
}

impl Entry {
    fn visitor(&mut self) -> impl FnMut(&Field, &dyn Debug) {
        |field: &Field, value: &dyn Debug| drop(self.fields.insert(field.name(), format!("{value:?}").replace('"', "")))
    }
}

/// Keeps spans and events in one list. A span's id is its place, counted from one.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Entry>>>);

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

#[test]
fn a_pipelined_call_has_a_span_with_one_for_each_stage_of_each_fragment() {
    let job = job(|context| {
        let world = context.world();
        world.set_name("all");
        let collector = Collector::default();
        let mut values = vec![1u32; 1 << 16];
        tracing::subscriber::with_default(collector.clone(), || {
            world.run(Call::allreduce(InPlace, &mut values, Op::Sum))
        })?;
        assert!(values.iter().all(|value| *value == 4));

        let entries = collector.0.lock().unwrap();
        let init = &entries[0].fields;
        assert!(init["message"].starts_with("coll_init: Allreduce") && init["collective"] == "allreduce", "{init:?}");
        let place = entries.iter().position(|entry| entry.name == "collective").unwrap();
        let call = &entries[place];
        let facts = ["collective", "bytes", "fragments", "team_name", "status"].map(|name| &call.fields[name][..]);
        assert!(facts == ["allreduce", "262144", "4", "all", "0"] && call.is_closed, "{call:?}");

        let stages: Vec<_> = entries.iter().filter(|entry| entry.name == "stage").collect();
        assert!(stages.iter().all(|stage| stage.is_closed && stage.parent == Some(place as u64 + 1)), "{stages:?}");
        // Only a node's first rank takes part in the stage between the nodes.
        let expected = if world.rank() % 2 == 0 { 3 } else { 2 };
        for fragment in 0..4 {
            let own = stages.iter().filter(|stage| stage.fields["fragment"] == fragment.to_string());
            assert_eq!(own.count(), expected, "{stages:?}");
        }
        Ok(())
    });
    job.env("UCC_CL_HIER_TUNE", "allreduce:@rab")
        .env("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "thresh=1k:fragsize=64k:nfrags=2:pdepth=2")
        .pass_on(&["2+2"]);
}
