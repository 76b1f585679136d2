//! A model's best parameters and its evidence.

use cohortex_numerics::optimise::{Point, maximise};
use cohortex_numerics::special::log_sum_exp;
use cohortex_task::Random;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::posterior::{Model, PLAIN_LANES, Posterior, Session};
use crate::fitting::{Fit, log_prior, log_width, sampled_evidence, search};

/// The grid's nodes along the first and the second free parameter.
const NODES: [usize; 2] = [256, 32];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// Integrated over the learner's parameters, if at most two are free. It is right even where the peak is a kink.
    #[default]
    Integral,
    /// Laplace's approximation at the peak, as the HGF Toolbox has it.
    Laplace,
}

struct Peak {
    at: Vec<f64>,
    fit: Fit,
}

fn describe(posterior: &mut Posterior, model: &Model, responses: usize, point: Point) -> Peak {
    let profile = posterior.profile::<8, 1>(&[&point.at], 0);
    // The whole Hessian's determinant is that of the response model's block times that of this profile's.
    let laplace = point.value + profile.log_width[0] + log_width(&mut |points| posterior.joint(points), &point.at);
    let learning = model.learning.0.iter().copied().zip(model.learning.values(&point.at));
    let responding = model.responding.0.iter().copied().zip(profile.parameters.map(|values| values[0]));
    let fit = Fit {
        responses,
        log_likelihood: profile.log_likelihood.value[0],
        log_joint: point.value + model.learning.log_jacobian(),
        laplace,
        log_evidence: laplace,
        parameters: learning.chain(responding).collect(),
    };
    Peak { at: point.at, fit }
}

/// `None` if the model fails at every start.
pub fn fit(model: &Model, session: &Session, starts: u32, evidence: Evidence, random: Random) -> Option<Fit> {
    let mut posterior = Posterior::new(model, session);
    let (dimensions, responses) = (model.learning.dimensions(), session.responses.len());
    let point = search(&mut |points| posterior.joint(points), dimensions, starts, random)?;
    posterior.negligible = point.value - 40.0;
    let Peak { at, fit } = describe(&mut posterior, model, responses, point);
    if dimensions == 0 || !fit.laplace.is_nan() && (evidence == Evidence::Laplace || dimensions > NODES.len()) {
        return Some(fit);
    }
    if dimensions > NODES.len() {
        let log_evidence = sampled_evidence(|places| posterior.marginal(places), dimensions, random);
        return Some(Fit { log_evidence, ..fit });
    }

    let (log_evidence, best_node) = integrate(&mut posterior, &at);
    // Random starts can miss a far better peak. One that is higher but has less mass is a needle, and is not kept.
    let mut start = Point::new(best_node);
    posterior.joint(&mut [&mut start]);
    let rival = maximise(&mut |points| posterior.joint(points), vec![start]);
    let rival = rival.map(|point| describe(&mut posterior, model, responses, point).fit);
    let is_better = |rival: &Fit| rival.log_joint > fit.log_joint && rival.laplace > fit.laplace.max(f64::NEG_INFINITY);
    Some(Fit { log_evidence, ..rival.filter(is_better).unwrap_or(fit) })
}

/// Midpoints along one parameter.
#[derive(Clone, Copy)]
struct Rule {
    low: f64,
    width: f64,
    nodes: usize,
}

impl Rule {
    fn new([low, high]: [f64; 2], nodes: usize) -> Self {
        Self { low, width: (high - low) / nodes as f64, nodes }
    }

    fn node(&self, index: usize) -> f64 {
        self.low + (index as f64 + 0.5) * self.width
    }

    /// A finer rule, if one cell has most of the mass and all that matters lies within half of the range.
    fn narrowed(&self, shares: &[f64]) -> Option<Self> {
        let matters = |share: &f64| *share > 1e-7;
        let first = shares.iter().position(matters)?.saturating_sub(1);
        let end = (shares.iter().rposition(matters)? + 2).min(self.nodes);
        (shares.iter().any(|&share| share > 0.6) && 2 * (end - first) <= self.nodes)
            .then(|| Self::new([first, end].map(|edge| self.low + edge as f64 * self.width), self.nodes))
    }
}

/// The log evidence by the midpoint rule over one or two parameters, and the best node.
fn integrate(posterior: &mut Posterior, peak: &[f64]) -> (f64, Vec<f64>) {
    const MOST_REFINEMENTS: usize = 3;
    let spanning = |(&peak, nodes): (&f64, usize)| Rule::new([(peak - 2.0).min(-4.0), (peak + 2.0).max(4.0)], nodes);
    let mut rules: Vec<Rule> = peak.iter().zip(NODES).map(spanning).collect();
    // A batch holds neighbours along the first parameter, and the next batch is the same one step along the second:
    // its lanes fail together, and start from their predecessors' solutions.
    let seconds = rules.get(1).map_or(1, |rule| rule.nodes);
    let cell = |node: usize| {
        let (batch, lane) = (node / PLAIN_LANES, node % PLAIN_LANES);
        [batch / seconds * PLAIN_LANES + lane, batch % seconds]
    };
    let mut refinements = 0;
    loop {
        let place = |node| rules.iter().zip(cell(node)).map(|(rule, index)| rule.node(index));
        let coordinates: Vec<f64> = (0..NODES[0] * seconds).flat_map(place).collect();
        let places: Vec<&[f64]> = coordinates.chunks(rules.len()).collect();
        let mut logs = posterior.marginal(&places);
        logs.iter_mut().zip(&places).for_each(|(log, at)| *log += log_prior(at));
        let total = log_sum_exp(&logs);
        let best = (0..logs.len()).max_by(|&a, &b| logs[a].total_cmp(&logs[b])).expect("the grid has nodes");
        let result = (total + rules.iter().map(|rule| rule.width.ln()).sum::<f64>(), places[best].to_vec());

        // Many trials, or a very wide prior, can make the posterior narrower than a cell.
        let mut is_resolved = true;
        for (axis, rule) in rules.iter_mut().enumerate() {
            let mut shares = vec![0.0; rule.nodes];
            logs.iter().enumerate().for_each(|(node, log)| shares[cell(node)[axis]] += (log - total).exp());
            if let Some(finer) = rule.narrowed(&shares) {
                (*rule, is_resolved) = (finer, false);
            }
        }
        if is_resolved || refinements == MOST_REFINEMENTS {
            return result;
        }
        refinements += 1;
    }
}
