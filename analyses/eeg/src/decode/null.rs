//! The AUC under shuffled labels.

use std::ops::Range;
use std::sync::Arc;

use cohortex_formats::npy;
use cohortex_task::{Blob, Context, File, Io, Job, Later, Needs, Random, Result, Series, encoding, ensure};
use serde::{Deserialize, Serialize};

use super::observed::Problem;
use super::window::{Labellings, Window};
use crate::sorting::{LANES, Network};

/// The labellings that are solved both ways, and the rms gap in AUC above which a window gets exact folds.
const AUDITED: u64 = 8;
const GAP_LIMIT: f64 = 0.001;

/// The multiplications of one task, which take about a tenth of a second.
const BLOCK_WORK: usize = 3_000_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub enum Shuffles {
    WithinRuns(Random),
    /// An array of permutations × trials.
    Given(Later<File>),
}

impl Shuffles {
    /// The labellings of those draws that exist, and for given ones how many there are in all.
    fn labellings(&self, io: &Io, problem: &Problem, draws: Range<u64>) -> Result<(Vec<Vec<bool>>, Option<u64>)> {
        let (labels, trials) = (&problem.labels, problem.labels.len());
        let file = match self {
            Self::WithinRuns(random) => return Ok((draws.map(|draw| shuffled(problem, random, draw)).collect(), None)),
            Self::Given(file) => file,
        };
        let orders = io.shared(file, |bytes| npy::decode::<f64>(&bytes)).with_context(|| file.to_string())?;
        ensure!(
            matches!(orders.shape[..], [count, length] if count > 0 && length == trials),
            "{file} has the shape {:?}, but `orders` must be permutations × the {trials} trials used",
            orders.shape
        );
        let labelling = |(draw, order): (usize, &[f64])| {
            let mut sorted = order.to_vec();
            sorted.sort_unstable_by(f64::total_cmp);
            let is_permutation = sorted.iter().enumerate().all(|(place, &trial)| trial == place as f64);
            ensure!(is_permutation, "{file}: row {} does not hold each of 0 to {} once", draw + 1, trials - 1);
            Ok(order.iter().map(|&trial| labels[trial as usize]).collect())
        };
        let wanted = orders.values.chunks(trials).enumerate().take(draws.end as usize).skip(draws.start as usize);
        Ok((wanted.map(labelling).collect::<Result<_>>()?, Some(orders.shape[0] as u64)))
    }
}

fn shuffled(problem: &Problem, random: &Random, draw: u64) -> Vec<bool> {
    let mut places: Vec<_> = (0..problem.labels.len()).collect();
    places.sort_by_key(|&trial| problem.runs[trial]);
    let (mut stream, mut labels) = (random.stream(draw), problem.labels.clone());
    for run in places.chunk_by(|&a, &b| problem.runs[a] == problem.runs[b]) {
        let mut own: Vec<_> = run.iter().map(|&trial| labels[trial]).collect();
        stream.shuffle(&mut own);
        run.iter().zip(own).for_each(|(&trial, label)| labels[trial] = label);
    }
    labels
}

fn load(io: &Io, problem: &Blob) -> Result<Arc<Problem>> {
    io.shared(problem, |bytes| encoding::decode(&bytes))
}

/// Decides for each window whether one Newton step stands in well enough for exact folds.
#[derive(Serialize, Deserialize)]
pub struct Audit {
    pub problem: Later<Blob>,
    pub shuffles: Shuffles,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Audited {
    pub needs_exact: Vec<bool>,
    /// The rows of `orders`.
    pub given: Option<u64>,
}

impl Job for Audit {
    const OP: &str = "eeg.decode.audit";
    type Out = Audited;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.problem.size)
    }

    fn run(&self, io: &Io) -> Result<Audited> {
        let problem = load(io, &self.problem)?;
        let (labels, given) = self.shuffles.labellings(io, &problem, 0..AUDITED)?;
        if given.is_none() && labels.iter().all(|labels| *labels == problem.labels) {
            io.warn("labels are shuffled within runs, and that hardly changes them: do runs hold one class each?");
        }
        Ok(Audited { needs_exact: audit(&problem, &labels)?, given })
    }
}

pub fn audit(problem: &Problem, labels: &[Vec<bool>]) -> Result<Vec<bool>> {
    let (network, labellings) = (Network::new(problem.labels.len()), Labellings::in_sixteens(labels));
    let needs_exact = |design| {
        let mut window = Window::new(design, &network, problem.remove_prior);
        let (rough, exact) = (window.one_step(&labellings[0])?, window.exact(&labellings[0])?);
        let squares: f64 = rough.iter().zip(&exact).map(|(rough, exact)| (rough - exact).powi(2)).sum();
        Ok((squares / exact.len() as f64).sqrt() > GAP_LIMIT)
    };
    problem.windows.iter().map(needs_exact).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Permute {
    pub problem: Later<Blob>,
    pub shuffles: Shuffles,
    pub needs_exact: Later<Vec<bool>>,
    pub shape: Later<[usize; 3]>,
}

impl Series for Permute {
    const OP: &str = "eeg.decode.null";
    /// Draws × windows.
    type Out = Vec<f64>;

    fn block(&self) -> u64 {
        let [trials, windows, terms] = *self.shape;
        let exact = self.needs_exact.iter().filter(|&&is_exact| is_exact).count();
        let work = windows * trials * (terms + 16).pow(2) * 3 / 4 + exact * trials * trials * 8 * (terms + 16);
        // A power of two, so that the usual counts of permutations end in a nearly full block.
        1 << (BLOCK_WORK / work).clamp(LANES, 1024).ilog2()
    }

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.problem.size)
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Vec<f64>> {
        let problem = load(io, &self.problem)?;
        null_auc(&problem, &self.needs_exact, &self.shuffles.labellings(io, &problem, draws)?.0)
    }
}

/// Labellings × windows.
pub fn null_auc(problem: &Problem, needs_exact: &[bool], labels: &[Vec<bool>]) -> Result<Vec<f64>> {
    let (network, labellings) = (Network::new(problem.labels.len()), Labellings::in_sixteens(labels));
    let mut null = vec![0.0; labels.len() * problem.windows.len()];
    for (index, (design, &is_exact)) in problem.windows.iter().zip(needs_exact).enumerate() {
        let mut window = Window::new(design, &network, problem.remove_prior);
        let mut cells = null[index..].iter_mut().step_by(problem.windows.len());
        for sixteen in &labellings {
            let areas = if is_exact { window.exact(sixteen) } else { window.one_step(sixteen) }?;
            areas.into_iter().zip(&mut cells).for_each(|(area, cell)| *cell = area);
        }
    }
    Ok(null)
}
