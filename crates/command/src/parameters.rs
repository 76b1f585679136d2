//! The step's table in the study file, and the mistakes that show without looking at any file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cohortex_task::{Cx, Input, Jobs, List, Memory, Needs, Result, Seconds, Step, invalid, suggestion};
use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::variant::{self, Value, Variant};
use crate::{environment, job, plan, program, stack, template, tsv};

const MOST_VARIANTS: usize = 100_000;
const MOST_PERMUTATIONS: u64 = 1_000_000_000;
const BUILT_IN: [&str; 10] = ["subject", "run", "model", "out", "tmp", "cpus", "memory_mb", "first", "count", "seed"];

/// Runs your own program over subjects, runs, models, grids and permutation blocks.
///
/// Arguments may hold `{name}` for an input, a model's key or a grid key, and `{subject}`, `{run}`, `{model}`,
/// `{out}`, `{tmp}`, `{cpus}`, `{memory_mb}`, `{first}`, `{count}` and `{seed}`. `{{name}}` gives `{name}`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Command {
    /// The program and its arguments. No shell reads them, and standard input is empty.
    pub command: List<Value>,
    /// A name for each file, folder, pattern or reference that the program reads. A list gives one folder with
    /// only those paths.
    #[serde(default)]
    pub inputs: BTreeMap<String, Paths>,
    /// The files or folders that the program must leave in its working folder; the rest is dropped. The first is
    /// the main result.
    #[serde(default)]
    pub outputs: List<String>,
    /// Keeps standard output as the result of this name.
    pub stdout: Option<String>,
    /// One task for each `["subject", "run"]`, each `["subject"]`, or `[]` for one in all. Default: what the inputs
    /// have.
    pub each: Option<List<Unit>>,
    /// A task for each named table, whose keys are placeholders. All models have the same keys.
    #[serde(default)]
    pub model: BTreeMap<String, BTreeMap<String, Value>>,
    /// A task for each combination of these lists, whose names are placeholders.
    #[serde(default)]
    pub grid: BTreeMap<String, List<Value>>,
    /// Runs this many permutations in blocks, whose tables are joined in order.
    pub permutations: Option<u64>,
    /// The permutations of one task; the last may have fewer.
    #[serde(default = "default_block")]
    pub block: u64,
    /// The cores of one task.
    #[serde(default = "default_cpus")]
    pub cpus: u32,
    /// The memory of one task, such as "500M" or "1.5G".
    pub memory: Option<Memory>,
    /// The GPUs of one task.
    #[serde(default)]
    pub gpus: u32,
    /// After this long a task is killed and fails: seconds, or "90m", "20h", "2d", "04:00:00" or "1-12:00:00".
    pub time: Option<Seconds>,
    /// Further attempts after the program fails.
    #[serde(default)]
    pub retries: u32,
    /// Variables added to the worker's environment.
    #[serde(default)]
    pub env: BTreeMap<String, Value>,
    /// Variables passed on by name from the worker's environment. They are in no key, and masked in messages.
    #[serde(default)]
    pub secrets: List<String>,
    /// An image to run the program in, with Apptainer or Singularity.
    pub container: Option<Input>,
    /// Text that stands for the program or image in the key: tasks rerun when it changes, and not when they do.
    pub version: Option<Value>,
}

fn default_block() -> u64 {
    100
}

fn default_cpus() -> u32 {
    1
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Subject,
    Run,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Paths {
    One(Input),
    /// Gathered in one folder, even if there is only one.
    Folder(Vec<Input>),
}

impl<'de> Deserialize<'de> for Paths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrList;
        impl<'de> de::Visitor<'de> for OneOrList {
            type Value = Paths;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a file, folder, pattern or reference, or a list of them")
            }

            fn visit_str<E>(self, text: &str) -> Result<Paths, E> {
                Ok(Paths::One(Input(text.to_owned())))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Paths, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Paths::Folder)
            }
        }
        deserializer.deserialize_any(OneOrList)
    }
}

impl Step for Command {
    const NAME: &str = "command";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<job::Call>().series::<job::Permutations>().job::<program::Probe>();
        jobs.job::<stack::Stack>().job::<stack::Join>().job::<stack::Preview>();
    }

    fn asks_for(&self) -> Needs {
        self.needs()
    }

    fn check(&self) -> Result<()> {
        self.check_amounts()?;
        self.check_variants()?;
        self.check_placeholders()?;
        self.check_results()?;
        self.check_variables()
    }

    fn methods(&self) -> String {
        let arguments: Vec<_> = self.command.iter().map(|argument| argument.0.as_str()).collect();
        let version = self.version.as_ref().map(|version| format!(" (version {})", version.0)).unwrap_or_default();
        let image = self.container.as_ref().map(|image| format!(" in the container {image}")).unwrap_or_default();
        let draws = self.permutations.map(|count| format!(" for {count} permutations")).unwrap_or_default();
        format!("The program {}{version} was run{image}{draws}, as: {}", arguments[0], arguments.join(" "))
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        plan::plan(self, cx).await
    }
}

/// Refuses the parameter `key` unless the condition holds.
macro_rules! require {
    ($holds:expr, $key:expr, $($message:tt)+) => {
        if !$holds {
            return Err(invalid($key, format!($($message)+)));
        }
    };
}

impl Command {
    pub fn needs(&self) -> Needs {
        let (memory, seconds) = (self.memory.map_or(0, |memory| memory.0), self.time.map(|time| time.0));
        Needs { cores: self.cpus, memory, gpus: self.gpus, seconds, retries: self.retries }
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.placeholders().any(|name| name == placeholder)
    }

    fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.command.iter().flat_map(|argument| template::placeholders(&argument.0))
    }

    /// The outputs' paths in the working folder.
    pub fn output_paths(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|path| path.trim_start_matches("{out}/").trim_start_matches("./").trim_end_matches('/'))
    }

    /// The results' names, in the order of a task's results. The first is the main one.
    pub fn result_names(&self) -> impl Iterator<Item = &str> {
        self.output_paths().filter_map(|path| path.rsplit('/').next()).chain(self.stdout.as_deref())
    }

    fn check_amounts(&self) -> Result<()> {
        let program = self.command.first().map_or("", |program| program.0.as_str());
        require!(!program.is_empty(), "command", "name a program, as in [\"awk\", \"-f\", \"{{script}}\"]");
        require!(self.cpus > 0, "cpus", "a task needs at least one core");
        require!(self.block > 0, "block", "a block needs at least one permutation");
        require!(self.time != Some(Seconds(0)), "time", "no program ends in 0 seconds; leave `time` out for no limit");
        let sensible = self.permutations.is_none_or(|count| (1..=MOST_PERMUTATIONS).contains(&count));
        require!(sensible, "permutations", "give between 1 and {MOST_PERMUTATIONS} permutations");
        for (name, paths) in &self.inputs {
            let empty = matches!(paths, Paths::Folder(list) if list.is_empty());
            require!(!empty, format!("inputs.{name}"), "the list is empty");
        }
        Ok(())
    }

    fn check_variants(&self) -> Result<()> {
        let fits_a_cell = |text: &str| !text.contains(char::is_control);
        let keys: BTreeSet<_> = self.model.values().flat_map(BTreeMap::keys).collect();
        for (name, model) in &self.model {
            let at = format!("model.{name}");
            require!(!name.is_empty() && fits_a_cell(name), at, "{name:?} cannot be part of a file's name");
            for key in &keys {
                require!(model.contains_key(*key), at, "model `{name}` lacks `{key}`; all models need the same keys");
            }
        }
        for (key, values) in &self.grid {
            let at = format!("grid.{key}");
            require!(!values.is_empty(), at, "the list is empty");
            require!(values.iter().all(|value| fits_a_cell(&value.0)), at, "a value cannot hold a tab or line break");
        }
        let count = self.grid.values().fold(self.model.len().max(1), |count, list| count.saturating_mul(list.len()));
        require!(count <= MOST_VARIANTS, "grid", "{count} models and grid points are more than {MOST_VARIANTS}");
        let mut prefixes = BTreeSet::new();
        for prefix in Variant::all(self).iter().map(|variant| variant::prefix(&variant.labels)) {
            require!(prefix.len() <= 180, "grid", "`{prefix}` is too long for a file's name; use named models");
            require!(prefixes.insert(prefix.clone()), "grid", "two grid points are both `{prefix}`; list each once");
        }
        Ok(())
    }

    fn check_placeholders(&self) -> Result<()> {
        let mut defined: BTreeMap<&str, String> = BUILT_IN.map(|name| (name, "Cohortex".to_owned())).into();
        let models = self.model.iter().take(1).map(|(name, keys)| (format!("model.{name}"), keys.keys().collect()));
        let tables: [(String, Vec<_>); 2] =
            [("inputs".into(), self.inputs.keys().collect()), ("grid".into(), self.grid.keys().collect())];
        for (table, names) in tables.into_iter().chain(models) {
            for name in names {
                let at = format!("{table}.{name}");
                require!(
                    template::is_name(name),
                    at,
                    "`{name}` must be a lower-case letter, then letters, digits or _"
                );
                if let Some(earlier) = defined.insert(name, format!("`{table}`")) {
                    return Err(invalid(at, format!("`{{{name}}}` is already defined by {earlier}; rename it")));
                }
            }
        }
        for name in self.placeholders() {
            require!(
                defined.contains_key(name),
                "command",
                "unknown placeholder `{{{name}}}`{}. For the text itself, write `{{{{{name}}}}}`",
                suggestion(name, defined.keys().copied())
            );
        }
        let conditional = [
            ("model", "model", !self.model.is_empty()),
            ("memory_mb", "memory", self.memory.is_some()),
            ("first", "permutations", self.permutations.is_some()),
            ("count", "permutations", self.permutations.is_some()),
        ];
        for (name, parameter, is_set) in conditional {
            require!(is_set || !self.uses(name), "command", "`{{{name}}}` has no value without `{parameter}`");
        }
        Ok(())
    }

    fn check_results(&self) -> Result<()> {
        let is_name = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['/', '\0']);
        for path in self.output_paths() {
            require!(path.split('/').all(is_name), "outputs", "`{path}` must be a path inside the working folder");
            require!(
                template::placeholders(path).next().is_none(),
                "outputs",
                "`{path}` cannot hold a placeholder: results get the subject and run by themselves. If the program \
                 chooses the name, have it write into a folder and name that"
            );
        }
        if let Some(name) = &self.stdout {
            let plain = is_name(name) && template::placeholders(name).next().is_none();
            require!(plain, "stdout", "`{name}` must be a plain file name, such as \"table.tsv\"");
        }
        let mut names = BTreeSet::new();
        for name in self.result_names() {
            require!(names.insert(name), "outputs", "two results are named `{name}`");
            require!(
                self.permutations.is_none() || tsv::is_table(name),
                "permutations",
                "the blocks' results are joined, so `{name}` must be a .tsv table"
            );
        }
        Ok(())
    }

    fn check_variables(&self) -> Result<()> {
        let named = self.env.keys().map(|name| ("env", name)).chain(self.secrets.iter().map(|name| ("secrets", name)));
        for (key, name) in named {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            require!(is_name, key, "give only the names of variables; the study file is public");
            require!(!name.starts_with(environment::OWN_PREFIX), key, "`{name}` is Cohortex's own variable");
        }
        for name in self.secrets.iter() {
            require!(!self.env.contains_key(name), "secrets", "`{name}` is also in `env`, which is public");
        }
        Ok(())
    }
}
