//! Runs as people and scripts read them.

use std::io::{self, Write};

use anyhow::Result;
use cohortex_coordinator::task::time_text;
use cohortex_proto::{Counts, Note, RunStatus};
use serde::Serialize;

use crate::exit::{self, Exit};

const NOTES_SHOWN: usize = 20;
const LINES_SHOWN: usize = 10;

/// Users' text and programs' output must not command the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Columns as wide as their widest cell.
pub fn table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", printable(cell))).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// A heading and its lines, if there are any; the first few unless `all`.
pub fn section(
    out: &mut impl Write,
    heading: &str,
    all: bool,
    mut lines: impl ExactSizeIterator<Item = String>,
) -> io::Result<()> {
    if lines.len() > 0 {
        writeln!(out, "\n{}", printable(heading))?;
    }
    lines
        .by_ref()
        .take(if all { usize::MAX } else { LINES_SHOWN })
        .try_for_each(|line| writeln!(out, "  {}", printable(&line)))?;
    if lines.len() > 0 { writeln!(out, "  and {} more, which `--all` lists", lines.len()) } else { Ok(()) }
}

/// Such as `12 tasks: 10 run, 2 cached`.
pub fn counts_text(counts: Counts) -> String {
    let waiting = counts.total.saturating_sub(counts.settled());
    let others = [
        (counts.cached, "cached"),
        (counts.failed, "failed"),
        (counts.blocked, "blocked by a failure"),
        (waiting, "to go"),
    ];
    let others: String =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}")).collect();
    format!("{} task{}: {} run{others}", counts.total, if counts.total == 1 { "" } else { "s" }, counts.executed)
}

pub fn notes(out: &mut impl Write, status: &RunStatus) -> io::Result<()> {
    for (level, notes, count) in
        [("warning", &status.warnings, status.warning_count), ("error", &status.failures, status.failure_count)]
    {
        // A mistake in the study is shown once, with its line.
        let is_news = |note: &&Note| status.error.as_ref().is_none_or(|error| !error.contains(&note.message));
        for Note { step, about, message } in notes.iter().take(NOTES_SHOWN).filter(is_news) {
            let place = if about.is_empty() { step.clone() } else { format!("{step}, {about}") };
            writeln!(
                out,
                "{}",
                printable(&format!("{level}: step {place}: {}", message.trim_end().replace('\n', "\n    ")))
            )?;
        }
        if count > NOTES_SHOWN as u64 {
            writeln!(out, "and {} more {level}s", count - NOTES_SHOWN as u64)?;
        }
    }
    status.error.iter().try_for_each(|error| writeln!(out, "error: {}", printable(error)))
}

pub fn headline(status: &RunStatus) -> String {
    let time = match (status.ended, status.seconds_left) {
        (Some(ended), _) => format!(" after {}", time_text(ended - status.submitted)),
        (None, Some(left)) => format!(", about {} left", time_text(left)),
        (None, None) => String::new(),
    };
    printable(&format!(
        "Run {} ({}) {}{time}; {}",
        status.run,
        status.study,
        status.state,
        counts_text(status.tasks.unwrap_or_default())
    ))
}

/// Says how the run ended, and gives the exit status that goes with it.
pub fn conclude(status: &RunStatus, as_json: bool) -> Result<()> {
    let mut text = Vec::new();
    notes(&mut text, status)?;
    writeln!(text, "{}", headline(status))?;
    if ["failed", "interrupted"].contains(&status.state.as_str()) {
        writeln!(text, "What has finished is kept: running it again computes only the rest.")?;
    }
    // A closed pipe must not hide a failure.
    io::stderr().write_all(&text).ok();
    if as_json {
        json(status).ok();
    } else if let Some(report) = &status.report {
        writeln!(io::stdout(), "Report: {report}").ok();
    }
    match status.state.as_str() {
        "done" => Ok(()),
        "invalid" => Err(Exit(exit::INVALID).into()),
        "interrupted" => Err(Exit(exit::INTERRUPTED).into()),
        _ => Err(Exit(exit::FAILED).into()),
    }
}
