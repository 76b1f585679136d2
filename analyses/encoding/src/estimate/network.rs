//! A network with one tanh layer, trained by limited-memory BFGS.

use std::collections::VecDeque;

use cohortex_numerics::elementary::exp_f32;
use cohortex_numerics::linalg::{Matrix, View, ViewMut, product, set_product};
use cohortex_numerics::vectorised;
use cohortex_task::Random;

use crate::dense::{add_scaled, dot, mean};

const MEMORY: usize = 10;
const MOST_STEPS: usize = 500;

/// Its parameters are the units' weights, the output's weights, the units' biases and the output's bias.
pub struct Network {
    /// Sample by column.
    design: Matrix<f32>,
    hidden: usize,
    start: Vec<f32>,
}

impl Network {
    /// Every voxel starts from the same draw, at which no unit is saturated.
    pub fn new(design: Matrix<f32>, hidden: usize, random: Random) -> Self {
        let length = (dot(design.values(), design.values()) / design.rows() as f64).sqrt();
        let (mut stream, mut start) = (random.stream(0), Vec::new());
        let inner = if length > 0.0 { 0.5 / length } else { 0.0 };
        for (count, size) in [(hidden * design.columns(), inner), (hidden, 0.5 / (hidden as f64).sqrt()), (hidden, 0.2)]
        {
            start.extend((0..count).map(|_| (size * stream.normal()) as f32));
        }
        start.push(0.0);
        Self { design, hidden, start }
    }

    /// The units' activities, unit by sample, and the output.
    fn forward(&self, parameters: &[f32], design: &Matrix<f32>) -> (Matrix<f32>, Vec<f32>) {
        let (inner, rest) = parameters.split_at(self.hidden * design.columns());
        let mut units = product(View::new(inner, self.hidden, design.columns()), design.t());
        let mut output = vec![rest[2 * self.hidden]; design.rows()];
        for unit in 0..self.hidden {
            let (values, output, weight, bias) =
                (units.row_mut(unit), &mut output, rest[unit], rest[self.hidden + unit]);
            vectorised!({
                values.iter_mut().for_each(|value| *value = 1.0 - 2.0 / (exp_f32(2.0 * (*value + bias)) + 1.0));
                add_scaled(output, weight, values);
            });
        }
        (units, output)
    }

    pub fn predict(&self, parameters: &[f32], design: &Matrix<f32>) -> Vec<f32> {
        self.forward(parameters, design).1
    }

    /// Half of the squared error plus the penalty on the weights, and its gradient.
    fn loss(&self, parameters: &[f32], y: &[f32], penalty: f64) -> (f64, Vec<f32>) {
        let (mut units, mut errors) = self.forward(parameters, &self.design);
        let inner = self.hidden * self.design.columns();
        vectorised!({
            add_scaled(&mut errors, -1.0, y);
            let mut gradient = vec![0.0; parameters.len()];
            for unit in 0..self.hidden {
                let (values, weight) = (units.row_mut(unit), parameters[inner + unit]);
                gradient[inner + unit] = dot(values, &errors) as f32;
                values
                    .iter_mut()
                    .zip(&errors)
                    .for_each(|(value, error)| *value = weight * error * (1.0 - *value * *value));
                gradient[inner + self.hidden + unit] = (mean(values) * y.len() as f64) as f32;
            }
            gradient[inner + 2 * self.hidden] = (mean(&errors) * y.len() as f64) as f32;
            set_product(ViewMut::new(&mut gradient[..inner], self.hidden, self.design.columns()), &units, &self.design);
            let weights = &parameters[..inner + self.hidden];
            add_scaled(&mut gradient, penalty as f32, weights);
            (0.5 * (dot(&errors, &errors) + penalty * dot(weights, weights)), gradient)
        })
    }

    pub fn train(&self, y: &[f32], penalty: f64) -> Vec<f32> {
        let mut at = self.start.clone();
        let (mut value, mut gradient) = self.loss(&at, y, penalty);
        let (mut pairs, mut idle) = (VecDeque::<Pair>::new(), 0);
        for _ in 0..MOST_STEPS {
            let direction = direction(&pairs, &gradient);
            let slope = dot(&direction, &gradient);
            let lower = (0..25).map(|halvings| 0.5_f64.powi(halvings)).find_map(|length| {
                let mut next = at.clone();
                add_scaled(&mut next, length as f32, &direction);
                let (next_value, next_gradient) = self.loss(&next, y, penalty);
                (next_value < value + 1e-4 * length * slope).then_some((next, next_value, next_gradient))
            });
            let Some((next, next_value, next_gradient)) = lower else { break };
            let difference = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a - b).collect::<Vec<_>>();
            let (step, change) = (difference(&next, &at), difference(&next_gradient, &gradient));
            let curvature = dot(&step, &change);
            if curvature > 0.0 {
                pairs.truncate(MEMORY - 1);
                pairs.push_front(Pair { step, change, curvature });
            }
            idle = if value - next_value < 1e-7 * value { idle + 1 } else { 0 };
            (at, value, gradient) = (next, next_value, next_gradient);
            if idle == 3 {
                break;
            }
        }
        at
    }
}

/// A step and the change of gradient along it.
struct Pair {
    step: Vec<f32>,
    change: Vec<f32>,
    curvature: f64,
}

/// The two-loop recursion; the newest pair is first.
fn direction(pairs: &VecDeque<Pair>, gradient: &[f32]) -> Vec<f32> {
    vectorised!({
        let mut direction: Vec<f32> = gradient.iter().map(|value| -value).collect();
        let mut shares = Vec::new();
        for pair in pairs {
            let share = dot(&pair.step, &direction) / pair.curvature;
            add_scaled(&mut direction, -share as f32, &pair.change);
            shares.push(share);
        }
        let scale = match pairs.front() {
            Some(pair) => pair.curvature / dot(&pair.change, &pair.change),
            None => 0.1 / dot(gradient, gradient).sqrt(),
        };
        direction.iter_mut().for_each(|value| *value *= scale as f32);
        for (pair, share) in pairs.iter().zip(shares).rev() {
            let back = dot(&pair.change, &direction) / pair.curvature;
            add_scaled(&mut direction, (share - back) as f32, &pair.step);
        }
        direction
    })
}
