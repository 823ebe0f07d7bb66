use super::{Buffer, Random, STORES, instruction_sets};
use crate::copy::copy_with;
use crate::{Sink, copy};

fn check(run: impl Fn(*const u8, Sink, Option<Sink>, usize)) {
    let mut random = Random(1);
    for len in (0..=700).chain([4095, 4096, 4097, 70_001]) {
        let bytes = random.bytes(len);
        for (first_store, second_store) in STORES {
            for in_place in [false, true] {
                let mut source = Buffer::holding(&bytes, random.offset());
                let mut first = Buffer::blank(len, random.offset());
                let mut second = Buffer::blank(len, random.offset());
                let from = source.at();
                let to = if in_place { &mut source } else { &mut first };
                run(from, to.sink(first_store), second_store.map(|store| second.sink(store)), len);
                let case = format!("{len} bytes, {first_store:?}, {second_store:?}, in place: {in_place}");
                assert!(to.contents() == bytes, "first sink: {case}");
                assert!(second_store.is_none() || second.contents() == bytes, "second sink: {case}");
                assert!(source.contents() == bytes, "source: {case}");
            }
        }
    }
}

#[test]
fn every_length_arrives_whole() {
    // SAFETY: `check` passes buffers of `len` bytes.
    check(|from, first, second, len| unsafe { copy(from, first, second, len) });
    for isa in instruction_sets() {
        // SAFETY: likewise, and the processor has `isa`.
        check(|from, first, second, len| unsafe { copy_with(isa, from, first, second, len) });
    }
}

#[test]
fn rows_of_any_length_leave_the_gaps_alone() {
    for (len, store) in (1..300)
        .chain([512, 1023, 1024, 1500])
        .flat_map(|len| [(len, crate::Store::Cached), (len, crate::Store::Streaming)])
    {
        let source: Vec<u8> = (0..3 * len).map(|index| (index % 251) as u8).collect();
        let mut target = vec![255; 3 * (len + 5)];
        let last = Sink { at: target.as_mut_ptr().wrapping_add(2 * (len + 5)), store };
        let (from_stride, to_stride) = (len as isize, -(len as isize + 5));
        // SAFETY: both have three rows.
        unsafe { crate::RowCopy { from: source.as_ptr(), from_stride, to: last, to_stride, len, count: 3 }.run() };
        assert_eq!(target, source.chunks(len).rev().flat_map(|row| [row, &[255; 5]].concat()).collect::<Vec<_>>());
    }
}
