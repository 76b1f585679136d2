//! `subjects = { table, where }`.

use std::collections::BTreeMap;

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, Input, Io, Job, Label, Later, Needs, Result, ensure, invalid};
use serde::{Deserialize, Serialize};

use crate::Rows;

pub(crate) async fn plan(cx: &Cx, table: &Input, condition: &str) -> Result<Later<Vec<(Label, bool)>>> {
    let condition = Expr::parse(condition).map_err(|error| invalid("subjects.where", error.to_string()))?;
    let selection = cx.task(Select { rows: Rows::find(cx, table, None).await?, condition });
    cx.publish("selection.tsv", &selection, |selection| &selection.table);
    Ok(selection.map(|selection| selection.subjects.clone()))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Select {
    rows: Later<Rows>,
    condition: Expr,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Selection {
    subjects: Vec<(Label, bool)>,
    table: Blob,
}

impl Job for Select {
    const OP: &str = "table.select";
    type Out = Selection;

    fn needs(&self) -> Needs {
        Needs::memory(self.rows.streaming_memory())
    }

    fn run(&self, io: &Io) -> Result<Selection> {
        let mut selected: BTreeMap<Label, bool> = self.rows.expected().map(|id| (id.clone(), false)).collect();
        self.rows.for_each(io, |_, table| {
            for (id, holds) in table.column("subject")?.iter().zip(self.condition.holds(&table)?) {
                *selected.entry(id.into()).or_default() |= holds;
            }
            Ok(())
        })?;
        ensure!(
            selected.values().any(|&selected| selected),
            "`{}` selects nobody: it holds in no row of `{}`",
            self.condition,
            self.rows.name()
        );
        let table = Table::default().with("subject", selected.keys()).with("selected", selected.values());
        Ok(Selection { table: io.put(table.to_tsv())?, subjects: selected.into_iter().collect() })
    }
}
