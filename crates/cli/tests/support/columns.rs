//! Reading the tables that a run has written.

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;

use super::Lab;

#[track_caller]
pub fn table(lab: &Lab, path: &str) -> Table {
    Table::parse_verbatim(lab.read(path).as_bytes(), path).unwrap()
}

/// A column's values in the rows where a condition holds, of which there must be one.
#[track_caller]
pub fn values(lab: &Lab, path: &str, column: &str, condition: &str) -> Vec<f64> {
    let table = Table::parse(lab.read(path).as_bytes(), path).unwrap();
    let holds = Expr::parse(condition).unwrap().holds(&table).unwrap();
    let values: Vec<_> =
        table.numbers(column).unwrap().into_iter().zip(holds).filter(|row| row.1).map(|row| row.0).collect();
    assert!(!values.is_empty(), "{path} has no row with {condition}");
    values
}
