//! Results that are known without the oracle.

use super::oracle::encode;
use super::{Buffer, instruction_sets};
use crate::{Datatype, Op, Reducer, Store};

/// Folds inputs that each repeat one element, often enough to reach every loop.
fn assert_folds(datatype: Datatype, op: Op, elements: &[Vec<u8>], divisor: Option<u32>, expected: &[u8]) {
    const COUNT: usize = 157;
    let inputs: Vec<_> = elements.iter().map(|element| element.repeat(COUNT)).collect();
    let pointers: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    for isa in instruction_sets() {
        let mut result = Buffer::blank(COUNT * datatype.size(), 0);
        let reducer = Reducer::with(isa, datatype, op).unwrap();
        // SAFETY: all buffers hold `COUNT` elements, and the processor has `isa`.
        unsafe { reducer.fold(&pointers, result.sink(Store::Cached), None, result.len, divisor) };
        assert_eq!(result.contents(), expected.repeat(COUNT), "{datatype} {op} on {isa:?}");
    }
}

fn assert_reals(datatype: Datatype, op: Op, values: &[f64], divisor: Option<u32>, expected: f64) {
    let elements: Vec<_> = values.iter().map(|&value| encode(datatype, value)).collect();
    assert_folds(datatype, op, &elements, divisor, &encode(datatype, expected));
}

#[test]
fn inputs_fold_from_left_to_right() {
    assert_reals(Datatype::Float32, Op::Sum, &[1e8, 1.0, -1e8, 1.0], None, 1.0);
}

#[test]
fn narrow_floats_round_once() {
    assert_reals(Datatype::Bfloat16, Op::Sum, &[256.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], None, 264.0);
    assert_reals(Datatype::Float16, Op::Avg, &[60000.0; 8], Some(8), 60000.0);
}

#[test]
fn an_average_divides_rather_than_multiplying_by_a_reciprocal() {
    assert_reals(Datatype::Float64, Op::Avg, &[1.0; 49], Some(49), 1.0);
}

#[test]
fn extremes_order_zeros_and_keep_nan() {
    for datatype in [Datatype::Float16, Datatype::Bfloat16, Datatype::Float32, Datatype::Float64] {
        for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
            assert_reals(datatype, Op::Max, &zeros, None, 0.0);
            assert_reals(datatype, Op::Min, &zeros, None, -0.0);
        }
        for op in [Op::Max, Op::Min] {
            assert_reals(datatype, op, &[1.0, f64::NAN, 2.0], None, f64::NAN);
        }
    }
}

#[test]
fn all_ones_is_the_largest_unsigned_and_below_zero_when_signed() {
    for datatype in &Datatype::ALL[..=Datatype::Uint128 as usize] {
        let elements = [vec![0; datatype.size()], vec![0xff; datatype.size()]];
        let largest = usize::from(datatype.name().starts_with("uint"));
        assert_folds(*datatype, Op::Max, &elements, None, &elements[largest]);
        assert_folds(*datatype, Op::Min, &elements, None, &elements[1 - largest]);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn long_double_keeps_64_bits_of_mantissa() {
    let inputs = [encode(Datatype::Float128, 1.0), encode(Datatype::Float128, 2f64.powi(-63))];
    assert_folds(Datatype::Float128, Op::Sum, &inputs, None, &0x3fff_8000_0000_0000_0001_u128.to_le_bytes());
    assert_folds(Datatype::Float128, Op::Avg, &inputs[..1], Some(3), &0x3ffd_aaaa_aaaa_aaaa_aaab_u128.to_le_bytes());
}

#[cfg(target_arch = "aarch64")]
#[test]
fn long_double_keeps_113_bits_of_mantissa() {
    let inputs = [encode(Datatype::Float128, 1.0), encode(Datatype::Float128, 2f64.powi(-112))];
    let just_above_one: u128 = 0x3fff_0000_0000_0000_0000_0000_0000_0001;
    let a_third: u128 = 0x3ffd_5555_5555_5555_5555_5555_5555_5555;
    assert_folds(Datatype::Float128, Op::Sum, &inputs, None, &just_above_one.to_le_bytes());
    assert_folds(Datatype::Float128, Op::Avg, &inputs[..1], Some(3), &a_third.to_le_bytes());
}

#[test]
fn names_and_numbers_are_uccs() {
    for datatype in Datatype::ALL {
        assert_eq!(Datatype::from_name(&datatype.to_string().to_uppercase()), Some(datatype));
    }
    for op in Op::ALL {
        assert_eq!(Op::from_name(&op.to_string().to_uppercase()), Some(op));
    }
    assert_eq!((Datatype::from_name("float"), Op::from_name("")), (None, None));
    assert_eq!(Datatype::ALL.map(Datatype::size), [1, 2, 4, 8, 16, 1, 2, 4, 8, 16, 2, 4, 8, 2, 16, 8, 16, 32]);
    assert_eq!([Datatype::Bfloat16 as u8, Op::Band as u8, Op::Avg as u8], [13, 7, 12]);
}
