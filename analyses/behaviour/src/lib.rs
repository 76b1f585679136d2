//! Behavioural models, model comparison and group statistics.

mod compare;
mod fitting;
mod hgf;
mod plots;
pub mod simulate;
mod stats;
mod summary;
mod time_order;
mod trials;

use cohortex_formats::table::{Column, Table};
use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
        .step::<summary::Summary>()
        .step::<time_order::TimeOrder>()
        .step::<hgf::Hgf>()
        .step::<compare::Compare>()
        .step::<stats::TTest>()
        .step::<stats::Correlate>()
        .step::<stats::Anova>()
}

/// Puts the user's columns before a result's own. One whose name is taken gets a `_` after it.
fn with_leading<'a>(mut table: Table, leading: impl IntoIterator<Item = (&'a str, Column)>) -> Table {
    for (position, (name, column)) in leading.into_iter().enumerate() {
        let mut name = name.to_owned();
        while table.names().contains(&name) {
            name.push('_');
        }
        table.insert(position, &name, column);
    }
    table
}
