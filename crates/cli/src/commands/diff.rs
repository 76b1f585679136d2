//! `cohortex diff`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_provenance::diff::Diff;
use cohortex_provenance::text::count;
use cohortex_task::Catalogue;

use crate::connect::Target;
use crate::lineage::Found;
use crate::output;

/// Show which parameters, inputs and code differ between two runs, and which results changed with them
#[derive(clap::Args)]
pub struct Args {
    /// A run's number, or a results folder
    before: PathBuf,
    /// The same. Default: the latest run
    after: Option<PathBuf>,
    /// List every file
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { before, after, all, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let before = Found::named(Some(&before), &target, &catalogue).await?;
    let after = Found::named(after.as_deref(), &target, &catalogue).await?;
    let diff = Diff::between(&before.lineage, &after.lineage);
    if target.json {
        return output::json(&diff);
    }
    let out = &mut io::stdout().lock();
    writeln!(out, "{}", output::printable(&format!("From {} to {}", before.place, after.place)))?;
    output::section(out, "Steps", all, diff.steps.iter().map(|(name, change)| format!("{name}: {change}")))?;
    let settings = diff.parameters.iter().map(|setting| match setting.step.as_str() {
        "" => format!("study, {setting}"),
        step => format!("step {step}, {setting}"),
    });
    output::section(out, "Parameters", true, settings)?;
    output::section(out, "Inputs", all, diff.inputs.iter().map(|input| format!("{}: {}", input.path, input.change)))?;
    output::section(out, "Code", all, diff.code.iter().cloned())?;

    let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
    diff.results
        .iter()
        .for_each(|file| by_cause.entry((file.change, &file.causes)).or_default().push(file.path.clone()));
    for ((change, causes), paths) in by_cause {
        let with = match &causes[..] {
            [] => String::new(),
            causes => format!(" with the {}", Vec::from_iter(causes.iter().map(ToString::to_string)).join(" and ")),
        };
        output::section(
            out,
            &format!("{} {change}{with}", count(paths.len() as u64, "result")),
            all,
            paths.into_iter(),
        )?;
    }
    Ok(writeln!(out, "\n{} unchanged.", count(diff.same_results as u64, "result"))?)
}
