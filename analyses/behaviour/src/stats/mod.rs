//! Tests across subjects, on any step's tables.

mod anova;
mod averages;
mod correlate;
mod each;
mod measure;
mod ttest;

use cohortex_figure::Figure;
use cohortex_formats::table::Table;
use cohortex_numerics::permutation::p_value;
use cohortex_numerics::ttest::{Tail, holm};
use cohortex_task::{Blob, Cx, Io, Label, Later, Needs, Result, ensure, invalid};
use serde::{Deserialize, Serialize};

pub use anova::Anova;
pub use correlate::Correlate;
use each::Analyses;
use measure::Resolved;
pub use ttest::TTest;

use crate::plots;

const MOST_DRAWS: u64 = 10_000_000;

fn default_draws() -> u64 {
    10_000
}

fn default_alpha() -> f64 {
    0.05
}

fn check_common(alpha: f64, each: &[String], draws: &[(&str, u64)]) -> Result<()> {
    ensure!(alpha > 0.0 && alpha < 1.0, invalid("alpha", "`alpha` lies between 0 and 1"));
    for &(key, count) in draws {
        ensure!(count <= MOST_DRAWS, invalid(key, format!("`{key}` is at most {MOST_DRAWS}")));
    }
    check_distinct("each", each)
}

/// Refuses columns that repeat, or that name the subjects.
fn check_distinct(key: &str, columns: &[String]) -> Result<()> {
    for (index, name) in columns.iter().enumerate() {
        ensure!(
            name != "subject",
            invalid(key, format!("tests are across subjects, so `{key}` cannot have `subject`"))
        );
        ensure!(!columns[..index].contains(name), invalid(key, format!("`{name}` is named twice")));
    }
    Ok(())
}

fn needs<'a>(measures: impl IntoIterator<Item = &'a Resolved>) -> Needs {
    Needs::memory(measures.into_iter().map(|measure| 2 * measure.rows.streaming_memory()).max().unwrap_or(0))
}

/// NaN without draws or a statistic. A draw that falls short by no more than the rounding of numbers as large as
/// `scale` is a tie, and ties count.
fn permutation_p(observed: f64, scale: f64, tail: Tail, draws: u64, mut draw: impl FnMut(u64) -> f64) -> f64 {
    if draws == 0 || observed.is_nan() {
        return f64::NAN;
    }
    let bound = tail.extremity(observed) - 1e-12 * observed.abs().max(scale);
    p_value((0..draws).filter(|&index| tail.extremity(draw(index)) >= bound).count() as u64, draws)
}

/// Adds `p_holm` after `p`, across the table's rows.
fn add_holm(table: &mut Table) -> Result<()> {
    let position = table.names().iter().position(|name| name == "p").expect("a test has a p");
    table.insert(position + 1, "p_holm", holm(&table.numbers("p")?).into_iter().collect());
    Ok(())
}

/// A p-value for a caption.
fn p_text(p: f64) -> String {
    match p {
        _ if p.is_nan() => "p is undefined".into(),
        ..0.001 => format!("p = {p:.1e}"),
        _ => format!("p = {p:.3}"),
    }
}

#[derive(Serialize, Deserialize)]
struct Tested {
    tables: Vec<Blob>,
    used: Vec<Label>,
    unused: Vec<Label>,
}

impl Tested {
    /// Stores the tables, and shows the first, named `main`, without the columns that are `details`.
    fn new<const N: usize>(io: &Io, analyses: Analyses<N>, main: &str, details: &[&str]) -> Result<Self> {
        let Analyses { tables, used, unused } = analyses;
        io.show(&Figure::new("Results", plots::excerpt(&tables[0], |name| !details.contains(&name))).source(main));
        Ok(Self { tables: tables.iter().map(|table| io.put(table.to_tsv())).collect::<Result<_>>()?, used, unused })
    }
}

/// Publishes the first of the tables under these names, and tells the report who is in and who is out.
fn publish(cx: &Cx, tested: &Later<Tested>, names: &[&str]) {
    for (index, name) in names.iter().enumerate() {
        cx.publish(*name, &tested.map(move |tested| tested.tables[index].clone()), |table| table);
    }
    let cx = cx.clone();
    tested.map(move |Tested { used, unused, .. }| {
        used.iter().for_each(|subject| cx.include(subject));
        unused.iter().for_each(|subject| cx.leave_out(subject, "lacks a value"));
    });
}
