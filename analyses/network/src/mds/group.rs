//! The group task: means, tests and figures.

use cohortex_figure::{Colour, Edge, Figure};
use cohortex_formats::table::Table;
use cohortex_numerics::permutation::benjamini_hochberg;
use cohortex_numerics::ttest::Estimate;
use cohortex_task::{Blob, Io, Job, Label, Later, Needs, Random, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Correction;
use super::measures::{Measures, connections};
use super::recombine::Pools;
use super::subject::Pool;
use crate::drawing::on_a_circle;

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub pools: Later<Vec<(Label, Blob)>>,
    pub measures: Measures,
    pub draws: u64,
    pub random: Random,
    pub alpha: f64,
    pub correction: Correction,
}

#[derive(Serialize, Deserialize)]
pub struct Tables {
    pub connections: Blob,
    pub interactions: Blob,
    pub subsystems: Blob,
}

struct Test {
    mean: f64,
    t: f64,
    /// NaN without surrogates.
    p: f64,
}

impl Group {
    /// Each subject's observed measures, and the test of each measure.
    fn test(&self, io: &Io, regions: &[String]) -> Result<(Vec<Vec<f64>>, Vec<Test>)> {
        let (members, first) = (self.measures.members(regions)?, &self.pools[0].0);
        let (mut observed, mut pools) = (Vec::new(), None);
        for (subject, blob) in self.pools.iter() {
            let pool: Pool = io.get(blob)?;
            let order: Vec<_> =
                regions.iter().filter_map(|name| pool.regions.iter().position(|own| own == name)).collect();
            ensure!(
                order.len() == regions.len().max(pool.regions.len()),
                "sub-{subject} has the regions `{}`, but sub-{first} has `{}`; list the common ones under `regions`",
                pool.regions.join("`, `"),
                regions.join("`, `")
            );
            let mut values: Vec<_> = pool.members.iter().map(|fit| self.measures.of(fit, &order, &members)).collect();
            if values.len() > 1 {
                pools.get_or_insert_with(|| Pools::new(self.pools.len(), values.len(), values[0].len())).add(&values);
            }
            observed.push(values.swap_remove(0));
        }
        let p =
            pools.map_or_else(|| vec![f64::NAN; observed[0].len()], |pools| pools.p_values(self.random, self.draws));
        let test = |(measure, p): (usize, f64)| {
            let estimate = Estimate::one_sample(&observed.iter().map(|own| own[measure]).collect::<Vec<_>>());
            Test { mean: estimate.mean, t: estimate.t(0.0), p }
        };
        let tests = p.into_iter().enumerate().map(test).collect();
        Ok((observed, tests))
    }

    fn network(&self, condition: usize, regions: &[String], found: Vec<(Edge, Option<bool>)>) -> Figure {
        let subsystem = |region: &String| self.measures.subsystems.iter().position(|(_, own)| own.contains(region));
        let nodes =
            regions.iter().map(|name| (name.clone(), subsystem(name).map_or(Colour::Ink, |s| Colour::Series(s + 2))));
        let is_tested = found.iter().all(|(_, significant)| significant.is_some());
        let mut edges: Vec<_> = found.into_iter().filter(|(_, is)| is.unwrap_or(true)).map(|(edge, _)| edge).collect();
        let which = if is_tested {
            let correction = if self.correction == Correction::Fdr { "FDR" } else { "Bonferroni" };
            format!("Connections significant at {} ({correction}): {}.", self.alpha, edges.len())
        } else {
            edges.sort_by(|a, b| b.weight.abs().total_cmp(&a.weight.abs()));
            edges.truncate(regions.len());
            format!("The {} strongest connections, untested.", edges.len())
        };
        let (name, weights) = &self.measures.conditions[condition];
        let kind = if condition < weights.len() { "Network" } else { "Difference" };
        Figure::new(format!("{kind}: {name}"), on_a_circle(nodes.collect(), edges))
            .caption(format!("{which} Width follows the group's mean strength; negative ones are dashed."))
            .source("connections.tsv")
    }
}

impl Job for Group {
    const OP: &str = "network.mds.group";
    type Out = Tables;

    fn needs(&self) -> Needs {
        let (conditions, inputs) = (self.measures.conditions.len(), self.measures.conditions[0].1.len());
        let bytes: u64 = self.pools.iter().map(|(_, blob)| blob.size).sum();
        Needs::memory((bytes + 3 * self.pools[0].1.size) * conditions as u64 / inputs as u64)
    }

    fn run(&self, io: &Io) -> Result<Tables> {
        let regions = io.get::<Pool>(&self.pools[0].1)?.regions;
        let (observed, tests) = self.test(io, &regions)?;
        let count = connections(regions.len()).count();
        let between = count * self.measures.conditions.len();

        let mut table =
            Table::new(["condition", "source", "target", "mean", "t", "p", "p_bonferroni", "p_fdr", "significant"]);
        for (condition, tests) in tests[..between].chunks(count).enumerate() {
            let adjusted = benjamini_hochberg(&tests.iter().map(|test| test.p).collect::<Vec<_>>());
            let (name, mut found) = (&self.measures.conditions[condition].0, Vec::new());
            for (((target, source), Test { mean, t, p }), fdr) in connections(regions.len()).zip(tests).zip(adjusted) {
                let bonferroni = (p * count as f64).clamp(0.0, 1.0);
                let corrected = if self.correction == Correction::Fdr { fdr } else { bonferroni };
                let significant = (!p.is_nan()).then_some(corrected <= self.alpha);
                table.push(&[name, &regions[source], &regions[target], mean, t, p, &bonferroni, &fdr, &significant]);
                let colour = Colour::Series(usize::from(*mean < 0.0));
                found.push((
                    Edge { from: source, to: target, weight: *mean as f32, colour, label: String::new() },
                    significant,
                ));
            }
            io.show(&self.network(condition, &regions, found));
        }

        let (mut interactions, mut subsystems) = (Table::default(), Table::new(["interaction", "mean", "t", "p"]));
        if !self.pools[0].0.is_empty() {
            interactions = interactions.with("subject", self.pools.iter().map(|(subject, _)| subject));
        }
        for (measure, name) in (between..).zip(self.measures.interaction_names()) {
            let Test { mean, t, p } = &tests[measure];
            interactions = interactions.with(&name, observed.iter().map(|own| own[measure]));
            subsystems.push(&[&name, mean, t, p]);
        }
        Ok(Tables {
            connections: io.put(table.to_tsv())?,
            interactions: io.put(interactions.to_tsv())?,
            subsystems: io.put(subsystems.to_tsv())?,
        })
    }
}
