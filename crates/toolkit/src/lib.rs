//! What the steps of every area do with tables.

mod letter_case;
mod nuisance;
mod participants;
mod rows;
mod run_table;
mod select;
mod sidecar;
mod split;
mod stack;
mod trials;

use cohortex_formats::table::Table;
use cohortex_task::{Area, File, Io, Result};

pub use nuisance::{MOTION_COLUMNS, confounds, cosines, motion_columns};
pub use participants::{participants, subject_ids};
pub use rows::{Rows, add_labels};
pub use run_table::RunTable;
pub use sidecar::{Metadata, Sidecar, Timing};
pub use split::each_subject_rows;
pub use stack::{Labelled, stack, stack_subjects};
pub use trials::{TrialInputs, TrialMatches, Trials};

/// The most files that one job names, so that no message grows with the cohort.
const BATCH: usize = 256;

/// A table takes about this many times its file's size in memory, with the file and its text.
pub const TABLE_MEMORY: u64 = 6;

/// Reads an input as a table. For a workbook, `file#sheet` picks the sheet.
pub fn read_table(io: &Io, file: &File) -> Result<Table> {
    Table::check_size(file.blob.size, &file.shown)?;
    let table = Table::parse_sheet(&io.read(file)?, &file.shown, file.variable.as_deref())?;
    letter_case::warnings(&table).for_each(|warning| io.warn(warning));
    Ok(table)
}

pub fn area() -> Area {
    let mut area = Area::default();
    area.jobs.job::<rows::HasSubjects>().job::<rows::Bundle>().job::<stack::Stack>().job::<select::Select>();
    area.jobs.job::<split::ListSubjects>().job::<split::Cut>();
    area.select = Some(|cx, table, condition| Box::pin(select::plan(cx, table, condition)));
    area
}
