//! Which filters there are, and in what order.

use cohortex_formats::table::Table;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pyramid {
    pub spatial: Vec<f64>,
    pub temporal: Vec<f64>,
    /// In degrees.
    pub directions: Vec<f64>,
    pub spacing: f64,
    pub edges: bool,
}

/// The centres of one spatial frequency.
pub struct Scale {
    pub frequency: f64,
    pub sigma: f64,
    pub xs: Vec<f64>,
    pub ys: Vec<f64>,
}

/// What a filter is apart from its scale and place.
#[derive(Clone, Copy)]
pub struct Shape {
    pub direction: f64,
    pub temporal: f64,
    /// Whether its spatial frequency is 0 in place of the scale's.
    pub is_twin: bool,
}

pub struct Filter {
    /// Centres are numbered by scale, then x, then y.
    pub centre: usize,
    pub shape: usize,
    scale: usize,
    x: f64,
    y: f64,
}

pub struct Bank {
    pub scales: Vec<Scale>,
    pub shapes: Vec<Shape>,
    pub filters: Vec<Filter>,
    pub aspect: f64,
}

impl Pyramid {
    /// Each spatial frequency above 0, with its sigma.
    fn sigmas(&self) -> impl Iterator<Item = (f64, f64)> {
        self.spatial
            .iter()
            .filter(|&&frequency| frequency > 0.0)
            .map(|&frequency| (frequency, (0.6 / frequency).min(0.3)))
    }

    /// The centres on either side of the middle one.
    fn reach(&self, sigma: f64, extent: f64) -> f64 {
        let step = self.spacing * sigma;
        ((extent - step) / (2.0 * step)).floor().max(0.0) + f64::from(self.edges)
    }

    fn shapes_of(&self, direction: f64) -> impl Iterator<Item = Shape> {
        let twins = 1 + usize::from(direction == 0.0 && self.spatial.contains(&0.0));
        let temporal = self.temporal.iter().filter(move |&&temporal| temporal != 0.0 || direction < 180.0);
        temporal
            .flat_map(move |&temporal| (0..twins).map(move |twin| Shape { direction, temporal, is_twin: twin == 1 }))
    }

    /// The number of filters, without making them.
    pub fn count(&self, aspect: f64) -> f64 {
        let centres = self
            .sigmas()
            .map(|(_, sigma)| (2.0 * self.reach(sigma, aspect) + 1.0) * (2.0 * self.reach(sigma, 1.0) + 1.0));
        centres.sum::<f64>() * self.directions.iter().flat_map(|&direction| self.shapes_of(direction)).count() as f64
    }

    pub fn bank(&self, aspect: f64) -> Bank {
        let centres = |sigma: f64, extent: f64| {
            let reach = self.reach(sigma, extent) as i64;
            (-reach..=reach).map(|at| extent / 2.0 + at as f64 * self.spacing * sigma).collect()
        };
        let scale =
            |(frequency, sigma)| Scale { frequency, sigma, xs: centres(sigma, aspect), ys: centres(sigma, 1.0) };
        let scales: Vec<_> = self.sigmas().map(scale).collect();
        let shapes: Vec<_> = self.directions.iter().flat_map(|&direction| self.shapes_of(direction)).collect();
        let (mut filters, mut first) = (Vec::new(), 0);
        for (scale, Scale { xs, ys, .. }) in scales.iter().enumerate() {
            for &direction in &self.directions {
                for (centre, (&x, &y)) in (first..).zip(xs.iter().flat_map(|x| ys.iter().map(move |y| (x, y)))) {
                    let own = (0..shapes.len()).filter(|&shape| shapes[shape].direction == direction);
                    filters.extend(own.map(|shape| Filter { centre, shape, scale, x, y }));
                }
            }
            first += xs.len() * ys.len();
        }
        Bank { scales, shapes, filters, aspect }
    }
}

impl Bank {
    pub fn centres(&self) -> usize {
        self.scales.iter().map(|scale| scale.xs.len() * scale.ys.len()).sum()
    }

    pub fn table(&self) -> Table {
        let mut table =
            Table::new(["feature", "x", "y", "direction", "spatial_frequency", "sigma", "temporal_frequency"]);
        for (feature, Filter { shape, scale, x, y, .. }) in self.filters.iter().enumerate() {
            let (shape, scale) = (&self.shapes[*shape], &self.scales[*scale]);
            let frequency = if shape.is_twin { 0.0 } else { scale.frequency };
            table.push(&[&feature, x, y, &shape.direction, &frequency, &scale.sigma, &shape.temporal]);
        }
        table
    }
}
