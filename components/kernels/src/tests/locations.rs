//! The minimum and the maximum with their locations.

use super::oracle::encode;
use super::{Buffer, Random};
use crate::{Datatype, Op, Reducer, Store};

fn located(datatype: Datatype, (value, location): (f64, u64)) -> Vec<u8> {
    let mut bytes = encode(datatype, value);
    bytes.resize(8, 0);
    bytes.extend(location.to_ne_bytes());
    bytes
}

/// The inputs come in many orders, each repeated often enough to reach every loop.
#[track_caller]
fn assert_picks(op: Op, candidates: &[(f64, u64)], expected: (f64, u64)) {
    const COUNT: usize = 157;
    let mut random = Random(1);
    for datatype in [Datatype::Float16, Datatype::Bfloat16, Datatype::Float32, Datatype::Float64] {
        let mut inputs: Vec<_> = candidates.iter().map(|each| located(datatype, *each).repeat(COUNT)).collect();
        for _ in 0..10 {
            inputs.swap(0, random.below(candidates.len()));
            let pointers: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
            let mut result = Buffer::blank(inputs[0].len(), random.offset());
            let reducer = Reducer::of_located(datatype, op).unwrap();
            // SAFETY: all buffers hold `COUNT` elements.
            unsafe { reducer.fold(&pointers, result.sink(Store::Cached), None, result.len, None) };
            assert_eq!(result.contents(), located(datatype, expected).repeat(COUNT), "{op} of {datatype}");
        }
    }
}

#[test]
fn a_tie_goes_to_the_lowest_location() {
    let candidates = [(2.0, 9), (-1.0, u64::MAX), (2.0, 4), (-1.0, 1 << 40), (0.5, 0)];
    assert_picks(Op::Maxloc, &candidates, (2.0, 4));
    assert_picks(Op::Minloc, &candidates, (-1.0, 1 << 40));
    assert_picks(Op::Minloc, &[(-0.0, 3), (0.0, 2)], (0.0, 2));
}

#[test]
fn a_nan_wins() {
    for op in [Op::Minloc, Op::Maxloc] {
        assert_picks(op, &[(f64::INFINITY, 0), (f64::NAN, 7), (f64::NEG_INFINITY, 1), (f64::NAN, 5)], (f64::NAN, 5));
    }
}
