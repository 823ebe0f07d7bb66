//! The examples run, and their results do not depend on the ranks.

#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/conjugate_gradient.rs"]
mod conjugate_gradient;
#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/sample_sort.rs"]
mod sample_sort;
#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/stencil.rs"]
mod stencil;
#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/tokio_tasks.rs"]
mod tokio_tasks;
#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/training.rs"]
mod training;

use crate::harness::job;

#[test]
fn conjugate_gradients_find_the_known_solution() {
    job(|context| {
        let solution = conjugate_gradient::solve(&context.world())?;
        assert!(solution.iterations > 10 && solution.error < 1e-8, "{solution:?}");
        Ok(())
    })
    .pass_on(&["1", "3", "3+2"]);
}

#[test]
fn training_learns_and_keeps_all_replicas_equal() {
    job(|context| {
        let (weights, losses) = training::train(&context.world())?;
        assert!(losses[losses.len() - 1] < losses[0] / 20.0, "{losses:?}");
        assert!(context.world().allgather_one(weights)?.iter().all(|theirs| *theirs == weights));
        Ok(())
    })
    .pass_on(&["1", "2+2"]);
}

#[test]
fn a_sample_sort_agrees_with_a_serial_one() {
    job(|context| {
        let world = context.world();
        for (most, distinct) in [(1, 1), (20, 3), (50_000, u64::MAX)] {
            let mut random = fastrand::Rng::with_seed(world.rank() as u64);
            let values = Vec::from_iter((0..random.usize(..most)).map(|_| random.u64(..distinct)));
            let mut expected = world.allgather_vecs(&values)?.concat();
            expected.sort_unstable();
            assert_eq!(world.allgather_vecs(&sample_sort::sort(&world, values)?)?.concat(), expected);
        }
        Ok(())
    })
    .pass_on(&["1", "3", "3+2"]);
}

#[test]
fn tokio_tasks_finish_without_a_timer() {
    let job = job(|context| {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let totals = runtime.block_on(tokio_tasks::count(&context.world(), [4, 100_000]))?;
        assert_eq!(totals, [4, 100_000].map(|length| length * tokio_tasks::BATCHES * context.size() as u64));
        Ok(())
    });
    job.pass_on(&["1", "2", "2+2"]);
    job.env("ALLHANDS_PROGRESS_THREAD", "n").pass_on(&["2+1"]);
}

#[test]
fn a_stencil_agrees_with_a_serial_one() {
    job(|context| {
        let world = context.world();
        for rows in [world.size(), 23] {
            let serial = stencil::diffuse(&world.subteam([world.rank()])?, rows, 60)?;
            assert!(serial[rows - 1][9] > 0.0 && serial[0][9] < 100.0);
            assert!(world.allgather_vecs(&stencil::diffuse(&world, rows, 60)?)?.concat() == serial);
        }
        Ok(())
    })
    .pass_on(&["2", "3+2", "0,1,0,1"]);
}
