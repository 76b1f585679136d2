//! The events that each input selects in each run.

use std::ops::Range;

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::{Cx, Io, Labels, Later, Matches, Result, bail, ensure};
use cohortex_toolkit::{RunTable, TABLE_MEMORY, TrialMatches, Trials, add_labels};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::series::Series;

/// Onset and duration, from the run's first volume.
pub type Event = [f64; 2];

/// A job's field: one subject's events, and the inputs to pick from them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Events {
    runs: Vec<(Labels, RunTable)>,
    trials: Later<Trials>,
    inputs: Vec<(String, Expr)>,
}

impl Events {
    pub fn of_subject(
        cx: &Cx,
        (events, trials): (&Matches, &TrialMatches),
        inputs: &IndexMap<String, Expr>,
        runs: &[Cx],
    ) -> Result<Self> {
        let of_run = |run: &Cx| Ok((run.labels().clone(), RunTable::of(run, events)?));
        Ok(Self {
            runs: runs.iter().map(of_run).collect::<Result<_>>()?,
            trials: trials.of_subject(cx)?,
            inputs: inputs.clone().into_iter().collect(),
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.inputs.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn memory(&self) -> u64 {
        TABLE_MEMORY * self.runs.iter().map(|(_, events)| events.file.blob.size).sum::<u64>() + self.trials.memory()
    }

    /// By run and input.
    pub fn select(&self, io: &Io, series: &[Series]) -> Result<Vec<Vec<Vec<Event>>>> {
        let (table, rows_by_run) = self.read(io)?;
        let (onsets, durations) = (Expr::column("onset"), Expr::column("duration"));
        let mut selected = vec![Vec::new(); series.len()];
        for (name, condition) in &self.inputs {
            let (holds, mut inside, mut outside) = (condition.holds(&table)?, 0, 0);
            for ((selected, rows), series) in selected.iter_mut().zip(&rows_by_run).zip(series) {
                let rows: Vec<_> = rows.clone().filter(|&row| holds[row]).collect();
                let times = onsets.numbers_at(&table, &rows)?.into_iter().zip(durations.numbers_at(&table, &rows)?);
                let (length, mut events) = (series.volumes() as f64 * series.timing.tr, Vec::new());
                for (&row, (onset, duration)) in rows.iter().zip(times) {
                    ensure!(
                        onset.is_finite() && duration.is_finite() && duration >= 0.0,
                        "{}: an event of `{name}` needs an `onset`, and a `duration` of 0 or more",
                        table.place(row)
                    );
                    let onset = onset - series.start().0;
                    *if onset < length && onset + duration >= 0.0 { &mut inside } else { &mut outside } += 1;
                    events.push([onset, duration]);
                }
                selected.push(events);
            }
            let file = table.file();
            match (inside, outside) {
                (0, 0) => bail!("the input `{name}` selects no event in {file}: no row has `{condition}`"),
                (0, _) => bail!("all events of the input `{name}` lie outside the runs; is {file} in seconds?"),
                (_, 0) => {}
                _ => io.warn(format!("{outside} of the {} events of `{name}` lie outside their run", inside + outside)),
            }
        }
        Ok(selected)
    }

    /// All events with their `trials`, and each run's rows.
    fn read(&self, io: &Io) -> Result<(Table, Vec<Range<usize>>)> {
        let (mut all, mut rows_by_run) = (Table::default(), Vec::new());
        for (run, events) in &self.runs {
            let mut table = events.read(io)?;
            ensure!(
                run.run_id().is_some() || !table.column("run").is_ok_and(|runs| runs.levels().names.len() > 1),
                "{} has several values of `run`, but the series is one run; give it a pattern with `{{run}}`",
                table.file()
            );
            add_labels(&mut table, run);
            rows_by_run.push(all.len()..all.len() + table.len());
            all.append(&table);
        }
        self.trials.join(io, &mut all, None)?;
        Ok((all, rows_by_run))
    }
}
