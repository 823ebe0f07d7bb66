//! A scalar fold that shares no code with the kernels.

use half::{bf16, f16};

use super::Random;
use crate::{Datatype, Datatype::*, Op};

/// Whether `long double` has 80 bits with an explicit leading one, and then padding. Otherwise it is binary128.
const IS_X87: bool = cfg!(target_arch = "x86_64");

pub fn is_defined(datatype: Datatype, op: Op) -> bool {
    match datatype {
        Float128 | Float128Complex if !cfg!(any(target_arch = "aarch64", target_arch = "x86_64")) => false,
        _ if part_of(datatype).is_some() => matches!(op, Op::Sum | Op::Prod | Op::Avg),
        _ if is_integer(datatype) => !matches!(op, Op::Maxloc | Op::Minloc | Op::Avg),
        _ => matches!(op, Op::Sum | Op::Prod | Op::Max | Op::Min | Op::Avg),
    }
}

fn is_integer(datatype: Datatype) -> bool {
    datatype.name().contains("int")
}

fn part_of(datatype: Datatype) -> Option<Datatype> {
    Datatype::from_name(datatype.name().strip_suffix("_complex")?)
}

/// One random element, often an awkward one.
pub fn sample(datatype: Datatype, random: &mut Random) -> Vec<u8> {
    if let Some(part) = part_of(datatype) {
        return [sample(part, random), sample(part, random)].concat();
    }
    let special = random.pick(&[0.0, -0.0, 0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
    match (datatype, random.below(8)) {
        // The oracle computes `long double` in `f64`, so these values keep every result exact in both.
        (Float128, kind) => {
            let value = if kind == 0 { special } else { random.pick(&[1.0, -1.0, 2.0, -2.0, 0.5, 1.5]) };
            let padding = if IS_X87 { 6 } else { 0 };
            [&encode(Float128, value)[..16 - padding], &random.bytes(padding)].concat()
        }
        (_, 0) => vec![random.pick(&[0, 0, 0xff]); datatype.size()],
        (_, kind) if kind == 1 || is_integer(datatype) => random.bytes(datatype.size()),
        (_, 2) => encode(datatype, special),
        _ => encode(datatype, random.next() as i32 as f64 / 1e9),
    }
}

/// Folds one element of each input.
pub fn fold(datatype: Datatype, op: Op, inputs: &[&[u8]], divisor: Option<u32>) -> Vec<u8> {
    if is_integer(datatype) {
        return fold_integers(datatype, op, inputs);
    }
    let part = part_of(datatype).unwrap_or(datatype);
    // `f64` is wide enough that rounding twice gives just what one `f32` operation would.
    let round = |value: f64| if part.size() <= 4 { f64::from(value as f32) } else { value };
    let values = inputs.iter().map(|input| input.chunks(part.size()).map(|bytes| decode(part, bytes)).collect());
    let total = values.reduce(|a: Vec<f64>, b| match (op, &a[..], &b[..]) {
        (Op::Prod, [a, b], [c, d]) => vec![round(round(a * c) - round(b * d)), round(round(a * d) + round(b * c))],
        _ => a.iter().zip(b).map(|(&a, b)| round(combine_reals(op, a, b))).collect(),
    });
    let divide = |value| divisor.map_or(value, |divisor| round(value / f64::from(divisor)));
    total.unwrap().into_iter().flat_map(|value| encode(part, divide(value))).collect()
}

fn combine_reals(op: Op, a: f64, b: f64) -> f64 {
    match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Prod => a * b,
        Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
        Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
        _ => a + b,
    }
}

fn fold_integers(datatype: Datatype, op: Op, inputs: &[&[u8]]) -> Vec<u8> {
    let sign_bit = u128::from(datatype.name().starts_with("int")) << (8 * datatype.size() - 1);
    let total = inputs.iter().map(|input| bits_of(input)).reduce(|a, b| match op {
        Op::Sum => a.wrapping_add(b),
        Op::Prod => a.wrapping_mul(b),
        Op::Max => std::cmp::max_by_key(a, b, |value| value ^ sign_bit),
        Op::Min => std::cmp::min_by_key(a, b, |value| value ^ sign_bit),
        Op::Land => u128::from(a != 0 && b != 0),
        Op::Lor => u128::from(a != 0 || b != 0),
        Op::Lxor => u128::from((a == 0) != (b == 0)),
        Op::Band => a & b,
        Op::Bor => a | b,
        Op::Bxor => a ^ b,
        _ => panic!("{op} is undefined"),
    });
    total.unwrap().to_le_bytes()[..datatype.size()].to_vec()
}

fn bits_of(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

fn decode(datatype: Datatype, bytes: &[u8]) -> f64 {
    let bits = bits_of(bytes);
    match datatype {
        Float16 => f16::from_bits(bits as u16).to_f64(),
        Bfloat16 => bf16::from_bits(bits as u16).to_f64(),
        Float32 => f32::from_bits(bits as u32).into(),
        Float64 => f64::from_bits(bits as u64),
        _ => {
            let (sign_and_exponent, fraction) = match IS_X87 {
                true => ((bits >> 64) as u16, (bits as u64) << 1 >> 12),
                false => ((bits >> 112) as u16, (bits << 16 >> 76) as u64),
            };
            let exponent = match u64::from(sign_and_exponent & 0x7fff) {
                0 => 0,
                0x7fff => 0x7ff,
                biased => biased + 1023 - 16383,
            };
            f64::from_bits(u64::from(sign_and_exponent >> 15) << 63 | exponent << 52 | fraction)
        }
    }
}

pub fn encode(datatype: Datatype, value: f64) -> Vec<u8> {
    let bits = if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() };
    let single = if value.is_nan() { f32::from_bits(0x7fc0 << 16) } else { value as f32 };
    match datatype {
        Float16 => f16::from_f32(single).to_le_bytes().into(),
        Bfloat16 => bf16::from_f32(single).to_le_bytes().into(),
        Float32 => single.to_le_bytes().into(),
        Float64 => bits.to_le_bytes().into(),
        _ => {
            let exponent = match (bits >> 52) & 0x7ff {
                0 => 0,
                0x7ff => 0x7fff,
                biased => biased + 16383 - 1023,
            };
            let sign_and_exponent = u128::from(bits >> 63 << 15 | exponent);
            let fraction = u128::from(bits << 12 >> 12);
            let long_double = match IS_X87 {
                true => sign_and_exponent << 64 | u128::from(exponent != 0) << 63 | fraction << 11,
                false => sign_and_exponent << 112 | fraction << 60,
            };
            long_double.to_le_bytes().into()
        }
    }
}
