//! The maximum of a function of a few variables, from many starts at once.
//!
//! Each start climbs by BFGS with a weak Wolfe line search, which also copes with kinks (Lewis and Overton 2013).
//! The starts move in step, so that the function can evaluate them side by side. Variables should be scaled so
//! that 1 is a long way, as a prior's standard deviation is, and the function so that 1 matters, as for a log density.

use crate::linalg::Matrix;

/// A place, and the function's value and gradient there. Where the function fails the value is −∞.
#[derive(Clone, Debug)]
pub struct Point {
    pub at: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

impl Point {
    pub fn new(at: Vec<f64>) -> Self {
        Self { gradient: vec![0.0; at.len()], at, value: f64::NEG_INFINITY }
    }

    pub fn is_finite(&self) -> bool {
        self.value.is_finite() && self.gradient.iter().all(|slope| slope.is_finite())
    }
}

/// Fills in the value and gradient of each point.
pub type Function<'a> = &'a mut dyn FnMut(&mut [&mut Point]);

/// The highest start climbs until it expects to gain less than this.
const TOLERANCE: f64 = 1e-9;
/// The others stop once they expect less than this, or less than this share of what they are behind.
const RIVAL_TOLERANCE: f64 = 5e-3;
/// A start that comes this close to a higher one would only follow it.
const MERGE_DISTANCE: f64 = 0.03;
/// Along a kink, or towards where the function fails, a start expects much and gains little. So it also stops if
/// this many evaluations for each variable have gained less than `STALL`, or that share of what it is behind.
const PATIENCE: usize = 5;
const STALL: [f64; 2] = [1e-4, 0.05];
const EVALUATIONS_PER_VARIABLE: usize = 100;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

struct Climber {
    here: Point,
    trial: Point,
    /// The best point of this line search that is too short a step to teach the curvature.
    fallback: Option<Point>,
    /// Estimates the inverse of minus the Hessian.
    inverse: Matrix,
    direction: Vec<f64>,
    slope: f64,
    step: f64,
    /// Steps known to be too short and too long.
    bracket: [f64; 2],
    tries: usize,
    /// What further climbing might gain.
    outlook: f64,
    /// Its height before each evaluation.
    heights: Vec<f64>,
}

impl Climber {
    fn new(start: Point) -> Self {
        let mut climber = Self {
            inverse: Matrix::identity(start.at.len()),
            direction: start.gradient.clone(),
            trial: start.clone(),
            here: start,
            fallback: None,
            slope: 0.0,
            step: 0.0,
            bracket: [0.0; 2],
            tries: 0,
            outlook: 0.0,
            heights: Vec::new(),
        };
        climber.begin_line(0.0, 0.5);
        climber
    }

    fn begin_line(&mut self, last_gain: f64, longest: f64) {
        for (row, entry) in self.direction.iter_mut().enumerate() {
            *entry = dot(self.inverse.row(row), &self.here.gradient);
        }
        self.slope = dot(&self.direction, &self.here.gradient);
        self.outlook = if self.slope > 0.0 { (self.slope / 2.0).max(last_gain / 100.0) } else { 0.0 };
        (self.bracket, self.tries) = ([0.0, f64::INFINITY], 0);
        self.try_step((longest / dot(&self.direction, &self.direction).sqrt()).min(1.0));
    }

    fn try_step(&mut self, step: f64) {
        self.step = step;
        for ((trial, here), direction) in self.trial.at.iter_mut().zip(&self.here.at).zip(&self.direction) {
            *trial = here + step * direction;
        }
    }

    /// Takes in the evaluated trial, and sets the next.
    fn advance(&mut self) {
        self.tries += 1;
        self.heights.push(self.here.value);
        let (gain, promised) = (self.trial.value - self.here.value, self.step * self.slope);
        if !self.trial.is_finite() || gain < 1e-4 * promised {
            self.bracket[1] = self.step;
        } else if dot(&self.trial.gradient, &self.direction) <= 0.9 * self.slope {
            return self.move_to_trial();
        } else {
            self.bracket[0] = self.step;
            self.fallback = Some(self.trial.clone());
        }
        let [short, long] = self.bracket;
        if self.tries >= 6
            && let Some(fallback) = self.fallback.take()
        {
            self.trial = fallback;
            return self.move_to_trial();
        }
        self.try_step(match (short > 0.0, long.is_finite()) {
            (true, true) => short.midpoint(long),
            (true, false) => 3.0 * short,
            // The peak of the parabola through what is known.
            _ if self.trial.is_finite() => long * (promised / (2.0 * (promised - gain))).clamp(0.1, 0.5),
            _ => long / 4.0,
        });
        if long.is_finite() {
            self.outlook = self.outlook.min(long * self.slope);
        }
    }

    fn move_to_trial(&mut self) {
        let size = self.direction.len();
        let moved: Vec<f64> = self.trial.at.iter().zip(&self.here.at).map(|(new, old)| new - old).collect();
        let fall: Vec<f64> = self.here.gradient.iter().zip(&self.trial.gradient).map(|(old, new)| old - new).collect();
        let curvature = dot(&moved, &fall);
        if curvature > 0.0 {
            let bent: Vec<f64> = (0..size).map(|row| dot(self.inverse.row(row), &fall)).collect();
            let stretch = 1.0 + dot(&fall, &bent) / curvature;
            for i in 0..size {
                for j in 0..size {
                    let change = stretch * moved[i] * moved[j] - moved[i] * bent[j] - bent[i] * moved[j];
                    self.inverse[(i, j)] += change / curvature;
                }
            }
        }
        let gain = self.trial.value - self.here.value;
        std::mem::swap(&mut self.here, &mut self.trial);
        self.fallback = None;
        self.begin_line(gain, 1.0);
    }

    fn has_stalled(&self, behind: f64) -> bool {
        let earlier = self.heights.iter().nth_back(PATIENCE * self.direction.len());
        earlier.is_some_and(|earlier| self.here.value - earlier < STALL[0].max(STALL[1] * behind))
    }

    fn follows(&self, other: &Point) -> bool {
        let near = |(a, b): (&f64, &f64)| (a - b).abs() < MERGE_DISTANCE;
        other.value > self.here.value && other.at.iter().zip(&self.here.at).all(near)
    }
}

/// The highest point reached from `starts`, which are already evaluated. `None` if the function fails at them all.
pub fn maximise(function: Function, starts: Vec<Point>) -> Option<Point> {
    let mut climbers: Vec<Climber> = starts.into_iter().filter(Point::is_finite).map(Climber::new).collect();
    let highest = |climbers: &[Climber]| {
        (0..climbers.len()).rev().max_by(|&a, &b| climbers[a].here.value.total_cmp(&climbers[b].here.value))
    };
    for _ in 0..EVALUATIONS_PER_VARIABLE * climbers.first()?.direction.len() {
        let leader = highest(&climbers)?;
        let goes_on = |(index, climber): (usize, &Climber)| {
            let behind = climbers[leader].here.value - climber.here.value;
            if climber.has_stalled(behind) {
                return false;
            }
            if index == leader {
                return climber.outlook > TOLERANCE;
            }
            climber.outlook > RIVAL_TOLERANCE * behind.max(1.0) && !climbers.iter().any(|c| climber.follows(&c.here))
        };
        let going: Vec<bool> = climbers.iter().enumerate().map(goes_on).collect();
        let mut active: Vec<_> = climbers.iter_mut().zip(going).filter_map(|(one, goes)| goes.then_some(one)).collect();
        if active.is_empty() {
            break;
        }
        function(&mut active.iter_mut().map(|climber| &mut climber.trial).collect::<Vec<_>>());
        active.into_iter().for_each(Climber::advance);
    }
    highest(&climbers).map(|leader| climbers.swap_remove(leader).here)
}

/// Minus the Hessian, by central differences of the gradient. `None` if the function fails within `step`.
pub fn curvature(function: Function, at: &[f64], step: f64) -> Option<Matrix> {
    let beside = |index: usize| {
        let mut point = Point::new(at.to_vec());
        point.at[index / 2] += if index.is_multiple_of(2) { -step } else { step };
        point
    };
    let mut points: Vec<Point> = (0..2 * at.len()).map(beside).collect();
    function(&mut points.iter_mut().collect::<Vec<_>>());
    let fall = |i: usize, j: usize| (points[2 * i].gradient[j] - points[2 * i + 1].gradient[j]) / (2.0 * step);
    points
        .iter()
        .all(Point::is_finite)
        .then(|| Matrix::from_fn(at.len(), at.len(), |i, j| fall(i, j).midpoint(fall(j, i))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peak(function: impl Fn(f64, f64) -> (f64, [f64; 2]), starts: &[[f64; 2]]) -> Option<Point> {
        let mut evaluate = |points: &mut [&mut Point]| {
            for point in points {
                let (value, gradient) = function(point.at[0], point.at[1]);
                (point.value, point.gradient) = (value, gradient.into());
            }
        };
        let mut starts: Vec<_> = starts.iter().map(|start| Point::new(start.to_vec())).collect();
        evaluate(&mut starts.iter_mut().collect::<Vec<_>>());
        maximise(&mut evaluate, starts)
    }

    #[test]
    fn it_follows_a_curved_ridge_even_with_a_kink() {
        let smooth = |x: f64, y: f64| {
            let off = y - x * x;
            (-100.0 * off * off - (1.0 - x).powi(2), [400.0 * off * x + 2.0 * (1.0 - x), -200.0 * off])
        };
        let kinked = |x: f64, y: f64| {
            let side = (y - x * x).signum();
            (-3.0 * (y - x * x).abs() - (1.0 - x).powi(2), [6.0 * side * x + 2.0 * (1.0 - x), -3.0 * side])
        };
        assert!(peak(smooth, &[[-1.2, 1.0]]).unwrap().value > -1e-8);
        assert!(peak(kinked, &[[-1.2, 1.0]]).unwrap().value > -1e-4);
    }

    #[test]
    fn the_higher_peak_wins_and_failures_are_passed_over() {
        let two_peaks = |x: f64, y: f64| match x < 1.5 {
            true => (0.1 * x - (x * x - 1.0).powi(2) - y * y, [0.1 - 4.0 * x * (x * x - 1.0), -2.0 * y]),
            false => (f64::NEG_INFINITY, [f64::NAN; 2]),
        };
        assert!((peak(two_peaks, &[[-1.0, 0.0], [2.0, 0.0], [0.1, 3.0]]).unwrap().at[0] - 1.012273).abs() < 1e-4);
        assert!(peak(two_peaks, &[[2.0, 0.0]]).is_none());
    }
}
