//! The spatial stages, which together are one matrix.

use cohortex_formats::eeg::find_channel;
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::{Eigen, Matrix, Svd, View, gram, product};
use cohortex_task::{Context, Result, bail, ensure};

use crate::scalp::{self, Electrodes, Site};

/// How the channels of the result are made from those that were read.
pub struct Mixing {
    pub sites: Vec<Site>,
    /// Which of them are EEG; the others are `aux`.
    pub eeg: Vec<usize>,
    /// Sites × channels read.
    pub matrix: Matrix,
}

impl Mixing {
    pub fn unchanged(sites: Vec<Site>, eeg: Vec<usize>) -> Self {
        Self { matrix: Matrix::identity(sites.len()), sites, eeg }
    }

    /// The rows of the EEG channels.
    pub fn eeg_rows(&self) -> Matrix {
        Matrix::from_fn(self.eeg.len(), self.matrix.columns(), |row, column| self.matrix[(self.eeg[row], column)])
    }

    pub fn eeg_sites(&self) -> Vec<Site> {
        self.eeg.iter().map(|&row| self.sites[row].clone()).collect()
    }

    /// Takes a matrix of EEG channels × channels read off them.
    pub fn subtract(&mut self, part: &Matrix) {
        for (index, &row) in self.eeg.iter().enumerate() {
            self.matrix.row_mut(row).iter_mut().zip(part.row(index)).for_each(|(value, part)| *value -= part);
        }
    }

    /// Turns the bipolar channels read into their electrodes' potentials against the average, by least squares.
    /// `is_dropped` tells a channel that the user left out from a misspelt one.
    pub fn unpair(&mut self, pairs: &Table, electrodes: &Electrodes, is_dropped: impl Fn(&str) -> bool) -> Result<()> {
        let (channels, plus, minus) = (pairs.column("channel")?, pairs.column("plus")?, pairs.column("minus")?);
        let (mut names, mut ends): (Vec<&str>, _) = (Vec::new(), vec![None; self.sites.len()]);
        for row in (0..pairs.len()).filter(|&row| !is_dropped(channels.get(row))) {
            let (place, pair) = (pairs.place(row), [plus.get(row), minus.get(row)]);
            let channel = find_channel(channels.get(row), &self.sites, "bipolar").context(place.clone())?;
            ensure!(pair[0] != pair[1] && !pair.contains(&""), "{place}: `plus` and `minus` must name two electrodes");
            ensure!(ends[channel].is_none(), "{place}: `{}` is listed twice", channels.get(row));
            if self.eeg.contains(&channel) {
                ends[channel] = Some(pair.map(|name| {
                    names.iter().position(|known| *known == name).unwrap_or_else(|| {
                        names.push(name);
                        names.len() - 1
                    })
                }));
            }
        }
        if let Some(&channel) = self.eeg.iter().find(|&&channel| ends[channel].is_none()) {
            bail!(
                "{} has no row for `{}`; add one, or list the channel under `aux` or `drop`",
                pairs.file(),
                self.sites[channel].name
            );
        }
        if let Some(apart) = first_unconnected(names.len(), ends.iter().flatten()) {
            bail!(
                "the montage of {} is not connected: no chain of pairs leads from `{}` to `{}`",
                pairs.file(),
                names[0],
                names[apart]
            );
        }

        let montage = Matrix::from_fn(ends.len(), names.len(), |channel, electrode| {
            ends[channel]
                .map_or(0.0, |[plus, minus]| f64::from(i8::from(electrode == plus) - i8::from(electrode == minus)))
        });
        let inverse = Svd::new(montage.view())?.pseudo_inverse(1e-10);
        let aux: Vec<_> = (0..ends.len()).filter(|&channel| ends[channel].is_none()).collect();
        self.matrix =
            Matrix::from_fn(names.len() + aux.len(), ends.len(), |row, channel| match row.checked_sub(names.len()) {
                None if ends[channel].is_some() => inverse[(row, channel)],
                other => f64::from(u8::from(other.is_some_and(|index| aux[index] == channel))),
            });
        self.eeg = (0..names.len()).collect();
        self.sites = electrodes
            .place(&names)
            .into_iter()
            .chain(aux.iter().map(|&channel| self.sites[channel].clone()))
            .collect();
        Ok(())
    }

    /// The EEG channels of these names.
    pub fn find_bad(&self, names: &[String]) -> Result<Vec<usize>> {
        let sites = self.eeg_sites();
        names.iter().map(|name| Ok(self.eeg[find_channel(name, &sites, "bad_channels")?])).collect()
    }

    /// Replaces the bad channels with spherical splines through the others.
    pub fn interpolate(&mut self, bad: &[usize]) -> Result<()> {
        let good = self.eeg.iter().filter(|row| !bad.contains(row));
        let (good, known): (Vec<usize>, Vec<_>) =
            good.filter_map(|&row| Some((row, self.sites[row].position?))).unzip();
        let lacks = |name| {
            format!("the bad channel `{name}` has no position to interpolate it at; give `electrodes`, or `drop` it")
        };
        let wanted = bad.iter().map(|&row| self.sites[row].position.with_context(|| lacks(&self.sites[row].name)));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        ensure!(
            good.len() >= 3,
            "`bad_channels` leaves {} channels with a position; interpolation needs 3 or more",
            good.len()
        );
        let sources =
            Matrix::from_fn(good.len(), self.matrix.columns(), |row, column| self.matrix[(good[row], column)]);
        let estimates = product(&scalp::interpolation(&known, &wanted)?, &sources);
        bad.iter().enumerate().for_each(|(index, &row)| self.matrix.row_mut(row).copy_from_slice(estimates.row(index)));
        Ok(())
    }

    /// Takes the mean of these channels, or for `average` of all, off the EEG.
    pub fn refer(&mut self, names: &[String]) -> Result<()> {
        let rows = match names {
            [name] if name.eq_ignore_ascii_case("average") => self.eeg.clone(),
            _ => names.iter().map(|name| find_channel(name, &self.sites, "reference")).collect::<Result<_>>()?,
        };
        let mean = |column| rows.iter().map(|&row| self.matrix[(row, column)]).sum::<f64>() / rows.len() as f64;
        let means: Vec<_> = (0..self.matrix.columns()).map(mean).collect();
        self.subtract(&Matrix::from_fn(self.eeg.len(), means.len(), |_, column| means[column]));
        Ok(())
    }

    /// Before all else, projects the leading principal components of the channels `among` out of them. `scatter` is
    /// that of all channels read. Gives each component's share of the variance.
    pub fn project_out(&mut self, scatter: &Matrix, among: &[usize], count: usize) -> Result<Vec<f64>> {
        ensure!(count < among.len(), "`bcg_components` is {count}, which leaves nothing of {} channels", among.len());
        let eigen = Eigen::new(&Matrix::from_fn(among.len(), among.len(), |a, b| scatter[(among[a], among[b])]))?;
        let removed = gram(View::new(eigen.vectors.values(), count, among.len()));
        let mut projection = Matrix::identity(scatter.rows());
        for (a, b) in (0..among.len()).flat_map(|a| (0..among.len()).map(move |b| (a, b))) {
            projection[(among[a], among[b])] -= removed[(a, b)];
        }
        self.matrix = product(&self.matrix, &projection);
        let total: f64 = eigen.values.iter().sum();
        Ok(eigen.values[..count].iter().map(|value| value / total).collect())
    }
}

fn first_unconnected<'a>(electrodes: usize, pairs: impl Iterator<Item = &'a [usize; 2]>) -> Option<usize> {
    let mut groups: Vec<_> = (0..electrodes).collect();
    for &[a, b] in pairs {
        let (kept, merged) = (groups[a], groups[b]);
        groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
    }
    groups.iter().position(|&group| group != groups[0])
}
