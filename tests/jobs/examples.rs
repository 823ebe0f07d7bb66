//! The examples run, and their results do not depend on the ranks.

#[expect(dead_code, reason = "its main is not called")]
#[path = "../../examples/conjugate_gradient.rs"]
mod conjugate_gradient;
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
