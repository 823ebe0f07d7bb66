//! Data-parallel training of a small neural network. Each rank draws its own samples, and each layer's gradient is
//! averaged by a persistent allreduce, which runs while the next layer's is computed.
//!
//! `allhands run --ranks 4 -- target/release/examples/training`

use allhands::{Call, Context, InPlace, Op, Result, Team};
use fastrand::Rng;

/// Two coordinates and a constant.
const INPUTS: usize = 3;
const HIDDEN: usize = 16;
const BATCH: usize = 32;
const EPOCHS: usize = 10;
const STEPS_PER_EPOCH: usize = 300;
const RATE: f32 = 0.2;

/// For each hidden unit, the weights of its inputs and then that of its output.
pub type Weights = [[f32; INPUTS + 1]; HIDDEN];

/// What the backward pass needs of one sample.
struct Pass {
    input: [f32; INPUTS],
    hidden: [f32; HIDDEN],
    miss: f32,
}

/// The network is to learn the product of two numbers.
fn forward(weights: &Weights, random: &mut Rng) -> Pass {
    let input = [2.0 * random.f32() - 1.0, 2.0 * random.f32() - 1.0, 1.0];
    let hidden = weights.map(|unit| unit.iter().zip(input).map(|(weight, input)| weight * input).sum::<f32>().tanh());
    let output: f32 = weights.iter().zip(hidden).map(|(unit, hidden)| unit[INPUTS] * hidden).sum();
    Pass { input, hidden, miss: output - input[0] * input[1] }
}

fn mean(batch: &[Pass], term: impl Fn(&Pass) -> f32) -> f32 {
    batch.iter().map(term).sum::<f32>() / batch.len() as f32
}

/// Gives the weights, and the loss before each epoch.
pub fn train(team: &Team) -> Result<(Weights, Vec<f32>)> {
    let mut random = Rng::with_seed(team.rank() as u64);
    let mut weights: Weights = [(); HIDDEN].map(|()| std::array::from_fn(|_| 2.0 * random.f32() - 1.0));
    team.bcast(&mut weights, 0)?;

    let gradient = |len| team.persistent(Call::allreduce(InPlace, vec![0.0f32; len], Op::Avg));
    let (mut outer, mut inner, mut losses) = (gradient(HIDDEN)?, gradient(HIDDEN * INPUTS)?, Vec::new());
    for step in 0..EPOCHS * STEPS_PER_EPOCH {
        let batch = [(); BATCH].map(|()| forward(&weights, &mut random));
        for (unit, slope) in outer.dst()?.iter_mut().enumerate() {
            *slope = mean(&batch, |pass| pass.miss * pass.hidden[unit]);
        }
        outer.start()?;
        for (index, slope) in inner.dst()?.iter_mut().enumerate() {
            let (unit, input) = (index / INPUTS, index % INPUTS);
            *slope = weights[unit][INPUTS]
                * mean(&batch, |pass| pass.miss * (1.0 - pass.hidden[unit].powi(2)) * pass.input[input]);
        }
        inner.start()?;
        if step % STEPS_PER_EPOCH == 0 {
            losses.push(team.allreduce_one(mean(&batch, |pass| pass.miss.powi(2)), Op::Avg)?);
        }
        for ((unit, inner), outer) in weights.iter_mut().zip(inner.dst()?.chunks(INPUTS)).zip(&*outer.dst()?) {
            unit.iter_mut().zip(inner.iter().chain([outer])).for_each(|(weight, slope)| *weight -= RATE * slope);
        }
    }
    Ok((weights, losses))
}

fn main() -> Result<()> {
    let world = Context::from_env()?.world();
    let (_, losses) = train(&world)?;
    if world.rank() == 0 {
        losses.iter().enumerate().for_each(|(epoch, loss)| println!("epoch {epoch}: loss {loss:.5}"));
    }
    Ok(())
}
