//! The tasks of a step: one for each subject, run, model, grid point and block.

use std::collections::BTreeMap;
use std::rc::Rc;

use cohortex_task::{Blob, Cohort, Cx, Input, Kind, Labels, Later, Matches, Publication, Random, Result, Unkeyed};
use cohortex_task::{bail, invalid};

use crate::inputs::{self, Bound};
use crate::job::{Call, Code, Content, Entry, Image, Inputs, Means, Permutations, Setup};
use crate::parameters::{Command, Unit};
use crate::program::Probe;
use crate::stack::{self, Join, Part, Preview};
use crate::template::{Argument, Piece};
use crate::variant::{self, Variant};
use crate::{tsv, undeclared};

/// The input that a program in the data folder becomes. No placeholder of the user's can have this name.
const OWN_PROGRAM: &str = "Program";

/// A model and grid point, with all that its calls share.
struct Form {
    variant: Variant,
    prefix: String,
    arguments: Rc<[Argument]>,
    code: Later<Code>,
    own_program: Option<Later<Entry>>,
}

/// The results of one call that are tables; `None` for the others.
struct Tables {
    labels: Labels,
    form: usize,
    blobs: Vec<Option<Later<Blob>>>,
}

struct Plan<'a> {
    step: &'a Command,
    inputs: Vec<Bound>,
    forms: Vec<Form>,
    setup: Rc<Setup>,
    names: Vec<&'a str>,
    seeded: bool,
}

pub async fn plan(step: &Command, cx: &Cx) -> Result<()> {
    let names: Vec<_> = step.result_names().collect();
    if let Some(main) = names.first() {
        cx.set_main(main);
    }
    let mut inputs = Vec::new();
    for (name, paths) in &step.inputs {
        inputs.push(Bound::find(cx, name, paths).await?);
    }
    let (by_subject, by_run) = units(step, cx, &inputs)?;
    let image = image(step, cx).await?;
    let forms = forms(step, cx, image.as_ref()).await?;
    if step.permutations.is_some_and(|count| count > step.block) && !step.uses("first") && !step.uses("seed") {
        cx.warn("`command` has neither `{first}` nor `{seed}`, so every block runs the same command");
    }
    let setup = Rc::new(Setup {
        env: step.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
        outputs: step.output_paths().map(str::to_owned).collect(),
        stdout: step.stdout.clone(),
        means: Unkeyed(Means { needs: step.needs(), secrets: step.secrets.to_vec(), image }),
    });
    let plan = Plan { step, inputs, forms, setup, names, seeded: step.uses("seed") };

    let matches = || plan.inputs.iter().flat_map(|input| &input.matches);
    let plan_subject = async |cx: &Cx| plan.calls_of(cx, matches(), by_run);
    let has_subjects = plan.inputs.iter().any(Bound::has_subjects);
    let cohort = match (by_subject, has_subjects) {
        (true, false) => cx.each_of(cx.membership().expected().cloned(), plan_subject).await,
        (true, true) | (false, false) => cx.each_subject(matches(), plan_subject).await?,
        (false, true) => {
            // The group's task must not start without a subject or run that only some of its inputs have.
            let paired = cx.each_subject(matches(), async |cx: &Cx| cx.runs(matches()).map(drop)).await?;
            cx.peek("its subjects", &everyone(&paired)).await?;
            cx.each_subject([], async |cx: &Cx| plan.calls(cx)).await?
        }
    };
    plan.publish_stacks(cx, &cohort);
    Ok(())
}

/// Has a value if every subject could be planned.
fn everyone<T>(cohort: &Cohort<T>) -> Later<()> {
    let planned = Later::ready(());
    cohort.gather(|_| planned.clone()).map(|_| ())
}

/// Whether there is a task for each subject, and for each run.
fn units(step: &Command, cx: &Cx, inputs: &[Bound]) -> Result<(bool, bool)> {
    let (has_subjects, has_runs) = (inputs.iter().any(Bound::has_subjects), inputs.iter().any(Bound::has_runs));
    let (by_subject, by_run) = match &step.each {
        Some(each) => (each.contains(&Unit::Subject), each.contains(&Unit::Run)),
        None => (has_subjects || step.uses("subject"), has_runs),
    };
    let key = if step.each.is_some() { "each" } else { "command" };
    if by_subject && !has_subjects && cx.membership().expected().next().is_none() {
        return Err(invalid(key, "there are no subjects: put `{subject}` in an input, or list `subjects` in [study]"));
    }
    if !has_runs && (by_run || step.uses("run")) {
        return Err(invalid(key, "there are no runs: put `{run}` in an input"));
    }
    if by_run && has_subjects && !by_subject {
        return Err(invalid(key, "runs belong to subjects: write [\"subject\", \"run\"]"));
    }
    for (name, has_value) in [("subject", by_subject), ("run", by_run)] {
        if step.uses(name) && !has_value {
            return Err(invalid(key, format!("`command` has `{{{name}}}`, so `each` must have \"{name}\"")));
        }
    }
    Ok((by_subject, by_run))
}

async fn one_file(cx: &Cx, input: &Input) -> Result<Later<Entry>> {
    let source = cx.source(&cx.find(input, Kind::File).await?)?;
    inputs::entry(source.name().into(), &source)
}

async fn image(step: &Command, cx: &Cx) -> Result<Option<Later<Image>>> {
    let Some(input) = &step.container else { return Ok(None) };
    if !["docker://", "library://", "oras://"].iter().any(|scheme| input.0.starts_with(scheme)) {
        return Ok(Some(one_file(cx, input).await?.map(|entry| Image::File(entry.clone()))));
    }
    if step.version.is_none() {
        let message =
            "what an address holds can change unseen: fetch the image with `apptainer pull`, or set `version`";
        return Err(invalid("container", message));
    }
    Ok(Some(Later::ready(Image::Address(input.0.clone()))))
}

async fn forms(step: &Command, cx: &Cx, image: Option<&Later<Image>>) -> Result<Vec<Form>> {
    let written: Vec<_> = step.command.iter().map(|argument| Argument::new(&argument.0)).collect();
    let mut programs = BTreeMap::new();
    let mut forms = Vec::new();
    for variant in Variant::all(step) {
        let value = |name: &str| variant.values.get(name).map(String::as_str);
        let mut arguments: Vec<_> = written.iter().map(|argument| argument.fill(value)).collect();
        if !programs.contains_key(&arguments[0]) {
            programs.insert(arguments[0].clone(), code(step, cx, &arguments[0], image).await?);
        }
        let (code, own_program) = programs[&arguments[0]].clone();
        if own_program.is_some() {
            arguments[0] = Argument::placeholder(OWN_PROGRAM);
        }
        let prefix = variant::prefix(&variant.labels);
        forms.push(Form { variant, prefix, arguments: arguments.into(), code, own_program });
    }
    if step.version.is_none() {
        undeclared::refuse(step, cx, forms.iter().flat_map(|form| &form.arguments[1..]))?;
    }
    Ok(forms)
}

/// What stands for the program in the key, and its file if it lies in the data folder.
async fn code(
    step: &Command,
    cx: &Cx,
    program: &Argument,
    image: Option<&Later<Image>>,
) -> Result<(Later<Code>, Option<Later<Entry>>)> {
    let own_program = match program.literal().filter(|path| path.contains('/') && !path.starts_with('/')) {
        Some(path) if !path.contains(' ') || step.command.len() > 1 => {
            let input = Input(path.trim_start_matches("./").to_owned());
            Some(one_file(cx, &input).await.map_err(|error| invalid("command", error.to_string()))?)
        }
        _ => None,
    };
    let starts_with_input =
        matches!(program.pieces().next(), Some(Piece::Placeholder(name)) if step.inputs.contains_key(name));
    let code = match (&step.version, image, program.literal()) {
        (Some(version), ..) => Later::ready(Code::Version(version.0.clone())),
        (None, Some(image), _) => image.map(|image| match image {
            Image::File(Entry(_, Content::File(blob))) => Code::Image(blob.digest),
            _ => unreachable!("an image is one file, or has a `version`"),
        }),
        _ if own_program.is_some() || starts_with_input => Later::ready(Code::Input),
        (None, None, Some(name)) => {
            let path = step.env.get("PATH").map(|path| path.0.clone());
            cx.task(Probe { name: name.to_owned(), path, gpus: step.gpus }).map(|digest| Code::Program(*digest))
        }
        (None, None, None) => {
            return Err(invalid(
                "command",
                "the program differs from task to task: make it an input, or set `version`",
            ));
        }
    };
    Ok((code, own_program))
}

impl Plan<'_> {
    fn calls_of<'m>(&self, cx: &Cx, matches: impl Iterator<Item = &'m Matches>, by_run: bool) -> Result<Vec<Tables>> {
        // Also refuses a run that one of the inputs lacks.
        let runs = cx.runs(matches)?;
        if !by_run {
            return self.calls(cx);
        }
        let mut tables = Vec::with_capacity(runs.len() * self.forms.len());
        for run in &runs {
            tables.extend(self.calls(run)?);
        }
        Ok(tables)
    }

    /// Orders and publishes the calls of this subject and run.
    fn calls(&self, cx: &Cx) -> Result<Vec<Tables>> {
        let inputs = self.inputs_of(cx)?;
        let run = cx.labels().run_id();
        let label = |name: &str| match name {
            "subject" => cx.labels().subject.as_deref(),
            "run" => run.as_deref(),
            _ => None,
        };
        let mut tables = Vec::with_capacity(self.forms.len());
        for (index, form) in self.forms.iter().enumerate() {
            let arguments: Rc<[_]> = form.arguments.iter().map(|argument| argument.fill(label)).collect();
            let call = Call {
                arguments: if arguments == form.arguments { form.arguments.clone() } else { arguments },
                inputs: match &form.own_program {
                    Some(program) => inputs.iter().cloned().chain([(OWN_PROGRAM.into(), program.clone())]).collect(),
                    None => inputs.clone(),
                },
                code: form.code.clone(),
                seeds: self.seeded.then(|| seeds(cx, &form.variant)),
                setup: self.setup.clone(),
            };
            tables.push(Tables { labels: cx.labels().clone(), form: index, blobs: self.order(cx, form, call) });
        }
        Ok(tables)
    }

    fn inputs_of(&self, cx: &Cx) -> Result<Inputs> {
        let mut inputs = Vec::new();
        for input in &self.inputs {
            let (name, entries) = (&input.name, input.entries(cx)?);
            let holds_it = |argument: &&Argument| argument.pieces().any(|piece| piece == Piece::Placeholder(name));
            if entries.len() > 1
                && self.forms[0].arguments.iter().filter(holds_it).any(|a| a.lone_placeholder().is_none())
            {
                bail!(
                    "`{{{name}}}` is {} paths here, so it must be an argument of its own. For one folder with all of \
                     them, write the input as a list",
                    entries.len()
                );
            }
            inputs.extend(entries.into_iter().map(|entry| (name.clone(), entry)));
        }
        Ok(inputs.into())
    }

    fn order(&self, cx: &Cx, form: &Form, call: Call) -> Vec<Option<Later<Blob>>> {
        let words: Vec<_> = form.variant.labels.iter().map(|(key, value)| format!("{key} {value}")).collect();
        let cx = if words.is_empty() { cx.clone() } else { cx.part(words.join(", ")) };
        let outputs = match self.step.permutations {
            Some(count) => {
                let blocks = cx.series(count, Permutations { call, block: self.step.block });
                cx.task(Join { names: self.names.iter().map(|&name| name.to_owned()).collect(), blocks })
            }
            None => cx.task(call),
        };
        let publish = |(index, &name): (usize, &&str)| {
            let blob = outputs.map(move |outputs| outputs[index].0.clone());
            let may_be_folder = index < self.setup.outputs.len() && !tsv::is_table(name);
            cx.publish_as(Publication {
                is_folder: may_be_folder.then(|| outputs.map(move |outputs| outputs[index].1)),
                prefix: form.prefix.clone(),
                variant: form.variant.labels.clone(),
                ..Publication::file(name, blob.clone())
            });
            tsv::is_table(name).then_some(blob)
        };
        self.names.iter().enumerate().map(publish).collect()
    }

    /// Stacks each table that has labels into `group/`, and shows the group's tables in the report.
    fn publish_stacks(&self, cx: &Cx, cohort: &Cohort<Vec<Tables>>) {
        let calls = || cohort.planned().flat_map(|(_, calls)| calls);
        let Some(first) = calls().next() else { return };
        let columns = stack::columns(cx.labels(), &first.labels, &self.forms[0].variant.labels);
        let everyone = everyone(cohort);
        for (index, &name) in self.names.iter().enumerate() {
            let Some(mut table) = first.blobs[index].clone() else { continue };
            if !columns.is_empty() {
                let part = |call: &Tables| {
                    let variant = &self.forms[call.form].variant.labels;
                    Some(Part::new(cx.labels(), &call.labels, variant, call.blobs[index].clone()?))
                };
                let stacked = stack::stack(cx, name, &columns, calls().filter_map(part).collect());
                table = everyone.then(|_| stacked);
                cx.publish_as(Publication::file(name, table.clone()));
            }
            cx.task(Preview { name: name.to_owned(), table });
        }
    }
}

fn seeds(cx: &Cx, variant: &Variant) -> Random {
    let of_run = cx.random("seed").named(cx.labels().run_id().as_deref().unwrap_or_default());
    variant.labels.iter().fold(of_run, |random, (key, value)| random.named(key).named(value))
}
