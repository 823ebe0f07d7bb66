//! What calls allocate, seen by an allocator that counts and can refuse.

mod harness;
#[path = "harness/reference.rs"]
mod reference;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use allhands::{Blocks, Call, Context, InPlace, Op, Result};
use allhands_core::Collective::{self, *};
use harness::{DONE, Usage, argument, bare_job, job, own_rank, say};
use reference::Case;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static REFUSED: Cell<usize> = const { Cell::new(usize::MAX) };
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: all memory is the system allocator's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if ALLOCATIONS.replace(ALLOCATIONS.get() + 1) == REFUSED.get() {
            return std::ptr::null_mut();
        }
        HELD.set(HELD.get() + layout.size() as isize);
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Pools grow to the worst skew between ranks so far, so any batch may allocate. If calls did, all would.
#[track_caller]
fn assert_settles(context: &Context, what: impl std::fmt::Debug, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let (world, mut counts) = (context.world(), Vec::new());
    for _ in 0..100 {
        let before = ALLOCATIONS.get();
        (0..20).try_for_each(|_| step().and_then(|()| world.barrier()))?;
        counts.push(ALLOCATIONS.get() - before);
        if world.allreduce_one(u8::from(counts.contains(&0)), Op::Min)? == 1 {
            return Ok(());
        }
    }
    panic!("{what:?} never settled on some rank; here it allocated {counts:?} times in batches of 20");
}

#[test]
fn steady_calls_allocate_nothing() {
    job(|context| {
        let world = context.world();
        for (collective, count) in Collective::ALL.into_iter().flat_map(|it| [(it, 2), (it, 20_000)]) {
            let case = Case::new(collective, count);
            let (trial, (src, mut dst)) = (case.on(&world), case.on(&world).buffers(0));
            assert_settles(&context, case, || trial.run_on(&src, &mut dst))?;
            trial.check(0, Some(&src), &dst);
        }
        let (src, mut dst, mut round) = ([0u8; 400], [0u8; 400], 0);
        assert_settles(&context, "changing counts", || {
            round += 1;
            let counts = &[1 + round % 100; 4][..world.size()];
            world.run(Call::alltoallv(&src[..], Blocks::new(counts), &mut dst[..], Blocks::new(counts))).map(drop)
        })?;
        let (src, mut dst) = (vec![0u8; 80_000], vec![0u8; 80_000]);
        assert_settles(&context, "changing counts that all ranks know", || {
            round += 1;
            let counts = &[18_000 + round; 4][..world.size()];
            world.run(Call::allgatherv(&src[..counts[0]], &mut dst[..], Blocks::new(counts)))?;
            world.run(Call::reduce_scatterv(&src[..], counts, &mut dst[..counts[0]], Op::Max)).map(drop)
        })?;
        let mut values = [[0u64]; 40];
        assert_settles(&context, "a scope", || {
            allhands::scope(|scope| {
                values.iter_mut().try_for_each(|it| world.start(scope, Call::allreduce(InPlace, it, Op::Sum)).map(drop))
            })
        })?;
        let mut request = world.persistent(Call::allreduce(InPlace, vec![0u32; 200_000], Op::Sum))?;
        assert_settles(&context, "a persistent request", || request.run())?;
        let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
        for (len, from) in [(8, previous.into()), (8, allhands::AnySource), (80_000, previous.into())] {
            assert_settles(&context, (len, from), || world.sendrecv(&src[..len], next, &mut dst, from, 0).map(drop))?;
        }
        assert!(ALLOCATIONS.get() > 0);
        Ok(())
    })
    .pass_on(&["3", "2+2"]);
}

/// A call that is planned anew allocates.
#[test]
fn a_plan_in_use_outlasts_any_number_of_others() {
    job(|context| {
        let world = context.world();
        let mut bytes = vec![0u8; 40_000];
        let mut run = |len: usize| world.run(Call::allreduce(InPlace, &mut bytes[..len], Op::Max)).map(drop);
        (1..=200).try_for_each(&mut run)?;
        for others in (1000..40_000).step_by(1000) {
            (others..others + 1000).try_for_each(&mut run)?;
            let before = ALLOCATIONS.get();
            (1..=200).try_for_each(&mut run)?;
            assert_eq!(ALLOCATIONS.get(), before, "after {others} others");
        }
        Ok(())
    })
    .pass_on(&["1"]);
}

#[test]
fn extra_memory_does_not_grow_with_the_message() {
    const MIB: usize = 1 << 20;
    job(|context| {
        let (world, mut bytes) = (context.world(), vec![1u8; 160 * MIB]);
        let (held, shared_kib) = (HELD.get(), Usage::now().shared_kib);
        PEAK.set(held);
        let mut extra = |len: usize| -> Result<usize> {
            let bytes = &mut bytes[..len];
            world.run(Call::allreduce(InPlace, &mut *bytes, Op::Max))?;
            world.run(Call::reduce(InPlace, &mut *bytes, Op::Max, 1))?;
            world.barrier()?;
            world.bcast(bytes, 1)?;
            world.barrier()?;
            Ok((PEAK.get() - held) as usize + 1024 * (Usage::now().shared_kib - shared_kib))
        };
        let (small, large) = (extra(16 * MIB)?, extra(160 * MIB)?);
        say(format_args!("extra: {} KiB at 16 MiB, {} KiB at 160 MiB", small / 1024, large / 1024));
        assert!(large < 16 * MIB, "{Allreduce}, {Reduce} and {Bcast} took {small} and {large} bytes");
        Ok(())
    })
    .pass_on(&["3", "2+2"]);
}

/// Rust ends a process whose allocation fails, unless the code asked for a fallible one.
#[test]
fn a_failed_allocation_in_set_up_leaves_nobody_waiting() {
    let job = bare_job(|| {
        let (config, identity) = (allhands::Config::from_env(None, None)?, allhands::Identity::from_env()?);
        let mut rendezvous = allhands::Rendezvous::meet(&identity, &config.settings())?;
        let refused = if own_rank() == 2 { argument() } else { usize::MAX };
        ALLOCATIONS.set(0);
        REFUSED.set(refused);
        let world = Context::new(&mut rendezvous, config)?.world();
        drop(rendezvous);
        let sum = world.duplicate()?.allreduce_one(1, Op::Sum)?;
        REFUSED.set(usize::MAX);
        assert_eq!(sum, 4);
        say(format_args!("allocations: {}", ALLOCATIONS.get()));
        world.barrier()
    });
    let (job, mut failures) = (job.under(&["prlimit", "--core=0"]).on("2+2"), 0);
    let text = job.with(usize::MAX / 2).pass();
    let total: usize = text.lines().find_map(|line| line.strip_prefix("allocations: ")?.parse().ok()).unwrap();
    for refused in (0..total).step_by(total / 25) {
        let report = job.with(refused).run();
        if report.text.matches(DONE).count() != 4 {
            let has_own_error = report.outcome.statuses[2].code().is_some();
            report.expect_errors(3 + usize::from(has_own_error), "rank 2|error: no memory for");
            failures += 1;
        }
    }
    assert!(failures > 10);
}
