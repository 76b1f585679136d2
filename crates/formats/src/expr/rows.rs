//! An expression's value in each row of a table.

use anyhow::{Context, Result, bail};

use super::{Binary, Expr, Operation, Unary};
use crate::table::{Column, Table, number, same_value, truth};

enum Operand<'a> {
    Numbers(Vec<f64>),
    Text(&'a str),
    Column(&'a str, &'a Column),
}

struct Rows<'a> {
    table: &'a Table,
    rows: &'a [usize],
}

impl<'a> Rows<'a> {
    fn evaluate(&self, program: &'a [Operation]) -> Result<Operand<'a>> {
        let mut stack = Vec::new();
        for operation in program {
            let mut pop = || stack.pop().expect("the parser balances the program");
            let result = match operation {
                Operation::Number(value) => Operand::Numbers(vec![*value; self.rows.len()]),
                Operation::Text(text) => Operand::Text(text),
                Operation::Name(name) => Operand::Column(name, self.table.column(name)?),
                Operation::Unary(operator) => Operand::Numbers(self.unary(*operator, pop())?),
                Operation::Binary(operator) => {
                    let (right, left) = (pop(), pop());
                    Operand::Numbers(self.binary(*operator, left, right)?)
                }
            };
            stack.push(result);
        }
        Ok(stack.pop().expect("the parser balances the program"))
    }

    fn numbers(&self, operand: Operand) -> Result<Vec<f64>> {
        match operand {
            Operand::Numbers(values) => Ok(values),
            Operand::Text(text) => bail!("'{text}' is text, but a number is needed; a column's name takes no quotes"),
            Operand::Column(name, column) => {
                let read =
                    |&row| number(column.get(row)).ok_or_else(|| self.table.not_a_number(name, row, column.get(row)));
                self.rows.iter().map(read).collect()
            }
        }
    }

    fn cells(&self, operand: Operand) -> Column {
        match operand {
            Operand::Numbers(values) => values.into_iter().collect(),
            Operand::Text(text) => Column::repeat(text, self.rows.len()),
            Operand::Column(_, column) => column.take(self.rows),
        }
    }

    fn unary(&self, operator: Unary, operand: Operand) -> Result<Vec<f64>> {
        if operator == Unary::Missing {
            return Ok(self.cells(operand).iter().map(|cell| cell.is_empty().into()).collect());
        }
        Ok(self.numbers(operand)?.into_iter().map(|value| operator.apply(value)).collect())
    }

    fn binary(&self, operator: Binary, left: Operand, right: Operand) -> Result<Vec<f64>> {
        let both_numbers = matches!((&left, &right), (Operand::Numbers(_), Operand::Numbers(_)));
        let has_text = [&left, &right].iter().any(|side| matches!(side, Operand::Text(_)));
        if matches!(operator, Binary::Equal | Binary::Unequal) && !both_numbers {
            // The reader has made 1 and 0 of a column's TRUE and FALSE.
            let means =
                |word: &str, cell: &str| has_text && truth(word).is_some_and(|t| cell == if t { "1" } else { "0" });
            let same = |a: &str, b: &str| same_value(a, b) || means(a, b) || means(b, a);
            return Ok(self.compare(left, right, |a, b| same(a, b) == (operator == Binary::Equal)));
        }
        if has_text && matches!(operator, Binary::Less | Binary::AtMost | Binary::Greater | Binary::AtLeast) {
            let holds = |a: &str, b: &str| {
                let (a, b) = number(a).zip(number(b)).unwrap_or((f64::from(a.cmp(b) as i8), 0.0));
                operator.apply(a, b) == 1.0
            };
            return Ok(self.compare(left, right, holds));
        }
        let (left, right) = (self.numbers(left)?, self.numbers(right)?);
        Ok(left.into_iter().zip(right).map(|(a, b)| operator.apply(a, b)).collect())
    }

    fn compare(&self, left: Operand, right: Operand, holds: impl Fn(&str, &str) -> bool) -> Vec<f64> {
        let (left, right) = (self.cells(left), self.cells(right));
        let compare = |(a, b): (&str, &str)| if a.is_empty() || b.is_empty() { f64::NAN } else { holds(a, b).into() };
        left.iter().zip(right.iter()).map(compare).collect()
    }
}

fn all_rows(table: &Table) -> Vec<usize> {
    (0..table.len()).collect()
}

impl Expr {
    /// The value in each row, NaN where it is missing.
    pub fn numbers(&self, table: &Table) -> Result<Vec<f64>> {
        self.numbers_at(table, &all_rows(table))
    }

    /// The value in these rows; what the others hold does not matter.
    pub fn numbers_at(&self, table: &Table, rows: &[usize]) -> Result<Vec<f64>> {
        let rows = Rows { table, rows };
        rows.evaluate(&self.program).and_then(|value| rows.numbers(value)).with_context(|| format!("in `{self}`"))
    }

    /// The value in each row as a cell, so that a bare column keeps its text.
    pub fn cells(&self, table: &Table) -> Result<Column> {
        self.cells_at(table, &all_rows(table))
    }

    pub fn cells_at(&self, table: &Table, rows: &[usize]) -> Result<Column> {
        let rows = Rows { table, rows };
        rows.evaluate(&self.program).map(|value| rows.cells(value)).with_context(|| format!("in `{self}`"))
    }

    /// Whether each row's value is neither 0 nor missing.
    pub fn holds(&self, table: &Table) -> Result<Vec<bool>> {
        Ok(self.numbers(table)?.into_iter().map(|value| value != 0.0 && !value.is_nan()).collect())
    }
}

/// The rows that pass a `where`: all, without one.
pub fn rows_where(condition: Option<&Expr>, table: &Table) -> Result<Vec<usize>> {
    let Some(condition) = condition else { return Ok(all_rows(table)) };
    Ok(condition.holds(table)?.into_iter().enumerate().filter_map(|(row, holds)| holds.then_some(row)).collect())
}
