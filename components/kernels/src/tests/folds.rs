use super::{Buffer, Random, STORES, instruction_sets, oracle};
use crate::{Datatype, Op, Reducer};

/// Compares a fold with the oracle on every instruction set and store kind, at random alignments, in place and not.
fn check(datatype: Datatype, op: Op, inputs: &[Vec<u8>], divisor: Option<u32>, random: &mut Random) {
    let len = inputs[0].len();
    let size = datatype.size();
    let column = |at: usize| inputs.iter().map(|input| &input[at..at + size]).collect::<Vec<_>>();
    let expected: Vec<u8> =
        (0..len).step_by(size).flat_map(|at| oracle::fold(datatype, op, &column(at), divisor)).collect();
    for isa in instruction_sets() {
        let reducer = Reducer::with(isa, datatype, op).unwrap();
        for (first_store, second_store) in STORES {
            let mut buffers: Vec<_> = inputs.iter().map(|input| Buffer::holding(input, random.offset())).collect();
            let pointers: Vec<_> = buffers.iter_mut().map(|buffer| buffer.at().cast_const()).collect();
            buffers.push(Buffer::blank(len, random.offset()));
            let mut second = Buffer::blank(len, random.offset());
            let any_input = random.below(inputs.len());
            let target = random.pick(&[any_input, inputs.len()]);
            let sinks = (buffers[target].sink(first_store), second_store.map(|store| second.sink(store)));
            // SAFETY: all buffers hold `len` bytes, and the processor has `isa`.
            unsafe { reducer.fold(&pointers, sinks.0, sinks.1, len, divisor) };

            let case = format!("{datatype} {op} / {divisor:?}, {isa:?}, {} x {len} bytes, {sinks:?}", inputs.len());
            let wrong = |buffer: &Buffer| buffer.contents().iter().zip(&expected).position(|(got, want)| got != want);
            assert_eq!(wrong(&buffers[target]), None, "first sink: {case}");
            assert_eq!(second_store.and_then(|_| wrong(&second)), None, "second sink: {case}");
            for (index, input) in inputs.iter().enumerate() {
                assert!(index == target || buffers[index].contents() == input, "input {index} changed: {case}");
            }
        }
    }
}

fn check_random(datatype: Datatype, op: Op, inputs: usize, count: usize, random: &mut Random) {
    let mut input = || (0..count).flat_map(|_| oracle::sample(datatype, random)).collect();
    let inputs: Vec<_> = (0..inputs).map(|_| input()).collect();
    let inexact = if datatype.name().starts_with("float128") { 8 } else { 7 };
    let divisor = random.pick(&[None, Some(4), Some(inexact)]);
    check(datatype, op, &inputs, divisor, random);
}

#[test]
fn every_pair_matches_the_oracle_or_is_undefined() {
    let mut random = Random(2);
    for datatype in Datatype::ALL {
        for op in Op::ALL {
            assert_eq!(Reducer::new(datatype, op).is_some(), oracle::is_defined(datatype, op), "{datatype} {op}");
            if !oracle::is_defined(datatype, op) {
                continue;
            }
            for inputs in [1, 2, 3, 9] {
                for bytes in [0, 1, 8, 16, 67, 127, 128, 129, 300 + random.below(128), 2048 + random.below(256)] {
                    check_random(datatype, op, inputs, bytes.div_ceil(datatype.size()), &mut random);
                }
            }
        }
    }
}

#[test]
fn hundreds_of_inputs_fold() {
    check_random(Datatype::Int32, Op::Sum, 300, 531, &mut Random(3));
    let mut random = Random(4);
    for datatype in [Datatype::Float16, Datatype::Bfloat16, Datatype::Float32, Datatype::Float64] {
        // Finite values only: among so many, one NaN in each column would hide everything else.
        let mut input = || (0..77).flat_map(|_| oracle::encode(datatype, random.next() as i32 as f64 / 1e9)).collect();
        let inputs: Vec<_> = (0..300).map(|_| input()).collect();
        check(datatype, Op::Avg, &inputs, Some(300), &mut random);
    }
}

#[test]
fn every_16_bit_float_converts_and_rounds_as_the_oracle_does() {
    let mut random = Random(5);
    let every = |step: u16| (0..=u16::MAX).flat_map(|bits| bits.wrapping_add(step).to_le_bytes()).collect::<Vec<_>>();
    for datatype in [Datatype::Float16, Datatype::Bfloat16] {
        check(datatype, Op::Sum, &[every(0)], None, &mut random);
        // The mean of two neighbours is a tie.
        check(datatype, Op::Avg, &[every(0), every(1)], Some(2), &mut random);
        check(datatype, Op::Prod, &[every(0), every(777)], Some(3), &mut random);
    }
}
