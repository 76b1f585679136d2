//! The text of a first study file.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, bail};
use cohortex_task::text::count;
use cohortex_task::{Labels, suggestion};

use super::classes;
use super::survey::{Survey, task_of};

const EEG: &[&str] = &["_eeg.vhdr", "_eeg.edf", "_eeg.bdf", "_eeg.set", "_eeg.fif"];
/// In order of preference.
const OTHER: &[&str] = &["_events.tsv", "_beh.tsv", "_bold.nii.gz", "_bold.nii", ".tsv", ""];

pub struct Draft {
    pub text: String,
    pub summary: String,
}

/// As TOML writes a string, which JSON's escapes satisfy.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn write(survey: &Survey, data: &str, task: Option<&str>) -> Result<Draft> {
    let tasks: BTreeSet<_> = survey.patterns.keys().filter_map(|pattern| task_of(pattern)).collect();
    if let Some(task) = task.filter(|task| !tasks.contains(task)) {
        bail!("no file has the task `{task}`{}", suggestion(task, tasks));
    }
    let commonest = |endings: &[&str]| {
        let fits = |pattern: &&String| task.is_none_or(|task| task_of(pattern) == Some(task));
        let patterns = survey.patterns.keys().rev().filter(fits);
        let patterns = patterns.filter(|pattern| endings.iter().any(|ending| pattern.ends_with(ending)));
        patterns.max_by_key(|pattern| survey.patterns[*pattern].len())
    };
    let recording = commonest(EEG);
    let main = recording.or_else(|| OTHER.iter().find_map(|ending| commonest(&[ending]))).expect("any name ends in ``");
    let (files, subjects) = (survey.patterns[main].len(), survey.subjects(main).len());
    let summary =
        format!("{} of {} like {}", count(files as u64, "file"), count(subjects as u64, "subject"), quoted(main));
    let name =
        task_of(main).map_or_else(|| survey.folder.file_name().unwrap_or_default().to_string_lossy(), Into::into);

    let mut text = format!(
        "# Run this with `cohortex run FILE --out results`. After an edit, only what changed is computed again.\n\
         # `cohortex steps` lists the analyses, and `cohortex steps NAME` gives the parameters of one.\n\n\
         [study]\nname = {}\ndata = {}   # inputs lie under this folder\nseed = 1   # every random draw derives from it\n",
        quoted(&name),
        quoted(data),
    );
    let events = recording.and_then(|recording| events_of(survey, recording));
    write_exclusions(&mut text, survey, main, events.as_deref())?;
    let suffix = main.rsplit('_').next().unwrap_or(main);
    for (other, files) in survey.patterns.iter().filter(|(other, _)| *other != main && other.ends_with(suffix)).take(20)
    {
        writeln!(text, "# Not used: {} like {}", count(files.len() as u64, "file"), quoted(other))?;
    }
    match recording {
        Some(recording) => write_eeg(&mut text, survey, recording, events.as_deref())?,
        None => write_command(&mut text, main)?,
    }
    if commonest(&["_bold.nii.gz", "_bold.nii"]).is_some() {
        text += BIDS_APP;
    }
    Ok(Draft { text, summary })
}

/// The recordings' own tables, else the one that they inherit from the top of the folder.
fn events_of(survey: &Survey, recording: &str) -> Option<String> {
    let own = format!("{}_events.tsv", recording.rsplit_once('_')?.0);
    if survey.patterns.contains_key(&own) {
        return Some(own);
    }
    Some(format!("task-{}_events.tsv", task_of(recording)?)).filter(|shared| survey.folder.join(shared).is_file())
}

fn write_exclusions(text: &mut String, survey: &Survey, main: &str, events: Option<&str>) -> Result<()> {
    let recordings = &survey.patterns[main];
    let events = events.and_then(|events| survey.patterns.get(events)).unwrap_or(recordings);
    let lacking = [(recordings, events, "no events file"), (events, recordings, "no recording")];
    let mut lines = String::new();
    for (has, lacks, reason) in lacking {
        let subjects: BTreeSet<_> = lacks.keys().map(|labels| &labels.subject).collect();
        let missing = has.keys().filter(|labels| !lacks.contains_key(labels)).map(|labels| {
            let whole = Labels { subject: labels.subject.clone(), ..Labels::default() };
            if subjects.contains(&labels.subject) { labels.clone() } else { whole }
        });
        for Labels { subject, session, run } in missing.collect::<BTreeSet<_>>() {
            let keys = [("subject", subject), ("session", session), ("run", run)];
            let keys: Vec<_> =
                keys.iter().filter_map(|(key, id)| Some(format!("{key} = {}", quoted(id.as_ref()?)))).collect();
            writeln!(lines, "  {{ {} }},   # {reason}", keys.join(", "))?;
        }
    }
    if lines.is_empty() {
        writeln!(text, r#"# exclude = ["07", {{ subject = "09", run = "2" }}]   # subjects or runs to leave out"#)?;
    } else {
        writeln!(text, "exclude = [\n{lines}]")?;
    }
    Ok(())
}

fn write_eeg(text: &mut String, survey: &Survey, recording: &str, events: Option<&str>) -> Result<()> {
    writeln!(text, "\n# Cuts each recording into trials around its events.\n[step.epochs]\nuse = \"eeg.epochs\"")?;
    writeln!(text, "recording = {}", quoted(recording))?;
    match events {
        Some(events) => writeln!(text, "events = {}", quoted(events))?,
        None => writeln!(text, "# There are no events files, so the recordings' own markers are the events.")?,
    }
    *text += "window = [-0.2, 0.8]   # seconds around each event\n\
              baseline = [-0.2, 0.0]\n\
              # reject = 100   # drops trials that pass 100 microvolts\n";

    let tables = events.and_then(|events| survey.patterns.get(events).cloned());
    let shared = || events.map(|events| [(Labels::default(), survey.folder.join(events))].into());
    let found = tables.or_else(shared).and_then(|tables| classes::suggest(&tables));
    let [first, second] = found.clone().unwrap_or(["trial_type == 'a'".into(), "trial_type == 'b'".into()]);
    let decode = format!(
        "[step.decode]\nuse = \"eeg.decode\"\nepochs = \"@epochs\"\nwhere = {}\ntarget = {}\n\
         permutations = 1000   # if you raise it, only the new ones are computed",
        quoted(&format!("{first} || {second}")),
        quoted(&first),
    );
    writeln!(text, "\n# When after an event can two kinds of trial be told apart?")?;
    match found {
        Some(_) => {
            writeln!(text, "# These are the two commonest kinds: put in the comparison that you want.\n{decode}")?
        }
        None => writeln!(text, "# Name the two kinds, and remove the # signs.\n# {}", decode.replace('\n', "\n# "))?,
    }
    Ok(())
}

fn write_command(text: &mut String, main: &str) -> Result<()> {
    let (does, name, program, result) = match main.ends_with(".tsv") {
        true => ("gathers every subject's rows in trials/group/trials.tsv", "trials", r#""cat""#, "trials.tsv"),
        false => ("notes each file's size", "sizes", r#""wc", "-c""#, "size.txt"),
    };
    writeln!(text, "\n# Runs a program on each file. This one {does}: put your own in its place.")?;
    writeln!(text, "[step.{name}]\nuse = \"command\"\ninputs = {{ file = {} }}", quoted(main))?;
    Ok(writeln!(text, "command = [{program}, \"{{file}}\"]\nstdout = \"{result}\"")?)
}

const BIDS_APP: &str = r#"
# A BIDS app, such as fMRIPrep, runs once for each subject:
# [step.prep]
# use = "command"
# container = "/path/to/fmriprep.sif"
# inputs = { bids = ["dataset_description.json", "sub-{subject}"], licence = "/path/to/license.txt" }
# command = ["fmriprep", "{bids}", "{out}/derived", "participant", "--participant-label", "{subject}",
#            "--fs-license-file", "{licence}", "-w", "{tmp}", "--nprocs", "{cpus}"]
# outputs = ["derived"]
# cpus = 8
# memory = "24G"
# time = "20h"
"#;
