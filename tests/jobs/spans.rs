//! An application's own subscriber gets a span for each collective and each of its stages, and fields with each event.

use allhands::{Call, InPlace, Op};
use tracing::subscriber::with_default;

use crate::collector::Collector;
use crate::harness::{Job, job};

/// An allreduce of 256 KiB then has four fragments.
fn pipelined(job: Job) -> Job {
    job.env("UCC_CL_HIER_TUNE", "allreduce:@rab")
        .env("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "thresh=1k:fragsize=64k:nfrags=2:pdepth=2")
}

#[test]
fn a_pipelined_call_has_a_span_with_one_for_each_stage_of_each_fragment() {
    let job = job(|context| {
        let world = context.world();
        world.set_name("all");
        let collector = Collector::default();
        let mut values = vec![1u32; 1 << 16];
        with_default(collector.clone(), || world.run(Call::allreduce(InPlace, &mut values, Op::Sum)))?;
        assert!(values.iter().all(|value| *value == 4));

        let entries = collector.entries();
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
    pipelined(job).pass_on(&["2+2"]);
}

#[test]
fn a_calls_spans_stay_with_the_posting_threads_subscriber_whichever_thread_moves_it() {
    let job = job(|context| {
        let world = context.world();
        let mut request = world.duplicate()?.persistent(Call::allreduce(InPlace, vec![1u32; 1 << 16], Op::Sum))?;
        let [posting, waiting] = [Collector::default(), Collector::default()];
        // The first node cannot finish within its post, since the second has yet to start.
        if world.rank() >= 2 {
            world.barrier()?;
        }
        with_default(posting.clone(), || request.start())?;
        if world.rank() < 2 {
            world.barrier()?;
        }
        std::thread::scope(|threads| {
            threads.spawn(|| with_default(waiting.clone(), || request.wait())).join().unwrap()
        })?;
        assert!(request.dst()?.iter().all(|value| *value == 4));

        assert!(waiting.entries().is_empty(), "{:?}", waiting.entries());
        let [call] = &posting.spans("collective")[..] else { panic!("{:?}", posting.entries()) };
        assert!(call.is_closed && call.fields["status"] == "0", "{call:?}");
        let stages = posting.spans("stage");
        assert_eq!(stages.len(), if world.rank() % 2 == 0 { 4 * 3 } else { 4 * 2 }, "{stages:?}");
        assert!(stages.iter().all(|stage| stage.is_closed), "{stages:?}");
        Ok(())
    });
    pipelined(job).pass_on(&["2+2"]);
}
