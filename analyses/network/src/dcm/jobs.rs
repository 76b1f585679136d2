//! The tasks that fit a model, and that gather the fits of a subject and of the group.

use std::sync::Arc;

use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::distributions::normal_cdf;
use cohortex_task::{Blob, Context, Digest, File, Io, Job, Label, Later, Needs, Result, encoding};
use serde::{Deserialize, Serialize};

use super::average::{SharedParameters, over_models};
use super::data::Data;
use super::figures::{self, Excerpt};
use super::fit::{Evidence, Fit, Posterior, Settings, fit};
use super::links::Links;
use super::model::Model;
use super::prepare::Prepared;
use super::{Scheme, spm};
use crate::series::regional_tsv;

#[derive(Serialize, Deserialize)]
pub enum Specification {
    Typed { data: Later<Prepared>, links: Links, te: f64 },
    File(Later<File>),
}

#[derive(Serialize, Deserialize)]
pub struct Estimate {
    pub specification: Specification,
    pub iterations: usize,
    pub scheme: Scheme,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Estimated {
    evidence: Evidence,
    /// Of the series and confounds: evidences compare only where it is the same.
    data: Digest,
    excerpt: Blob,
    /// With the [`Evidence`] first, so that no later step takes a doubtful fit unawares.
    pub posterior: Blob,
    pub predicted: Blob,
    pub residual: Blob,
    pub covariance: Blob,
}

impl Job for Estimate {
    const OP: &str = "network.dcm.fit";
    type Out = Estimated;

    fn needs(&self) -> Needs {
        let bytes = match &self.specification {
            Specification::File(file) => 20 * file.blob.size as usize,
            Specification::Typed { data, links, .. } => {
                let (regions, parameters) = (data.regions, 2 * links.arrows().count() + 2 * data.regions + 2);
                let searched = parameters + if self.scheme == Scheme::Spm12 { regions * data.confounds } else { 0 };
                let propagators = 100 * 320 * regions * regions;
                8 * (regions * data.volumes * (parameters + 30) + (regions + 8) * searched * searched) + propagators
            }
        };
        Needs::memory(bytes as u64)
    }

    fn run(&self, io: &Io) -> Result<Estimated> {
        let (data, model, te) = match &self.specification {
            Specification::Typed { data, links, te } => {
                let data: Arc<Data> = io.shared(&data.data, |bytes| encoding::decode(&bytes))?;
                let model = Model::of_links(&data.regions, &data.inputs, links)?;
                (data, model, *te)
            }
            Specification::File(file) => {
                let read = spm::read_dcm(&io.read(file)?).with_context(|| file.to_string())?;
                (Arc::new(read.data), read.model, read.te)
            }
        };
        let fit = fit(&model, &data, Settings { te, iterations: self.iterations, scheme: self.scheme })?;
        let excerpt = io.put_value(&Excerpt::new(&data, &fit))?;
        let Fit { posterior, evidence, predicted, residual } = fit;
        if !evidence.converged {
            io.warn(format!("the fit did not converge in {} iterations; raise `iterations`", self.iterations));
        }
        if evidence.explains_little() {
            io.warn("the model explains under 10% of the variance, so its parameters say little");
        }
        let columns = data.runs.iter().flat_map(|run| run.series.iter().chain(&run.confounds));
        Ok(Estimated {
            evidence,
            data: Digest::of_fields(&columns.map(|column| bytemuck::cast_slice(column)).collect::<Vec<_>>()),
            excerpt,
            posterior: io.put_value(&(evidence, &posterior))?,
            predicted: io.put(regional_tsv(&data.regions, &predicted))?,
            residual: io.put(regional_tsv(&data.regions, &residual))?,
            covariance: io.put(npy::encode(&[posterior.mean.len(); 2], &posterior.covariance))?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Summarise {
    pub fits: Vec<(String, Later<Estimated>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// The subject's rows of [`Summarise::TABLES`].
    pub tables: [Blob; 3],
    /// Each model's [`Evidence`] and [`Posterior`].
    pub fits: Blob,
}

impl Summarise {
    pub const TABLES: [&str; 3] = ["evidence.tsv", "parameters.tsv", "bma.tsv"];
}

impl Job for Summarise {
    const OP: &str = "network.dcm.subject";
    type Out = Summary;

    fn run(&self, io: &Io) -> Result<Summary> {
        let (first, reference) = &self.fits[0];
        if let Some((other, _)) = self.fits.iter().find(|(_, fit)| fit.data != reference.data) {
            io.warn(format!(
                "`{first}` and `{other}` have different data or confounds, so do not compare their evidence"
            ));
        }
        let (evidences, posteriors): (Vec<Evidence>, Vec<Posterior>) =
            self.fits.iter().map(|(_, fit)| io.get::<(Evidence, Posterior)>(&fit.posterior)).collect::<Result<_>>()?;

        let mut evidence =
            Table::new(["model", "log_evidence", "explained_variance", "scale", "iterations", "converged"]);
        let mut parameters = Table::new(["model", "parameter", "matrix", "mean", "sd", "probability"]);
        for ((name, fit), posterior) in self.fits.iter().zip(&posteriors) {
            let Evidence { free_energy, explained_variance, scale, iterations, converged } = fit.evidence;
            evidence.push(&[name, &free_energy, &explained_variance, &scale, &iterations, &converged]);
            for (index, &parameter) in posterior.model.parameters.iter().enumerate() {
                let (label, mean, sd) = (posterior.model.name(parameter), posterior.mean[index], posterior.sd(index));
                parameters.push(&[name, &label, &parameter.matrix(), &mean, &sd, &normal_cdf(mean.abs() / sd)]);
            }
        }
        let energies: Vec<_> = evidences.iter().map(|evidence| evidence.free_energy).collect();
        let mut averaged = Table::new(["parameter", "mean", "sd"]);
        over_models(&posteriors, &energies).iter().for_each(|(name, [mean, sd])| averaged.push(&[name, mean, sd]));

        let by_evidence = |a: &Estimated, b: &Estimated| a.evidence.free_energy.total_cmp(&b.evidence.free_energy);
        let (name, best) = self.fits.iter().max_by(|a, b| by_evidence(&a.1, &b.1)).expect("there is a model");
        io.show(&io.get::<Excerpt>(&best.excerpt)?.figure(name, best.evidence));
        Ok(Summary {
            tables: [io.put(evidence.to_tsv())?, io.put(parameters.to_tsv())?, io.put(averaged.to_tsv())?],
            fits: io.put_value(&evidences.iter().zip(&posteriors).collect::<Vec<_>>())?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub models: Vec<String>,
    pub subjects: Later<Vec<(Label, Blob)>>,
}

impl Job for Group {
    const OP: &str = "network.dcm.group";
    /// `bpa.tsv`.
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let (mut shared, mut evidences) = (Vec::new(), Vec::new());
        for (subject, blob) in self.subjects.iter() {
            let fits: Vec<(Evidence, Posterior)> = io.get(blob)?;
            if shared.is_empty() {
                shared.extend(fits.iter().map(|(_, first)| Some(SharedParameters::new(first.model.clone()))));
            }
            for ((name, shared), (_, posterior)) in self.models.iter().zip(&mut shared).zip(&fits) {
                if let Some(sum) = shared
                    && !sum.add(posterior)?
                {
                    io.warn(format!("`{name}` has other parameters in sub-{subject}, so bpa.tsv leaves the model out"));
                    *shared = None;
                }
            }
            evidences.push((subject.clone(), fits.iter().map(|(evidence, _)| *evidence).collect::<Vec<_>>()));
        }
        figures::doubtful_fits(&self.models, &evidences).inspect(|figure| io.show(figure));
        if self.models.len() > 1 {
            io.show(&figures::model_probabilities(&self.models, &evidences));
        }
        let mut table = Table::new(["model", "parameter", "mean", "sd"]);
        for (name, shared) in self.models.iter().zip(shared) {
            let Some(average) = shared.map(SharedParameters::finish).transpose()? else { continue };
            for (index, parameter) in average.model.names().iter().enumerate() {
                table.push(&[name, parameter, &average.mean[index], &average.sd(index)]);
            }
            io.show(&figures::model_graph(name, &average));
        }
        io.put(table.to_tsv())
    }
}
