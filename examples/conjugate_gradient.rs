//! Solves Poisson's equation on a square grid by conjugate gradients. Each rank holds a band of rows.
//!
//! `allhands run --ranks 4 -- target/release/examples/conjugate_gradient`

use allhands::{Blocks, Call, Context, Op, Result, Team};

/// The grid's points along one side.
const SIDE: usize = 96;
const TOLERANCE: f64 = 1e-12;

/// How the solver fared.
#[derive(Debug)]
pub struct Solution {
    /// The steps that it took.
    pub iterations: usize,
    /// The largest distance from the exact solution.
    pub error: f64,
}

/// The five-point Laplacian, applied to this rank's band.
struct Laplacian<'a> {
    team: &'a Team,
    /// A row for each neighbouring rank, and nothing for the others.
    counts: Vec<usize>,
    sent_from: Vec<usize>,
    received_at: Vec<usize>,
    /// The row above the band, then the row below. They stay zero at the grid's edge.
    halo: Vec<f64>,
}

impl<'a> Laplacian<'a> {
    fn new(team: &'a Team, points: usize) -> Self {
        let (me, ranks) = (team.rank(), 0..team.size());
        let if_below = |offset| ranks.clone().map(|rank| if rank > me { offset } else { 0 }).collect();
        let counts = ranks.clone().map(|rank| if rank.abs_diff(me) == 1 { SIDE } else { 0 }).collect();
        Self {
            team,
            counts,
            sent_from: if_below(points - SIDE),
            received_at: if_below(SIDE),
            halo: vec![0.0; 2 * SIDE],
        }
    }

    fn apply(&mut self, x: &[f64], result: &mut [f64]) -> Result<()> {
        let rows = Blocks::new(&self.counts);
        self.team.run(Call::alltoallv(x, rows.at(&self.sent_from), &mut self.halo, rows.at(&self.received_at)))?;
        for (point, result) in result.iter_mut().enumerate() {
            let column = point % SIDE;
            let above = if point < SIDE { self.halo[column] } else { x[point - SIDE] };
            let below = *x.get(point + SIDE).unwrap_or(&self.halo[SIDE + column]);
            let left = if column > 0 { x[point - 1] } else { 0.0 };
            let right = if column + 1 < SIDE { x[point + 1] } else { 0.0 };
            *result = 4.0 * x[point] - above - below - left - right;
        }
        Ok(())
    }
}

fn dot(team: &Team, a: &[f64], b: &[f64]) -> Result<f64> {
    team.allreduce_one(a.iter().zip(b).map(|(a, b)| a * b).sum(), Op::Sum)
}

/// Solves for a right-hand side that is made from a known solution.
pub fn solve(team: &Team) -> Result<Solution> {
    if team.size() > SIDE {
        return Err(allhands::Error::invalid(format!("the grid has rows for only {SIDE} ranks")));
    }
    let first_point = |rank| rank * SIDE / team.size() * SIDE;
    let exact: Vec<_> =
        (first_point(team.rank())..first_point(team.rank() + 1)).map(|point| (point as f64).sin()).collect();
    let mut laplacian = Laplacian::new(team, exact.len());
    let [mut x, mut residual, mut image] = [(); 3].map(|()| vec![0.0; exact.len()]);
    laplacian.apply(&exact, &mut residual)?;

    let (mut direction, mut norm) = (residual.clone(), dot(team, &residual, &residual)?);
    let (goal, mut iterations) = (norm * TOLERANCE * TOLERANCE, 0);
    while norm > goal && iterations < SIDE * SIDE {
        laplacian.apply(&direction, &mut image)?;
        let step = norm / dot(team, &direction, &image)?;
        x.iter_mut().zip(&direction).for_each(|(x, direction)| *x += step * direction);
        residual.iter_mut().zip(&image).for_each(|(residual, image)| *residual -= step * image);
        let previous = std::mem::replace(&mut norm, dot(team, &residual, &residual)?);
        direction
            .iter_mut()
            .zip(&residual)
            .for_each(|(direction, residual)| *direction = residual + norm / previous * *direction);
        iterations += 1;
    }
    let error = x.iter().zip(exact).map(|(x, exact)| (x - exact).abs()).fold(0.0, f64::max);
    Ok(Solution { iterations, error: team.allreduce_one(error, Op::Max)? })
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let Solution { iterations, error } = solve(&world)?;
    if world.rank() == 0 {
        println!("{} ranks: {iterations} iterations, largest error {error:.1e}", world.size());
    }
    Ok(())
}
