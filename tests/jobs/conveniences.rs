//! Vectors of unknown length, and buffers other than slices of numbers.

use allhands::{Call, ErrorKind, InPlace, NdArray, Op};
use ndarray::{Array2, s};

use crate::harness::job;

fn part(from: usize, to: usize) -> Vec<[u16; 3]> {
    vec![[from as u16, to as u16, 7]; (from * 3 + to) % 4 * 30_000]
}

#[test]
fn vectors_arrive_with_their_lengths() {
    job(|context| {
        let world = context.world();
        let me = world.rank();
        let from_each = |to| Vec::from_iter((0..world.size()).map(|from| part(from, to)));
        for root in 0..world.size() {
            let mut values = part(me, 1);
            world.bcast_vec(&mut values, root)?;
            assert!(values == part(root, 1));
            assert!(world.gather_vecs(&part(me, root), root)? == if me == root { from_each(root) } else { Vec::new() });
        }
        assert!(world.allgather_vecs(&part(me, 0))? == from_each(0));
        let parts = Vec::from_iter((0..world.size()).map(|to| part(me, to)));
        assert_eq!(world.alltoall_vecs(&parts[1..]).unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert!(world.alltoall_vecs(&parts)? == from_each(me));
        Ok(())
    })
    .pass_on(&["1", "3", "2+2"]);
}

#[test]
fn numbers_and_arrays_are_reduced() {
    job(|context| {
        let world = context.world();
        let mut total = 0usize;
        world.run(Call::allreduce(&(world.rank() + 1), &mut total, Op::Sum))?;
        assert_eq!(total, 6);

        let points = Vec::from_iter((0..3).map(|block| [f64::from(block), world.rank() as f64, 1.0]));
        let mut own = [[0.0; 3]];
        world.run(Call::reduce_scatter(&points, &mut own, Op::Sum))?;
        assert_eq!(own, [[3.0 * world.rank() as f64, 3.0, 3.0]]);
        Ok(())
    })
    .pass_on(&["3", "2+1"]);
}

#[test]
fn an_ndarray_is_a_buffer_if_it_has_no_gaps() {
    job(|context| {
        let world = context.world();
        let original = Array2::from_shape_fn((4, 3), |(row, column)| 10 * row + column);
        let mut grid = original.clone();
        world.run(Call::allreduce(NdArray(original.row(0)), NdArray(grid.row_mut(1)), Op::Sum))?;
        assert_eq!(grid.slice(s![..3, 2]).to_vec(), [2, 4, 22]);

        let error = world.run(Call::allreduce(NdArray(original.t()), NdArray(&mut grid), Op::Sum)).unwrap_err();
        assert!(error.to_string().starts_with("allreduce: src is not contiguous"), "{error}");
        for view in [s![.., 1], s![0, ..;-1]] {
            let error = world.run(Call::bcast(NdArray(grid.slice_mut(view)), 0)).unwrap_err();
            assert!(error.to_string().starts_with("bcast: dst is not contiguous"), "{error}");
        }
        assert_eq!(
            world.submit(Call::allreduce(InPlace, NdArray(original.clone()), Op::Sum))?.wait()?.1.0,
            original * 2
        );
        Ok(())
    })
    .pass_on(&["2"]);
}
