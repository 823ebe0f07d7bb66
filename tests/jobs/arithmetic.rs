//! Reductions give the right values, and the same bits where that is promised.

use std::collections::HashSet;

use allhands::{
    Bools, Call, Complex, CustomOp, Datatype, Element, ErrorKind, InPlace, Located, Op, Raw, Result, Team, bf16, f16,
};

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

#[test]
fn extremes_come_with_their_lowest_location() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        let at = |rank: usize, index: usize| Located::new(((rank * 7 + index) % 3) as i16 - 1, (100 - rank) as u64);
        for (count, op) in [(1, Op::Minloc), (30_001, Op::Minloc), (30_001, Op::Maxloc)] {
            let order = |it: &Located<i16>| (if op == Op::Minloc { it.value() } else { -it.value() }, it.location());
            let best = |index| (0..world.size()).map(|rank| at(rank, index)).min_by_key(order).unwrap();
            let mut values = Vec::from_iter((0..count).map(|index| at(me, index)));
            world.run(Call::allreduce(InPlace, &mut values, op))?;
            assert!(values.into_iter().eq((0..count).map(best)), "{op} of {count}");
        }
        assert_eq!(world.allreduce_one(at(me, 0), Op::Sum).unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(world.allreduce_one(1.0, Op::Maxloc).unwrap_err().kind(), ErrorKind::Unsupported);
        Ok(())
    })
    .pass_on(&["1", "5", "3+2"]);
}

#[test]
fn bools_stay_bools() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        let bits = |index: usize| (0..world.size()).map(move |rank| index >> rank & 1 == 1);
        for op in [Op::Land, Op::Lor, Op::Lxor] {
            let mut flags = Vec::from_iter((0..100_000).map(|index| index >> me & 1 == 1));
            world.run(Call::allreduce(InPlace, Bools(&mut flags), op))?;
            let expected = (0..100_000).map(|index| match op {
                Op::Land => bits(index).all(|bit| bit),
                Op::Lor => bits(index).any(|bit| bit),
                _ => bits(index).filter(|bit| *bit).count() % 2 == 1,
            });
            assert!(flags.into_iter().eq(expected), "{op}");
        }
        assert!(world.allreduce_one(me == 1, Op::Lor)? && !world.allreduce_one(me == 1, Op::Land)?);
        assert_eq!(world.allreduce_one(true, Op::Sum).unwrap_err().kind(), ErrorKind::Unsupported);

        let mut flags = [false; 4];
        let ones = vec![1; world.size()];
        let error = world.run(Call::alltoallv(Bools(&[true; 4]), &ones, Bools(&mut flags), &ones)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("bools"), "{error}");

        let outcome =
            if me == 0 { world.bcast(&mut [2u8; 4], 0) } else { world.run(Call::bcast(Bools(&mut flags), 0)) };
        assert_eq!(outcome.and_then(|()| world.barrier()).unwrap_err().kind(), ErrorKind::Mismatch);
        assert_eq!(flags.map(u8::from), [0; 4]);
        Ok(())
    })
    .pass_on(&["3", "2+2"]);
}

#[test]
fn an_op_that_does_not_commute_sees_the_ranks_in_order() {
    let job = job(|context| {
        let (world, me, size) = (context.world(), context.rank(), context.size());
        // Joins two ranges of ranks, and gives nonsense unless the second follows the first.
        let join = CustomOp::non_commutative(|a: [usize; 2], b| if a[1] == b[0] { [a[0], b[1]] } else { [99, 77] });
        for count in [1, 20_001] {
            let (src, mut dst) = (vec![[me, me + 1]; count], vec![[0, 0]; count]);
            let is_all = |dst: &[[usize; 2]], end| dst.iter().all(|range| *range == [0, end]);
            world.run(Call::exscan(&src, &mut dst, &join))?;
            assert!(is_all(&dst, me));
            world.run(Call::scan(&src, &mut dst, &join))?;
            assert!(is_all(&dst, me + 1));
            world.run(Call::reduce(&src, &mut dst, &join, size / 2))?;
            assert!(me != size / 2 || is_all(&dst, size));
            dst.fill([0, 0]);
            world.run(Call::reduce_scatter(&src.repeat(size), &mut dst, &join))?;
            assert!(is_all(&dst, size));
            dst.fill([0, 0]);
            world.run(Call::allreduce(&src, &mut dst, &join))?;
            assert!(is_all(&dst, size));
        }
        Ok(())
    });
    job.pass_on(&["2", "7", "3+2", "0,1,0,1,0"]);
    job.env("ALLHANDS_REPRODUCIBLE", "y").pass_on(&["3+3"]);
}
