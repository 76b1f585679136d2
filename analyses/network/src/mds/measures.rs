//! What is tested: each condition's connections, and their sums between subsystems.

use cohortex_task::{Context, Result, suggestion};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measures {
    /// The inputs and then the contrasts, as weights on the inputs.
    pub conditions: Vec<(String, Vec<f64>)>,
    pub subsystems: Vec<(String, Vec<String>)>,
    pub drop_negative: bool,
}

/// Target and source of every connection between two regions.
pub fn connections(regions: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..regions).flat_map(move |target| {
        (0..regions).filter(move |&source| source != target).map(move |source| (target, source))
    })
}

impl Measures {
    fn pairs(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let count = self.subsystems.len();
        (0..count).flat_map(move |first| (first + 1..count).map(move |second| [first, second]))
    }

    pub fn interaction_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (condition, _) in &self.conditions {
            for [a, b] in self.pairs().map(|pair| pair.map(|index| &self.subsystems[index].0)) {
                names.extend([
                    format!("{condition}_{a}_to_{b}"),
                    format!("{condition}_{b}_to_{a}"),
                    format!("{condition}_{a}_{b}"),
                ]);
            }
        }
        names
    }

    /// Each subsystem's places among `regions`.
    pub fn members(&self, regions: &[String]) -> Result<Vec<Vec<usize>>> {
        let place = |name: &String| {
            regions.iter().position(|region| region == name).with_context(|| {
                format!(
                    "`subsystems` names `{name}`, which is no region{}",
                    suggestion(name, regions.iter().map(String::as_str))
                )
            })
        };
        self.subsystems.iter().map(|(_, names)| names.iter().map(place).collect()).collect()
    }

    /// One fit's [`connections`] condition by condition, then its interactions. `order` picks the fit's regions, and
    /// `members` counts within `order`.
    pub fn of(&self, strengths: &[f64], order: &[usize], members: &[Vec<usize>]) -> Vec<f64> {
        let size = order.len();
        let (mut values, mut interactions) = (Vec::new(), Vec::new());
        for (_, weights) in &self.conditions {
            let value = |target: usize, source: usize| -> f64 {
                let own = strengths[order[target] * size + order[source]..].iter().step_by(size * size);
                own.zip(weights)
                    .map(|(&own, weight)| weight * if self.drop_negative { own.max(0.0) } else { own })
                    .sum()
            };
            values.extend(connections(size).map(|(target, source)| value(target, source)));
            let flow = |from: usize, to: usize| -> f64 {
                members[to]
                    .iter()
                    .flat_map(|&target| members[from].iter().map(move |&source| value(target, source)))
                    .sum()
            };
            for [a, b] in self.pairs() {
                interactions.extend([flow(a, b), flow(b, a), flow(a, b) + flow(b, a)]);
            }
        }
        [values, interactions].concat()
    }
}
