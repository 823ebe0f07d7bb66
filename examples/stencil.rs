//! Lets heat spread over a plate whose rows are shared out among the ranks. In each step a rank works on its inner rows
//! while its outermost ones travel to the neighbours.
//!
//! `allhands run --ranks 4 -- target/release/examples/stencil`

use std::ops::Range;

use allhands::{Call, Context, Op, Result, Team};

const COLUMNS: usize = 512;
const UPWARDS: u64 = 0;
const DOWNWARDS: u64 = 1;

/// The temperatures across the plate.
pub type Row = [f64; COLUMNS];

/// This rank's rows after `steps`, of a plate that is hot along its top edge. There must be a row for each rank.
pub fn diffuse(team: &Team, rows: usize, steps: usize) -> Result<Vec<Row>> {
    let own = (team.rank() + 1) * rows / team.size() - team.rank() * rows / team.size();
    let above = team.rank().checked_sub(1);
    let below = Some(team.rank() + 1).filter(|rank| *rank < team.size());

    // The first and the last row are halos: copies of the neighbours' rows, or the plate's edges.
    let mut grid = vec![[0.0; COLUMNS]; own + 2];
    if above.is_none() {
        grid[0].fill(100.0);
    }
    let mut next = grid.clone();
    for _ in 0..steps {
        let [top_halo, inner @ .., bottom_halo] = &mut grid[..] else { unreachable!("there are two halos") };
        let inner = &*inner;
        allhands::scope(|scope| {
            if let Some(above) = above {
                team.start(scope, Call::recv(top_halo, above, DOWNWARDS))?;
                team.start(scope, Call::send(&inner[0], above, UPWARDS))?;
            }
            if let Some(below) = below {
                team.start(scope, Call::recv(bottom_halo, below, UPWARDS))?;
                team.start(scope, Call::send(&inner[own - 1], below, DOWNWARDS))?;
            }
            relax(inner, &mut next[1..], 1..own - 1);
            Ok(())
        })?;
        relax(&grid, &mut next, 1..2);
        relax(&grid, &mut next, own..own + 1);
        std::mem::swap(&mut grid, &mut next);
    }
    Ok(grid[1..=own].to_vec())
}

/// Each point of these rows becomes the mean of the four around it.
fn relax(old: &[Row], new: &mut [Row], rows: Range<usize>) {
    for row in rows {
        for column in 1..COLUMNS - 1 {
            let vertical = old[row - 1][column] + old[row + 1][column];
            new[row][column] = (vertical + old[row][column - 1] + old[row][column + 1]) / 4.0;
        }
    }
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let rows = diffuse(&world, 512.max(world.size()), 1000)?;
    let heat = world.allreduce_one(rows.as_flattened().iter().sum::<f64>(), Op::Sum)?;
    if world.rank() == 0 {
        println!("the plate holds {heat:.1} units of heat");
    }
    Ok(())
}
