//! The tables of a subject and of the group.

use cohortex_formats::npy;
use cohortex_formats::table::{Column, Table};
use cohortex_numerics::permutation::{Null, benjamini_hochberg};
use cohortex_task::{Blob, Blocks, File, Io, Job, Label, Later, Needs, Result, ensure};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use super::figures;
use super::observed::{Observed, TrialScores};
use crate::average::Average;
use crate::axes::Axes;

/// AUCs that differ by less are ties.
const TIE: f64 = 1e-7;

/// Adds the permutation test's columns. `null` is draws × windows.
pub fn with_test(table: Table, auc: &[f64], null: &[f64]) -> Table {
    if null.is_empty() {
        return table;
    }
    let nulls: Vec<_> =
        (0..auc.len()).map(|window| Null::new(null[window..].iter().step_by(auc.len()).copied())).collect();
    let largest = Null::new(null.chunks(auc.len()).map(|draw| draw.iter().copied().fold(0.0, f64::max)));
    let p: Vec<_> = nulls.iter().zip(auc).map(|(null, auc)| null.p_at_least(auc - TIE)).collect();
    table
        .with("null_mean", nulls.iter().map(Null::mean))
        .with("null_q95", nulls.iter().map(|null| null.quantile(0.95)))
        .with("p", &p)
        .with("p_fdr", benjamini_hochberg(&p))
        .with("p_fwe", auc.iter().map(|auc| largest.p_at_least(auc - TIE)))
}

fn warn_if_too_few(io: &Io, windows: usize, permutations: usize, alpha: f64) {
    if permutations > 0 && windows as f64 / (permutations + 1) as f64 > alpha {
        io.warn(format!(
            "with {permutations} permutations, one of {windows} windows alone can never pass the FDR at {alpha}; that \
             takes {} permutations",
            (windows as f64 / alpha - 1.0 - 1e-9).ceil()
        ));
    }
}

#[derive(Serialize, Deserialize)]
pub struct Test {
    pub observed: Later<Observed>,
    pub null: Option<Later<Blocks<Vec<f64>>>>,
    pub level: String,
    pub alpha: f64,
    /// Whether no group result follows, which would carry the warnings that hold for all.
    pub is_alone: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tested {
    pub table: Blob,
    pub null: Blob,
}

impl Job for Test {
    const OP: &str = "eeg.decode.test";
    type Out = Tested;

    fn run(&self, io: &Io) -> Result<Tested> {
        let (axes, auc): (Axes, _) = (io.get(&self.observed.axes)?, &self.observed.auc);
        let null = self.null.as_ref().map(|blocks| blocks.read(io)).transpose()?.unwrap_or_default().concat();
        let table = with_test(Table::default().with("time", &axes.times).with("auc", auc), auc, &null);
        if self.is_alone {
            warn_if_too_few(io, auc.len(), null.len() / auc.len(), self.alpha);
        }
        io.show(&figures::auc(&self.level, &table, &null, &[], self.alpha)?);
        let null: Vec<_> = null.iter().map(|&area| area as f32).collect();
        Ok(Tested {
            table: io.put(table.to_tsv())?,
            null: io.put(npy::encode(&[null.len() / auc.len(), auc.len()], &null))?,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub axes: Blob,
    pub auc: Vec<f64>,
    pub forward: Blob,
    pub hdca_auc: Vec<f64>,
    pub null: Blob,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub members: Later<Vec<(Label, Member)>>,
    pub level: String,
    pub hdca: Vec<String>,
    pub leaks: bool,
    pub alpha: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Grouped {
    pub auc: Blob,
    pub forward: Blob,
    pub hdca: Blob,
}

impl Job for Group {
    const OP: &str = "eeg.decode.group";
    type Out = Grouped;

    fn needs(&self) -> Needs {
        Needs::memory(16 * self.members[0].1.null.size)
    }

    fn run(&self, io: &Io) -> Result<Grouped> {
        let axes = Axes::shared(io, self.members.iter().map(|(subject, member)| (subject, &member.axes)))?;
        let [mut auc, mut forward, mut hdca, mut null] = std::array::from_fn(|_| Average::default());
        let (first, first_size) = (&self.members[0].0, self.members[0].1.null.size);
        for (subject, member) in self.members.iter() {
            ensure!(member.null.size == first_size, "`orders` has more rows for one of sub-{first} and sub-{subject}");
            auc.add(&member.auc);
            hdca.add(&member.hdca_auc);
            forward.add(&npy::decode::<f32>(&io.read(&member.forward)?)?.values);
            null.add(&npy::decode::<f32>(&io.read(&member.null)?)?.values);
        }
        let windows = axes.times.len();
        let table = Table::default()
            .with("time", &axes.times)
            .with("subjects", vec![self.members.len(); windows])
            .with("auc", &auc.mean)
            .with("sem", auc.standard_error());
        let table = with_test(table, &auc.mean, &null.mean);
        let hdca =
            Table::default().with("component", &self.hdca).with("auc", &hdca.mean).with("sem", hdca.standard_error());
        let forward: Vec<_> = forward.mean.iter().map(|&value| value as f32).collect();

        warn_if_too_few(io, windows, null.mean.len() / windows, self.alpha);
        let subjects: Vec<_> = self.members.iter().map(|(_, member)| &member.auc[..]).collect();
        io.show(&figures::auc(&self.level, &table, &null.mean, &subjects, self.alpha)?);
        io.show(&figures::forward(&self.level, &axes, &auc.mean, &forward));
        figures::hdca(io, &self.level, &hdca, self.leaks);
        Ok(Grouped {
            auc: io.put(table.to_tsv())?,
            forward: io.put(npy::encode(&[windows, axes.channels.len()], &forward))?,
            hdca: io.put(hdca.to_tsv())?,
        })
    }
}

/// Each run's events with the components' scores, as modulators for fMRI.
#[derive(Serialize, Deserialize)]
pub struct Annotate {
    pub events: Vec<Later<File>>,
    pub kept: Later<Blob>,
    /// Each level's [`TrialScores`].
    pub scores: Vec<Later<Blob>>,
    pub names: Vec<String>,
    pub flip: bool,
}

impl Job for Annotate {
    const OP: &str = "eeg.decode.events";
    type Out = Vec<Blob>;

    fn run(&self, io: &Io) -> Result<Vec<Blob>> {
        let kept: Vec<bool> = io.get(&self.kept)?;
        let mut columns = vec![vec![f64::NAN; kept.len()]; self.names.len()];
        for level in &self.scores {
            let TrialScores { rows, labels, components } = io.get(level)?;
            for (column, scores) in columns.iter_mut().zip(components) {
                for ((&row, &class), score) in rows.iter().zip(&labels).zip(scores) {
                    column[row] = if self.flip && !class { -score } else { score };
                }
            }
        }
        let mut first = 0;
        let annotated = |file: &Later<File>| {
            let mut events = read_table(io, file)?;
            let rows = first..first + events.len();
            first = rows.end;
            ensure!(rows.end <= kept.len(), "{file} has more rows than the epochs' trials");
            events.set("kept", kept[rows.clone()].iter().collect());
            for (name, column) in self.names.iter().zip(&columns) {
                ensure!(!events.has(name), "`hdca.{name}` would replace the events' column of that name; rename it");
                events.set(name, column[rows.clone()].iter().collect::<Column>());
            }
            io.put(events.to_tsv())
        };
        self.events.iter().map(annotated).collect()
    }
}
