//! Buffers that end at a guard page, and ones past 2^31 and 2^32 bytes.

use std::os::fd::AsRawFd;

use allhands::{Blocks, Call, InPlace, Op, Pod};

use crate::harness::job;

const PAGE: usize = 4096;

/// Zeros that take memory only once written, and that end where a page without access begins.
fn fenced<T: Pod>(len: usize) -> &'static mut [T] {
    let (bytes, flags) = (len * size_of::<T>(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    let usable = bytes.next_multiple_of(PAGE);
    // SAFETY: the slice lies in a new mapping that is never unmapped, and zeros are a `T`.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), usable + PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert!(start != libc::MAP_FAILED && libc::mprotect(start.add(usable), PAGE, libc::PROT_NONE) == 0);
        std::slice::from_raw_parts_mut(start.add(usable - bytes).cast(), len)
    }
}

#[test]
fn an_in_place_reduce_scatter_ends_at_the_start_and_stays_inside() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        for counts in [[1000; 3], [5, 0, 2]] {
            let (buffer, start) = (fenced::<f32>(counts.iter().sum()), counts[..me].iter().sum::<usize>());
            buffer.iter_mut().zip(me..).for_each(|(element, value)| *element = value as f32);
            world.run(match counts[0] == counts[1] {
                true => Call::reduce_scatter(InPlace, &mut *buffer, Op::Sum),
                false => Call::reduce_scatterv(InPlace, &counts, &mut *buffer, Op::Sum),
            })?;
            assert!(buffer[..counts[me]].iter().zip(start..).all(|(sum, index)| *sum == (3 * index + 3) as f32));
        }
        Ok(())
    })
    .pass_on(&["3", "2+1"]);
}

#[test]
fn a_block_may_lie_past_4_gib() {
    job(|context| {
        let (all, places) = (fenced::<f64>((1 << 29) + 2), [(1 << 28) + 1, (1 << 29) + 1]);
        let blocks = Blocks::new(&[1, 1]).at(&places);
        context.world().run(Call::gatherv(&[context.rank() as f64 + 1.0], &mut *all, blocks, 0))?;
        if context.rank() == 0 {
            assert_eq!([all[1], all[places[0] - 1], all[places[0]], all[places[1]]], [0.0, 0.0, 1.0, 2.0]);
        }
        Ok(())
    })
    .pass_on(&["2", "1+1"]);
}

/// Maps the same memory behind most of a large buffer of zeros. A page at each end of each window stays its own.
fn fold_up(zeros: &mut [u64]) {
    const WINDOW: usize = 16 << 20;
    let file = allhands_tl::os::sparse_file(WINDOW).unwrap();
    for window in zeros.chunks_exact_mut(WINDOW / size_of::<u64>()) {
        let start = (window.as_mut_ptr().addr() + PAGE).next_multiple_of(PAGE);
        let (start, access) = (window.as_mut_ptr().with_addr(start).cast(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;
        // SAFETY: it replaces zeros inside the window with zeros.
        assert_eq!(unsafe { libc::mmap(start, WINDOW - 3 * PAGE, access, flags, file.as_raw_fd(), 0) }, start);
    }
}

#[test]
fn an_allreduce_may_be_longer_than_4_gib() {
    job(|context| {
        let (values, me) = (fenced::<u64>((1 << 29) + 3), context.rank() as u64);
        let marks = [0, (1 << 28) - 1, 1 << 28, (1 << 29) - 1, 1 << 29, (1 << 29) + 2];
        fold_up(values);
        marks.iter().for_each(|mark| values[*mark] = *mark as u64 + me);
        context.world().run(Call::allreduce(InPlace, &mut *values, Op::Sum))?;
        assert_eq!(marks.map(|mark| values[mark]), marks.map(|mark| 2 * mark as u64 + 1));
        assert!(values[1..1 << 22].iter().all(|value| *value == 0));
        Ok(())
    })
    .on("2")
    .pass();
}
