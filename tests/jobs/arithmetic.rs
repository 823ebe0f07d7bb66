//! Reductions give the right values, and the same bits where that is promised.

use std::collections::HashSet;

use allhands::{Call, Complex, CustomOp, Datatype, Element, ErrorKind, InPlace, Op, Raw, Result, Team, bf16, f16};

use crate::harness::{job, say};
use crate::{context_with, dawdle};

/// Reduces `count` copies of `mine`, by allreduce and by reduce.
#[track_caller]
fn expect<T: Element + PartialEq + std::fmt::Debug>(
    team: &Team,
    count: usize,
    mine: T,
    op: Op,
    expected: T,
) -> Result<()> {
    let (src, root) = (vec![mine; count], team.size() - 1);
    let [mut everywhere, mut at_root] =
        [(); 2].map(|()| vec![bytemuck::pod_read_unaligned(&[0x55; 16][..size_of::<T>()]); count]);
    team.run(Call::allreduce(&src, &mut everywhere, op))?;
    team.run(Call::reduce(&src, &mut at_root, op, root))?;
    let results = everywhere.iter().chain(at_root.iter().filter(|_| team.rank() == root));
    assert_eq!(results.copied().find(|result| *result != expected), None, "{op} of {count}, not {expected:?}");
    Ok(())
}

fn fingerprint(values: &[f32]) -> u64 {
    values.iter().fold(0, |digest, value| (digest ^ u64::from(value.to_bits())).wrapping_mul(0x0100_0000_01b3))
}

#[test]
fn a_team_of_one_copies_bit_for_bit() {
    job(|context| {
        let src: Vec<_> = (0..(1u32 << 20) + 8).map(|index| bf16::from_bits((index % 0x7f80) as u16)).collect();
        let mut dst = vec![bf16::NAN; src.len()];
        context.world().run(Call::allreduce(&src, &mut dst, Op::Avg))?;
        assert!(src.iter().zip(dst).all(|(src, dst)| src.to_bits() == dst.to_bits()));
        Ok(())
    })
    .pass();
}

#[test]
fn float_sums_have_the_same_bits_on_all_ranks_and_in_all_repeats() {
    job(|context| {
        let (world, mut random) = (context.world(), fastrand::Rng::with_seed(context.rank() as u64));
        for count in [1, 100_000] {
            let src: Vec<f32> = (0..count).map(|index| [1e8, 1.0, -1e8, 1.0][(world.rank() + index) % 4]).collect();
            let mut seen = HashSet::new();
            for _ in 0..5 {
                let mut dst = vec![f32::NAN; count];
                dawdle(&mut random, 2);
                world.run(Call::allreduce(&src, &mut dst, Op::Sum))?;
                assert!(dst.iter().all(|sum| sum.is_finite()));
                seen.extend(world.allgather_one(fingerprint(&dst))?);
            }
            assert_eq!(seen.len(), 1);
        }
        Ok(())
    })
    .pass_on(&["4", "7", "16", "4+3"]);
}

#[test]
fn a_reproducible_team_ignores_count_position_and_placement() {
    let job = job(|context| {
        let (team, mut random) = (context.world().reproducible()?, fastrand::Rng::with_seed(context.rank() as u64));
        let pattern: Vec<_> = (0..61).map(|_| (random.f32() - 0.5) * 10f32.powi(random.i32(-3..6))).collect();
        for repeats in [1, 20, 9000] {
            let mut values = pattern.repeat(repeats);
            team.run(Call::allreduce(InPlace, &mut values, Op::Sum))?;
            let seen: HashSet<_> = values.chunks(pattern.len()).map(fingerprint).collect();
            seen.into_iter().for_each(|bits| say(format_args!("bits {bits:x}")));
        }
        Ok(())
    });
    let output = ["6", "3+3", "1+4+1", "0,1,0,1,0,1"].map(|layout| job.on(layout).pass()).concat();
    assert_eq!(output.lines().filter(|line| line.starts_with("bits")).collect::<HashSet<_>>().len(), 1, "{output}");
}

#[test]
fn an_average_is_over_all_ranks_at_any_size_and_radix() {
    job(|context| {
        let (mine, mean) = (context.rank() as f32 + 1.0, (context.size() as f32 + 1.0) / 2.0);
        expect(&context.world(), 50_000, mine, Op::Avg, mean)?;
        let radixes: Vec<_> = if context.size() == 15 { (2..=15).collect() } else { vec![2, 4] };
        radixes.iter().try_for_each(|radix| {
            let settings = [("TL_UCP_KN_RADIX", &*radix.to_string()), ("CL_BASIC_TUNE", "allreduce,reduce:@knomial")];
            expect(&context_with(&settings)?.world(), 3, mine, Op::Avg, mean)
        })
    })
    .pass_on(&["5", "15", "28", "3+1"]);
}

#[test]
fn short_floats_accumulate_in_f32() {
    job(|context| {
        let (world, mine) = (context.world(), if context.rank() == 0 { 256.0 } else { 1.0 });
        [1, 100_000].into_iter().try_for_each(|count| {
            expect(&world, count, bf16::from_f32(mine), Op::Sum, bf16::from_f32(264.0))?;
            expect(&world, count, f16::from_f32(60_000.0), Op::Avg, f16::from_f32(60_000.0))
        })
    })
    .on("8")
    .pass();
}

#[test]
fn each_element_type_reduces_as_itself() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        macro_rules! extremes {
            ($($type:ty),*) => {$(for count in [1, 2, 67] {
                let (mine, ones) = ([0, !0][me], !0 as $type);
                expect(&world, count, mine, Op::Min, ones.min(0))?;
                expect(&world, count, mine, Op::Max, ones.max(0))?;
            })*};
        }
        extremes!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
        expect(&world, 67, [1.5f64, -4.0][me], Op::Prod, -6.0)?;
        expect(&world, 67, Complex::new(1.0f32, me as f32 + 1.0), Op::Prod, Complex::new(-1.0, 3.0))?;
        expect(&world, 67, Complex::new(1.0f64, me as f64), Op::Avg, Complex::new(1.0, 0.5))?;
        let (src, mut dst) = ([200u16 + me as u16; 3], [0u16; 3]);
        let (raw_src, raw_dst) = (bytemuck::cast_slice(&src), bytemuck::cast_slice_mut(&mut dst));
        world.run(Call::allreduce(Raw(raw_src, Datatype::Uint16), Raw(raw_dst, Datatype::Uint16), Op::Sum))?;
        assert_eq!(dst, [401; 3]);
        Ok(())
    })
    .on("2")
    .pass();
}

#[test]
fn a_custom_op_may_be_dropped_before_its_call_ends() {
    job(|context| {
        let (world, me) = (context.world(), context.rank() as u32);
        for count in [1, 30_001] {
            let mut triples: Vec<_> = (0..count).map(|index| [index + me, index + me, 1]).collect();
            allhands::scope(|scope| {
                let steps = Box::new(1);
                let op = CustomOp::new(move |a: [u32; 3], b| [a[0].min(b[0]), a[1].max(b[1]), (a[2] + b[2]) * *steps]);
                let pending = world.start(scope, Call::allreduce(InPlace, &mut triples, &op))?;
                drop(op);
                let _churn: Vec<_> = (0..1000).map(|_| Box::new(u32::MAX)).collect();
                pending.wait().map(drop)
            })?;
            assert!(triples.into_iter().eq((0..count).map(|index| [index, index + 2, 3])));
        }
        Ok(())
    })
    .pass_on(&["3", "2+1"]);
}

#[test]
fn a_panic_in_a_custom_op_fails_the_team() {
    job(|context| {
        let op = CustomOp::new(|_: u8, _| std::panic::resume_unwind(Box::new(())));
        let error = context.world().run(Call::allreduce(InPlace, &mut [1], &op)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("reduction"), "{error}");
        Ok(())
    })
    .on("3")
    .pass();
}
