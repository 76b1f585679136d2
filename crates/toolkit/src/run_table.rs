//! One run's table, such as its events, from a file that may serve others too.

use cohortex_formats::table::Table;
use cohortex_task::{Cx, File, Io, Label, Labels, Later, Matches, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::read_table;

/// A job's field. Where the file serves several subjects, sessions or runs, and a column tells them apart, it reads
/// as this run's rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunTable {
    pub file: Later<File>,
    /// The run's labels that the file is not named by.
    unnamed: Labels,
    /// A result's `run` holds this.
    run_id: Option<Label>,
}

impl RunTable {
    pub fn of(run: &Cx, matches: &Matches) -> Result<Self> {
        let (own, source) = (run.labels(), run.source(matches)?);
        let unless = |named: &Option<Label>, own: &Option<Label>| own.clone().filter(|_| named.is_none());
        let unnamed = Labels {
            subject: unless(&source.labels.subject, &own.subject),
            session: unless(&source.labels.session, &own.session),
            run: unless(&source.labels.run, &own.run),
        };
        Ok(Self { file: source.file(), unnamed, run_id: own.run_id() })
    }

    pub fn read(&self, io: &Io) -> Result<Table> {
        let (mut table, Labels { subject, session, run }) = (read_table(io, &self.file)?, &self.unnamed);
        for (column, own) in [("subject", subject), ("participant_id", subject), ("session", session), ("run", run)] {
            let (Some(own), Ok(cells)) = (own, table.column(column)) else { continue };
            if cells.levels().names.len() > 1 {
                let is_own = |cell: Label| cell.same_number(own) || (column == "run" && Some(cell) == self.run_id);
                let rows: Vec<_> = (0..cells.len()).filter(|&row| is_own(Label::subject(cells.get(row)))).collect();
                ensure!(!rows.is_empty(), "{} has no row whose `{column}` is {own}", self.file);
                table = table.take(&rows);
            }
        }
        Ok(table)
    }
}
