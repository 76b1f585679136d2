//! Each subject's rows, whether a pattern gives them or one table with a subject column.

use std::collections::{BTreeMap, HashMap};

use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cohort, Context, Cx, File, Input, Io, Job, Kind, Label, Labels, Later, Needs, Result};
use cohortex_task::{Unkeyed, encoding, ensure};
use serde::{Deserialize, Serialize};

use crate::rows::Part;
use crate::{BATCH, Rows};

/// Plans each subject that `input` has rows for. `plan` also gets the runs that have files of their own, if any.
pub async fn each_subject_rows<T>(
    cx: &Cx,
    input: &Input,
    subject_column: Option<&str>,
    plan: impl AsyncFn(&Cx, Later<Rows>, Vec<Cx>) -> Result<T>,
) -> Result<Cohort<T>> {
    let matches = cx.find(input, Kind::Table).await?;
    if !matches.subjects.is_empty() {
        let of_files = async |cx: &Cx| {
            let mut runs = cx.runs([&matches])?;
            runs.retain(|run| run.labels().run_id().is_some());
            plan(cx, Rows::of_subject(cx, &matches)?, runs).await
        };
        return cx.each_subject([&matches], of_files).await;
    }
    let rows = Rows::of_cohort(cx, &matches, subject_column).await?;
    let listing = cx.task(ListSubjects { rows });
    let subjects = cx.peek(&format!("the subjects in `{input}`"), &listing.map(|list| list.subjects.clone())).await?;
    let shown = matches.shared.first().map_or_else(|| input.to_string(), |source| source.path.to_string());
    let mut pieces = HashMap::new();
    for (batch, members) in subjects.chunks(BATCH).enumerate() {
        let cut = cx.task(Cut { batch: listing.map(move |list| list.batches[batch].clone()) });
        pieces.extend(members.iter().enumerate().map(|(index, subject)| (subject, (cut.clone(), index))));
    }
    let of_piece = async |cx: &Cx| {
        let labels = cx.labels().clone();
        let (cut, index) = labels.subject.as_ref().and_then(|subject| pieces.get(subject)).with_context(|| {
            format!("{shown} has no rows for {labels}; add them, or list the subject under `exclude`")
        })?;
        let (index, shown) = (*index, shown.clone());
        plan(cx, cut.map(move |pieces| pieces[index].rows(labels, shown)), Vec::new()).await
    };
    Ok(cx.each_of(subjects.iter().chain(cx.membership().expected()).cloned(), of_piece).await)
}

/// One subject's rows as TSV, and their lines in the table. The lines stay out of the subject's keys, so that
/// rows added for one subject recompute no other.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Piece {
    rows: Blob,
    lines: Blob,
}

impl Piece {
    fn rows(&self, labels: Labels, shown: String) -> Rows {
        let file = File { blob: self.rows.clone(), name: "rows.tsv".into(), variable: None, shown: Unkeyed(shown) };
        Rows::of_parts(vec![Part { labels, variant: Vec::new(), file, lines: Unkeyed(Some(self.lines.clone())) }])
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListSubjects {
    rows: Later<Rows>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    subjects: Vec<Label>,
    /// Each an encoded `Vec<Piece>`, content included.
    batches: Vec<Blob>,
}

impl Job for ListSubjects {
    const OP: &str = "table.subjects";
    type Out = Listing;

    fn needs(&self) -> Needs {
        Needs::memory(self.rows.memory())
    }

    fn run(&self, io: &Io) -> Result<Listing> {
        let table: Table = self.rows.read(io)?;
        ensure!(!table.is_empty(), "{} has no rows of this step's subjects", table.file());
        let mut rows_of: HashMap<&str, Vec<usize>> = HashMap::new();
        for (row, id) in table.column("subject")?.iter().enumerate() {
            rows_of.entry(id).or_default().push(row);
        }
        let (subjects, rows): (Vec<Label>, Vec<Vec<usize>>) =
            rows_of.into_iter().map(|(id, rows)| (id.into(), rows)).collect::<BTreeMap<_, _>>().into_iter().unzip();
        let piece = |rows: &Vec<usize>| {
            let own = table.take(rows);
            Piece { rows: Blob::inline(own.to_tsv().into()), lines: Blob::inline(encoding::encode(&own.lines()).bytes) }
        };
        let batches = rows.chunks(BATCH).map(|batch| io.put_value(&batch.iter().map(piece).collect::<Vec<_>>()));
        Ok(Listing { subjects, batches: batches.collect::<Result<_>>()? })
    }
}

/// Gives each subject of a batch blobs of their own.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cut {
    batch: Later<Blob>,
}

impl Job for Cut {
    const OP: &str = "table.cut";
    type Out = Vec<Piece>;

    fn needs(&self) -> Needs {
        Needs::memory(3 * self.batch.size)
    }

    fn run(&self, io: &Io) -> Result<Vec<Piece>> {
        let store = |blob: &Blob| io.put(io.read(blob)?);
        let pieces = io.get::<Vec<Piece>>(&self.batch)?;
        pieces.iter().map(|piece| Ok(Piece { rows: store(&piece.rows)?, lines: store(&piece.lines)? })).collect()
    }
}
