//! The rows of one subject or of all, from however many files hold them.

use cohortex_formats::table::{Column, Table};
use cohortex_task::{Blob, Cx, File, Input, Io, Job, Kind, Label, Labels, Later, Matches, Membership};
use cohortex_task::{Needs, Result, Source, Unkeyed};
use serde::{Deserialize, Serialize};

use crate::participants::default_column;
use crate::{BATCH, TABLE_MEMORY, read_table, subject_ids};

/// Puts `subject`, `session` and `run` in front, in place of namesakes. Without a run's label a table keeps its
/// own `run`, or gets 1.
pub fn add_labels(table: &mut Table, labels: &Labels) {
    let run = labels.run_id().or_else(|| (!table.has("run")).then(|| "1".into()));
    for (name, label) in [("run", &run), ("session", &labels.session), ("subject", &labels.subject)] {
        if let Some(label) = label {
            table.insert(0, name, Column::repeat(label, table.len()));
        }
    }
}

/// One file and whose it is.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    pub labels: Labels,
    pub variant: Vec<(String, String)>,
    pub file: File,
    /// For rows cut from a larger file, their lines in it.
    pub lines: Unkeyed<Option<Blob>>,
}

impl Part {
    pub fn of(source: &Source) -> Later<Self> {
        let (labels, variant) = (source.labels.clone(), source.variant.to_vec());
        source.file().map(move |file| Self { labels, variant, file: file.clone(), lines: Unkeyed(None) })
    }

    pub fn all<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Later<Vec<Self>> {
        Later::all(sources.into_iter().map(Self::of))
    }

    fn read(&self, io: &Io) -> Result<Table> {
        let mut table = read_table(io, &self.file)?;
        if let Some(lines) = &*self.lines {
            table.set_origin(&self.file.shown, &io.get::<Vec<u32>>(lines)?);
        }
        for (name, value) in self.variant.iter().rev() {
            table.insert(0, name, Column::repeat(value, table.len()));
        }
        Ok(table)
    }
}

/// A job's field that reads as one table, with the columns `subject` and `run`, and `session` if there are any.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rows {
    pub(crate) parts: Vec<Part>,
    /// In place of many parts: each an encoded list of them, content included.
    bundles: Vec<Blob>,
    input: Unkeyed<String>,
    /// For files that name their subjects themselves: the column, and whose rows count.
    subject_column: Option<String>,
    membership: Option<Membership>,
    column_is_optional: bool,
}

impl Rows {
    /// This subject's files, runs in order.
    pub fn of_subject(cx: &Cx, matches: &Matches) -> Result<Later<Self>> {
        Ok(Part::all(&cx.sources(matches)?).map(|parts| Self::of_parts(parts.clone())))
    }

    pub(crate) fn of_parts(parts: Vec<Part>) -> Self {
        Self { parts, ..Self::default() }
    }

    /// The rows of all of the step's subjects: the group's table if it names subjects, else the subjects' tables.
    pub async fn find(cx: &Cx, input: &Input, subject_column: Option<&str>) -> Result<Later<Self>> {
        Self::of_cohort(cx, &cx.find(input, Kind::Table).await?, subject_column).await
    }

    /// As [`find`](Self::find), for an input that is already matched.
    pub async fn of_cohort(cx: &Cx, matches: &Matches, subject_column: Option<&str>) -> Result<Later<Self>> {
        let input = Unkeyed(matches.input.to_string());
        let template = Self { input, subject_column: subject_column.map(str::to_owned), ..Self::default() };
        let of_group = Self { membership: Some((*cx.membership()).clone()), ..template.clone() };
        let group = Part::all(&matches.shared).map(move |parts| Self { parts: parts.clone(), ..of_group });
        if matches.subjects.is_empty() {
            return Ok(group);
        }
        let cohort = cx.each_subject([matches], async |cx| Ok(Part::all(&cx.sources(matches)?))).await?;
        let (parts, bundler) = (cohort.gather(Later::clone), cx.clone());
        let stacked = move || {
            parts.then(move |subjects| {
                template.bundled(&bundler, subjects.iter().flat_map(|(_, parts)| parts).cloned().collect())
            })
        };
        let Some(table) = matches.shared.first() else { return Ok(stacked()) };
        let has_subjects = cx.task(HasSubjects { table: table.file() });
        Ok(has_subjects.then(move |&has_subjects| if has_subjects { group } else { stacked() }))
    }

    fn bundled(self, cx: &Cx, parts: Vec<Part>) -> Later<Self> {
        if parts.len() <= BATCH {
            return Later::ready(Self { parts, ..self });
        }
        let bundles = Later::all(parts.chunks(BATCH).map(|parts| cx.task(Bundle { parts: parts.to_vec() })));
        bundles.map(move |bundles| Self { bundles: bundles.clone(), ..self })
    }

    /// The same, but a file that lacks the subject column is read as if none had been named.
    pub fn with_optional_column(&self) -> Self {
        Self { column_is_optional: true, ..self.clone() }
    }

    /// The labels of the files, in order.
    pub fn labels(&self) -> impl Iterator<Item = &Labels> {
        self.parts.iter().map(|part| &part.labels)
    }

    /// The subjects that the study or a selection says must have rows, where no file's name has shown that they do.
    pub fn expected(&self) -> impl Iterator<Item = &Label> {
        self.membership.iter().flat_map(Membership::expected)
    }

    /// The input as written, or its first file.
    pub fn name(&self) -> &str {
        self.parts.first().filter(|_| self.input.is_empty()).map_or(&self.input, |part| &part.file.shown)
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| part.file.blob.size).chain(self.bundles.iter().map(|bundle| bundle.size))
    }

    /// The bytes that [`read`](Self::read) needs.
    pub fn memory(&self) -> u64 {
        TABLE_MEMORY * self.sizes().sum::<u64>()
    }

    /// The bytes that [`for_each`](Self::for_each) needs.
    pub fn streaming_memory(&self) -> u64 {
        TABLE_MEMORY * self.sizes().max().unwrap_or(0)
    }

    /// Visits the table file by file, in the order of subjects and runs.
    pub fn for_each(&self, io: &Io, mut visit: impl FnMut(&Labels, Table) -> Result<()>) -> Result<()> {
        for part in &self.parts {
            visit(&part.labels, self.labelled(io, part)?)?;
        }
        for bundle in &self.bundles {
            for mut part in io.get::<Vec<Part>>(bundle)? {
                part.file.shown = Unkeyed(format!("`{}` of {}", *self.input, part.labels));
                visit(&part.labels, self.labelled(io, &part)?)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, io: &Io) -> Result<Table> {
        let mut stacked: Option<Table> = None;
        self.for_each(io, |_, table| {
            match &mut stacked {
                Some(stacked) => stacked.append(&table),
                None => stacked = Some(table),
            }
            Ok(())
        })?;
        Ok(stacked.unwrap_or_default())
    }

    fn labelled(&self, io: &Io, part: &Part) -> Result<Table> {
        let mut table = part.read(io)?;
        if let Some(membership) = &self.membership {
            table = self.members_only(table, membership)?;
        }
        add_labels(&mut table, &part.labels);
        Ok(table)
    }

    fn members_only(&self, mut table: Table, membership: &Membership) -> Result<Table> {
        let column = self.subject_column.as_deref().filter(|name| table.has(name) || !self.column_is_optional);
        let ids = subject_ids(&table, column)?;
        let by_run = !membership.excluded_runs.is_empty();
        let [sessions, runs] = ["session", "run"].map(|name| table.column(name).ok().filter(|_| by_run));
        let included = |&row: &usize| {
            let label = |column: Option<&Column>| column.map(|column| Label::from(column.get(row)));
            let (session, mut run) = (label(sessions), label(runs));
            // A result's `run` is `<session>-<run>`.
            if let (Some(session), Some(id)) = (&session, &run) {
                run = id.strip_prefix(&format!("{session}-")).map(Label::from).or(run.clone());
            }
            membership.includes(&Labels { subject: Some(ids[row].clone()), session, run })
        };
        let rows: Vec<usize> = (0..table.len()).filter(included).collect();
        table.insert(0, "subject", ids.iter().map(|id| &**id).collect());
        Ok(if rows.len() == table.len() { table } else { table.take(&rows) })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HasSubjects {
    table: Later<File>,
}

impl Job for HasSubjects {
    const OP: &str = "table.has_subjects";
    type Out = bool;

    fn needs(&self) -> Needs {
        Needs::memory(TABLE_MEMORY * self.table.blob.size)
    }

    fn run(&self, io: &Io) -> Result<bool> {
        Ok(default_column(&read_table(io, &self.table)?).is_some())
    }
}

/// Packs files into one blob.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bundle {
    parts: Vec<Part>,
}

impl Job for Bundle {
    const OP: &str = "table.bundle";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(3 * self.parts.iter().map(|part| part.file.blob.size).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let pack = |part: &Part| {
            let content = io.read(&part.file)?;
            let file = File { blob: Blob::inline(content), shown: Unkeyed::default(), ..part.file.clone() };
            Ok(Part { file, ..part.clone() })
        };
        io.put_value(&self.parts.iter().map(pack).collect::<Result<Vec<_>>>()?)
    }
}
