//! The job that reads, numbers, filters and places the experiments.

use std::collections::{BTreeMap, HashMap, HashSet};

use cohortex_formats::expr::{Expr, rows_where};
use cohortex_formats::table::{Column, Table};
use cohortex_formats::text;
use cohortex_imaging::VolumeFile;
use cohortex_task::{Blob, Context, Cx, File, Input, Io, Job, Kind, Later, List, Needs, Result, bail, ensure, invalid};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use super::{Attribute, Experiment, OrNamed, Reported, Space, Transform, nimads, sleuth, table};
use crate::activation::{Kernel, fwhm_for};
use crate::mask::Mask;

/// Many times the largest database of coordinates.
const LARGEST_FILE: u64 = 1 << 30;
const MOST_FOCI: usize = 2_000_000;

#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub space: Space,
    pub transform: Transform,
    pub default_space: Option<Space>,
    pub default_subjects: Option<f64>,
    pub fwhm: Option<f64>,
    pub condition: Option<Expr>,
}

impl Reading {
    pub fn check(&self) -> Result<()> {
        let plausible = |value: Option<f64>, most: f64| value.is_none_or(|value| (1.0..=most).contains(&value));
        ensure!(plausible(self.fwhm, 100.0), invalid("fwhm", "`fwhm` must be from 1 to 100 millimetres"));
        ensure!(plausible(self.default_subjects, 1e9), invalid("default_subjects", "a sample size is at least 1"));
        Ok(())
    }

    /// The sentences that every step on foci starts its methods with.
    pub fn methods(&self, has_own_mask: bool) -> String {
        let width = match self.fwhm {
            Some(fwhm) => format!("of {fwhm} mm FWHM"),
            None => "whose width depends on the sample size (Eickhoff et al. 2009)".into(),
        };
        let mask = match has_own_mask {
            true => "the given mask",
            false => "a mask of over 10% grey matter in the ICBM 152 2009a template (Fonov et al. 2009)",
        };
        format!(
            "Foci were brought into {} space (icbm2tal, Lancaster et al. 2007) and modelled by Gaussian kernels \
             {width}. Each experiment's modelled activation was the maximum of its kernels (Turkeltaub et al. 2012), \
             within {mask}.",
            self.space.name()
        )
    }

    /// Orders the reading and publishes `experiments.tsv`.
    pub async fn plan(
        self,
        cx: &Cx,
        foci: &OrNamed<List<Input>, List<Input>>,
        mask: &Option<Input>,
    ) -> Result<Later<Foci>> {
        let lists = match foci {
            OrNamed::Plain(list) => vec![list],
            OrNamed::Named(lists) => lists.values().collect(),
        };
        let mut files = Vec::new();
        for (entry, list) in lists.into_iter().enumerate() {
            ensure!(!list.is_empty(), invalid("foci", "`foci` lists no file"));
            for input in list.iter() {
                files.push((cx.file(input, Kind::File).await?, entry));
            }
        }
        ensure!(!files.is_empty(), invalid("foci", "`foci` lists no file"));
        let mask = match mask {
            Some(mask) => Some(VolumeFile::find(cx, mask).await?),
            None => None,
        };
        let foci = cx.task(ReadFoci { files, mask, reading: self });
        cx.publish("experiments.tsv", &foci, |foci| &foci.table);
        Ok(foci)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadFoci {
    /// With the entry of `foci` that lists each.
    files: Vec<(Later<File>, usize)>,
    mask: Option<Later<VolumeFile>>,
    reading: Reading,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Foci {
    pub sample: Sample,
    /// A [`Description`].
    pub description: Blob,
    table: Blob,
}

/// Experiments within a mask.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub mask: Blob,
    pub grid_voxels: u64,
    experiments: Blob,
    pub count: usize,
    pub foci: usize,
}

impl Sample {
    /// Other experiments in the same mask.
    pub fn with(&self, io: &Io, experiments: &[Experiment]) -> Result<Self> {
        Self::new(io, self.mask.clone(), self.grid_voxels, experiments)
    }

    fn new(io: &Io, mask: Blob, grid_voxels: u64, experiments: &[Experiment]) -> Result<Self> {
        let foci = experiments.iter().map(|experiment| experiment.foci.len()).sum();
        Ok(Self { mask, grid_voxels, experiments: io.put_value(&experiments)?, count: experiments.len(), foci })
    }

    pub fn experiments(&self, io: &Io) -> Result<Vec<Experiment>> {
        io.get(&self.experiments)
    }

    /// Enough for the mask, the experiments and a few volumes.
    pub fn memory(&self) -> u64 {
        32 * self.grid_voxels + 256 * self.foci as u64
    }
}

/// What groups can be chosen by.
#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    /// Those of `experiments.tsv` and the tables' others, with a cell for each experiment of the sample.
    columns: Vec<(String, Vec<String>)>,
    /// Columns that differ within an experiment, in lower case, and where they first do.
    varying: BTreeMap<String, String>,
    /// For each experiment, the entry of `foci` that lists its file.
    pub entries: Vec<usize>,
    /// The names of experiments that `where` left out.
    pub left_out: Vec<String>,
}

impl Description {
    /// The rows that an expression holds for.
    pub fn rows_where(&self, condition: &Expr) -> Result<Vec<usize>> {
        for name in condition.names() {
            if let Some(place) = self.varying.get(&name.to_lowercase()) {
                bail!(
                    "{place}: `{name}` differs within one experiment, so `{condition}` cannot choose experiments by it"
                );
            }
        }
        let mut table = self.table();
        table.set_origin("experiments.tsv", &(2..table.len() as u32 + 2).collect::<Vec<_>>());
        rows_where(Some(condition), &table)
    }

    fn table(&self) -> Table {
        self.columns.iter().fold(Table::default(), |table, (name, cells)| table.with(name, cells))
    }

    fn add(&mut self, name: &str, column: Column) {
        self.columns.push((name.to_owned(), column.iter().map(str::to_owned).collect()));
    }

    fn add_attributes(&mut self, rows: &[Row]) {
        let own = self.columns.len();
        for (row, Row { reported, .. }) in rows.iter().enumerate() {
            for (name, attribute) in &reported.attributes {
                let known = self.columns.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
                let column = known.unwrap_or_else(|| {
                    self.columns.push((name.clone(), vec![String::new(); rows.len()]));
                    self.columns.len() - 1
                });
                match attribute {
                    _ if column < own => {}
                    Attribute::Value(value) => self.columns[column].1[row].clone_from(value),
                    Attribute::Varies(place) => drop(self.varying.entry(name.to_lowercase()).or_insert(place.clone())),
                }
            }
        }
    }
}

/// An experiment with foci, before `where`.
struct Row<'a> {
    reported: Reported,
    file: &'a File,
    entry: usize,
    subjects: Option<f64>,
    fwhm: Option<f64>,
    /// None if the space of a focus is unknown.
    voxels: Option<Vec<[i32; 3]>>,
}

impl Row<'_> {
    fn fwhm(&self) -> Result<f64> {
        let Reported { place, name, .. } = &self.reported;
        self.fwhm.with_context(|| match self.subjects {
            Some(subjects) => format!("{place}: `{name}` has a sample size of {subjects}; correct it, or set `fwhm`"),
            None => format!(
                "{place}: `{name}` states no sample size; add it, or set `default_subjects`, or set `fwhm` for one \
                 kernel width for all"
            ),
        })
    }

    fn voxels(&self) -> Result<&Vec<[i32; 3]>> {
        let Reported { place, name, .. } = &self.reported;
        self.voxels.as_ref().with_context(|| {
            format!(
                "{place}: `{name}` has foci that state neither MNI nor Talairach; add the space (`// Reference=MNI` in \
                 Sleuth text, else `space`), or set `default_space`"
            )
        })
    }
}

impl Job for ReadFoci {
    const OP: &str = "meta.foci";
    type Out = Foci;

    fn needs(&self) -> Needs {
        Needs::memory(
            (64 << 20) + self.files.iter().map(|(file, _)| 20 * file.blob.size.min(LARGEST_FILE)).sum::<u64>(),
        )
    }

    fn run(&self, io: &Io) -> Result<Foci> {
        let mask = match &self.mask {
            Some(file) => self.own_mask(io, file)?,
            None => Mask::built_in(self.reading.space, self.reading.transform),
        };
        let rows = self.rows(io, &mask)?;
        let mut description = describe(&rows, &mask);
        let table = description.table();
        description.add_attributes(&rows);
        let kept = self.kept(&rows, &description)?;

        let mut experiments = Vec::new();
        for &index in &kept {
            let (row, number) = (&rows[index], index as u32 + 1);
            let (fwhm, foci) = (row.fwhm()?, row.voxels()?.clone());
            experiments.push(Experiment { number, name: row.reported.name.clone(), fwhm, foci });
        }
        Kernel::check_size(experiments.iter().map(|experiment| experiment.fwhm).fold(0.0, f64::max), mask.grid())?;
        warn_of_repeats(io, &experiments);
        for (_, cells) in &mut description.columns {
            *cells = kept.iter().map(|&row| std::mem::take(&mut cells[row])).collect();
        }
        description.entries = kept.iter().map(|&row| rows[row].entry).collect();
        let left_out = (0..rows.len()).filter(|row| kept.binary_search(row).is_err());
        description.left_out = left_out.map(|row| rows[row].reported.name.clone()).collect();

        let sample = Sample::new(io, mask.put(io)?, mask.grid().voxels() as u64, &experiments)?;
        ensure!(
            sample.foci <= MOST_FOCI,
            "{} foci are past the limit of {MOST_FOCI}; choose fewer with `where`",
            sample.foci
        );
        Ok(Foci { sample, description: io.put_value(&description)?, table: io.put(table.take(&kept).to_tsv())? })
    }
}

impl ReadFoci {
    fn own_mask(&self, io: &Io, file: &VolumeFile) -> Result<Mask> {
        let mut image = file.read_single(io)?;
        // NIfTI's codes. Headers are often wrong, so `space` decides.
        let (own, other) = if self.reading.space == Space::Mni { (4, 3) } else { (3, 4) };
        if std::mem::replace(&mut image.header.space, own) == other {
            let space = self.reading.space.name();
            io.warn(format!("{file} is taken to be in {space} space, though its header says otherwise; check `space`"));
        }
        Mask::of_image(&image).with_context(|| format!("the mask {file}"))
    }

    fn rows(&self, io: &Io, mask: &Mask) -> Result<Vec<Row<'_>>> {
        let Reading { space, transform, default_space, default_subjects, fwhm, .. } = self.reading;
        let nearest = mask.grid().nearest();
        let [from_mni, from_talairach] = [Space::Mni, Space::Talairach].map(|from| transform.between(from, space));
        let place = |&(point, stated): &([f64; 3], Option<Space>)| {
            let convert = if stated.or(default_space)? == Space::Mni { from_mni } else { from_talairach };
            Some(nearest(convert.apply(point)).map(|index| index.clamp(-1 << 24, 1 << 24) as i32))
        };
        let mut rows = Vec::new();
        for (file, entry) in &self.files {
            let listed = read_file(io, file)?;
            ensure!(!listed.is_empty(), "{file} has no experiments");
            let (with_foci, empty): (Vec<_>, Vec<_>) = listed.into_iter().partition(|own| !own.foci.is_empty());
            for Reported { place, name, .. } in empty {
                io.warn(format!("{place}: `{name}` has no foci, so it is left out"));
            }
            for reported in with_foci {
                let subjects = reported.subjects.or(default_subjects);
                let fwhm = fwhm.or(subjects.filter(|size| (1.0..f64::INFINITY).contains(size)).map(fwhm_for));
                let voxels = reported.foci.iter().map(place).collect();
                rows.push(Row { reported, file, entry: *entry, subjects, fwhm, voxels });
            }
        }
        ensure!(!rows.is_empty(), "no experiment of {} has foci", self.files[0].0);
        make_distinct(&mut rows.iter_mut().map(|row| &mut row.reported.name).collect::<Vec<_>>());
        Ok(rows)
    }

    fn kept(&self, rows: &[Row], description: &Description) -> Result<Vec<usize>> {
        let Some(condition) = &self.reading.condition else { return Ok((0..rows.len()).collect()) };
        // A missing value would make the condition drop an experiment that should be refused.
        let uses = |column: &str| condition.names().any(|name| name.eq_ignore_ascii_case(column));
        if uses("subjects") || uses("fwhm") {
            rows.iter().try_for_each(|row| row.fwhm().map(drop))?;
        }
        if uses("foci_outside") {
            rows.iter().try_for_each(|row| row.voxels().map(drop))?;
        }
        let kept = description.rows_where(condition)?;
        ensure!(!kept.is_empty(), "none of the {} experiments passes `{condition}`", rows.len());
        Ok(kept)
    }
}

fn read_file(io: &Io, file: &File) -> Result<Vec<Reported>> {
    ensure!(file.blob.size <= LARGEST_FILE, "{file} is over 1 GiB, the limit for a file of foci");
    if [".tsv", ".csv", ".xlsx", ".xls"].iter().any(|ending| file.ends_with(ending)) {
        return table::parse(&read_table(io, file)?);
    }
    let bytes = io.read(file)?;
    match file.ends_with(".json") {
        true => nimads::parse(&text::decode(&bytes), &file.shown, &mut |warning| io.warn(warning)),
        false => sleuth::parse(&text::decode(&bytes), &file.shown, &mut |warning| io.warn(warning)),
    }
}

/// Empty names, and all that repeat, become `name#number`.
fn make_distinct(names: &mut [&mut String]) {
    // A name that a file already gave such a suffix can collide anew.
    loop {
        let mut seen = HashSet::new();
        let repeated: HashSet<String> = names
            .iter()
            .filter(|name| name.is_empty() || !seen.insert(name.as_str()))
            .map(|name| name.to_string())
            .collect();
        if repeated.is_empty() {
            return;
        }
        for (name, number) in names.iter_mut().zip(1..).filter(|(name, _)| repeated.contains(name.as_str())) {
            name.push_str(&format!("#{number}"));
        }
    }
}

/// The columns of `experiments.tsv`.
fn describe(rows: &[Row], mask: &Mask) -> Description {
    let outside = |voxels: &Vec<[i32; 3]>| voxels.iter().filter(|&&voxel| mask.index_at(voxel).is_none()).count();
    let mut description = Description::default();
    description.add("number", (1..=rows.len()).collect());
    description.add("experiment", rows.iter().map(|row| &row.reported.name).collect());
    description.add("file", rows.iter().map(|row| &row.file.name).collect());
    description.add("subjects", rows.iter().map(|row| row.subjects).collect());
    description.add("foci", rows.iter().map(|row| row.reported.foci.len()).collect());
    description.add("foci_outside", rows.iter().map(|row| row.voxels.as_ref().map(outside)).collect());
    description.add("fwhm", rows.iter().map(|row| row.fwhm).collect());
    description
}

/// An experiment that was entered twice converges with itself.
fn warn_of_repeats(io: &Io, experiments: &[Experiment]) {
    let mut first_with = HashMap::new();
    let mut repeats = experiments.iter().filter(|experiment| experiment.foci.len() > 2).filter_map(|experiment| {
        let first: &Experiment = first_with.entry(&experiment.foci).or_insert(experiment);
        (first.number != experiment.number).then_some((first, experiment))
    });
    if let Some((first, second)) = repeats.next() {
        let more = repeats.count();
        let more = if more == 0 { String::new() } else { format!(", as have {more} more pairs") };
        io.warn(format!(
            "`{}` and `{}` have the same foci{more}; each counts as an experiment",
            first.name, second.name
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_distinct() {
        let mut names = ["a", "", "b", "a", "a#1"].map(String::from);
        make_distinct(&mut names.each_mut());
        assert_eq!(names, ["a#1#1", "#2", "b", "a#4", "a#1#5"]);
    }
}
