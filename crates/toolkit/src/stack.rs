//! Results of many tasks as one group table.

use cohortex_formats::table::{Column, Table};
use cohortex_task::{Blob, Cx, Io, Job, Label, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use crate::{BATCH, TABLE_MEMORY};

/// A table, and the columns to put in front of it, as name and value.
pub type Labelled = (Vec<(String, String)>, Blob);

/// One TSV of all the tables in order, columns matched by name and cells unchanged.
pub fn stack(cx: &Cx, tables: &Later<Vec<Labelled>>) -> Later<Blob> {
    let cx = cx.clone();
    tables.then(move |tables| {
        if tables.len() <= BATCH {
            return cx.task(Stack { tables: tables.clone() });
        }
        let batches = tables.chunks(BATCH).map(|tables| cx.task(Stack { tables: tables.to_vec() }));
        stack(&cx, &Later::all(batches.map(|batch| batch.map(|blob| (Vec::new(), blob.clone())))))
    })
}

/// The tables of [`Cohort::gather`](cohortex_task::Cohort::gather), with `subject` in front.
pub fn stack_subjects(cx: &Cx, tables: &Later<Vec<(Label, Blob)>>) -> Later<Blob> {
    let labelled = |(subject, table): &(Label, Blob)| {
        let label = (!subject.is_empty()).then(|| ("subject".to_owned(), subject.to_string()));
        (label.into_iter().collect(), table.clone())
    };
    stack(cx, &tables.map(move |tables| tables.iter().map(labelled).collect()))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stack {
    tables: Vec<Labelled>,
}

impl Job for Stack {
    const OP: &str = "table.stack";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(TABLE_MEMORY * self.tables.iter().map(|(_, table)| table.size).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let mut stacked = Table::default();
        for (labels, table) in &self.tables {
            let whose: String = labels.iter().map(|(name, value)| format!(" of {name} {value}")).collect();
            let mut table = Table::parse_verbatim(&io.read(table)?, &format!("the table{whose}"))?;
            for (name, value) in labels.iter().rev() {
                table.insert(0, name, Column::repeat(value, table.len()));
            }
            stacked.append(&table);
        }
        io.put(stacked.to_tsv())
    }
}
