//! The `--cluster` file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cohortex_study::{StudyError, StudyText};
use cohortex_task::{List, Memory, Needs, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::task::Shape;

/// Flags of `sbatch` that the file may not set, each with the reason.
const RESERVED: [(&str, Option<char>, &str); 14] = [
    ("job-name", Some('J'), "Cohortex knows its jobs by their names"),
    ("output", Some('o'), "Cohortex reads its jobs' logs"),
    ("error", Some('e'), "Cohortex reads its jobs' logs"),
    ("array", Some('a'), "`max_jobs` says how many jobs there may be"),
    ("nodes", Some('N'), "an allocation is one worker on one node"),
    ("ntasks", Some('n'), "an allocation is one worker; `cpus` gives its cores"),
    ("cpus-per-task", Some('c'), "use `cpus`"),
    ("time", Some('t'), "use `time`"),
    ("mem", None, "use `memory`"),
    ("mem-per-cpu", None, "use `memory`"),
    ("mem-per-gpu", None, "use `memory`"),
    ("wrap", None, "use `setup`"),
    ("wait", Some('W'), "Cohortex must not wait for a job"),
    ("test-only", None, "`cohortex doctor` tests the file"),
];

#[derive(Clone, Debug)]
pub struct ClusterFile {
    /// Absolute. Jobs start in its folder.
    pub path: PathBuf,
    /// The file's own shape first.
    pub pools: Vec<Pool>,
    /// The shape of a coordinator that runs as a job.
    pub coordinator: Pool,
    /// For all pools that have no limit of their own.
    pub max_jobs: usize,
    pub poll: Duration,
    /// This many pilots in a row that come to nothing stop a pool.
    pub most_strikes: u32,
    pub host: Option<String>,
    pub ports: Option<[u16; 2]>,
    pub store: Option<String>,
    pub database: Option<String>,
}

/// One shape of allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// Its table, such as `pool.gpu`; empty for the file's own keys.
    pub table: String,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub cpus: u32,
    pub memory: Memory,
    pub gpus: u32,
    pub time: Seconds,
    pub max_jobs: Option<usize>,
    pub setup: Vec<String>,
    pub sbatch: Vec<String>,
    pub idle: Seconds,
    pub scratch: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct Table {
    partition: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    cpus: Option<u32>,
    memory: Option<Memory>,
    gpus: Option<u32>,
    time: Option<Seconds>,
    max_jobs: Option<usize>,
    setup: Option<List<String>>,
    sbatch: Option<List<String>>,
    idle: Option<Seconds>,
    poll: Option<Seconds>,
    scratch: Option<String>,
    // The rest are for the top level only.
    host: Option<String>,
    ports: Option<[u16; 2]>,
    store: Option<String>,
    database: Option<String>,
    #[serde(default)]
    pool: BTreeMap<String, Table>,
    coordinator: Option<Box<Table>>,
}

/// The path of a key, and what is wrong with it.
type Mistake = (String, String);

impl ClusterFile {
    pub fn read(path: &Path) -> Result<Self, StudyError> {
        let unreadable = |error| StudyError(format!("cannot read the cluster file {}: {error}", path.display()));
        let content = std::fs::read_to_string(path).map_err(unreadable)?;
        Self::parse(std::path::absolute(path).map_err(unreadable)?, content)
    }

    pub(super) fn parse(path: PathBuf, content: String) -> Result<Self, StudyError> {
        // Messages quote lines, so they come from a copy without passwords.
        let text = StudyText { path: path.to_string_lossy().into_owned(), content: without_passwords(&content) };
        let document = DeTable::parse(&content).map_err(|error| text.error(error.span(), error.message()))?;
        let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        let top: Table = cohortex_study::read_table(&text, &document, "the cluster file")?;
        top.into_file(path).map_err(|(key, message)| text.error(span_of(document.get_ref(), &key), message))
    }

    /// The cheapest pool that can run such a task: without GPUs if it needs none, and the file's own before others.
    pub fn pool_for(&self, needs: &Needs) -> Option<usize> {
        let fitting = self.pools.iter().enumerate().filter(|(_, pool)| pool.slots(needs) > 0);
        fitting.min_by_key(|&(index, pool)| (pool.gpus > 0, index > 0, pool.memory, pool.cpus)).map(|(index, _)| index)
    }

    pub fn shapes(&self) -> Vec<Shape> {
        let shape = |pool: &Pool| Shape {
            cores: pool.cpus,
            memory: pool.memory.0,
            gpus: pool.gpus,
            seconds: Some(pool.time.0),
        };
        self.pools.iter().map(shape).collect()
    }

    /// The same cluster, for one tiny job that gets one try.
    pub fn for_a_trial(mut self) -> Self {
        self.pools.truncate(1);
        let pool = &mut self.pools[0];
        (pool.cpus, pool.memory, pool.idle) = (1, pool.memory.min(Memory(512 << 20)), pool.idle.min(Seconds(20)));
        pool.time = pool.time.min(Seconds(300));
        pool.sbatch.retain(|flag| !flag.starts_with("--time-min"));
        Self { max_jobs: 1, most_strikes: 1, poll: self.poll.min(Duration::from_secs(10)), ..self }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Pool {
    /// How many such tasks one allocation runs at once.
    pub fn slots(&self, needs: &Needs) -> u64 {
        if needs.seconds.is_some_and(|seconds| seconds > self.time.0) {
            return 0;
        }
        let shares = [
            (self.cpus.into(), needs.cores.into()),
            (self.memory.0, needs.memory),
            (self.gpus.into(), needs.gpus.into()),
        ];
        shares.into_iter().filter_map(|(has, takes): (u64, u64)| has.checked_div(takes)).min().unwrap_or(1)
    }

    /// For messages: "`partition` of [pool.gpu]".
    pub fn key(&self, name: &str) -> String {
        if self.table.is_empty() { format!("`{name}`") } else { format!("`{name}` of [{}]", self.table) }
    }

    pub fn name(&self) -> &str {
        if self.table.is_empty() { "default" } else { self.table.trim_start_matches("pool.") }
    }
}

impl Table {
    fn into_file(mut self, path: PathBuf) -> Result<ClusterFile, Mistake> {
        let max_jobs = self.max_jobs.take().unwrap_or(10);
        let mut pools = vec![self.shape("", &Table::default())?];
        for (name, table) in &self.pool {
            pools.push(table.shape(&format!("pool.{name}"), &self)?);
        }
        let small = Table { cpus: Some(1), memory: Some(Memory(1 << 30)), gpus: None, ..self.clone() };
        let coordinator = self.coordinator.take().unwrap_or_default().shape("coordinator", &small)?;
        let poll = self.pool.values().chain([&self]).filter_map(|table| table.poll).min().unwrap_or(Seconds(60));
        let mistake = |key: &str, message: &str| Err((key.to_owned(), message.to_owned()));
        if max_jobs == 0 {
            return mistake("max_jobs", "`max_jobs` must be at least 1");
        }
        if self.ports.is_some_and(|[low, high]| low == 0 || low > high) {
            return mistake("ports", "`ports` is the lowest and the highest port to listen on, such as [50000, 50100]");
        }
        let (host, ports, database) = (self.host, self.ports, self.database);
        let beside_the_file = |store: String| match store.contains("://") {
            true => store,
            false => path.with_file_name("").join(store).to_string_lossy().into_owned(),
        };
        let (store, poll) = (self.store.map(beside_the_file), Duration::from_secs(poll.0));
        Ok(ClusterFile { path, pools, coordinator, max_jobs, poll, most_strikes: 3, host, ports, store, database })
    }

    fn shape(&self, table: &str, base: &Table) -> Result<Pool, Mistake> {
        let at = |key: &str, message: String| (format!("{table}.{key}"), message);
        let missing =
            |key, example| at(key, format!("say what one allocation has: add a line like `{key} = {example}`"));
        let for_the_whole_file = [
            ("host", self.host.is_some()),
            ("ports", self.ports.is_some()),
            ("store", self.store.is_some()),
            ("database", self.database.is_some()),
            ("pool", !self.pool.is_empty()),
            ("coordinator", self.coordinator.is_some()),
        ];
        if let Some((key, _)) = for_the_whole_file.iter().find(|(_, is_set)| *is_set && !table.is_empty()) {
            return Err(at(key, format!("`{key}` is for the whole file: move it above the first [table]")));
        }
        let lines = |own: &Option<List<String>>, base: &Option<List<String>>| {
            own.clone().or(base.clone()).unwrap_or_default().0
        };
        let pool = Pool {
            table: table.to_owned(),
            partition: self.partition.clone().or(base.partition.clone()),
            account: self.account.clone().or(base.account.clone()),
            qos: self.qos.clone().or(base.qos.clone()),
            cpus: self.cpus.or(base.cpus).ok_or_else(|| missing("cpus", "16"))?,
            memory: self.memory.or(base.memory).ok_or_else(|| missing("memory", "\"64G\""))?,
            gpus: self.gpus.or(base.gpus).unwrap_or(0),
            time: self.time.or(base.time).ok_or_else(|| missing("time", "\"24h\""))?,
            max_jobs: self.max_jobs,
            setup: lines(&self.setup, &base.setup),
            sbatch: lines(&self.sbatch, &base.sbatch),
            idle: self.idle.or(base.idle).unwrap_or(Seconds(120)),
            scratch: self.scratch.clone().or(base.scratch.clone()),
        };
        let (max_jobs, poll) = (pool.max_jobs.unwrap_or(1) as u64, self.poll.map_or(1, |poll| poll.0));
        let counts = [("cpus", pool.cpus.into()), ("max_jobs", max_jobs), ("idle", pool.idle.0), ("poll", poll)];
        if let Some((key, _)) = counts.iter().find(|(_, count)| *count == 0) {
            return Err(at(key, format!("`{key}` must be at least 1")));
        }
        if pool.time.0 < 60 {
            return Err(at("time", "a bare `time` is in seconds, and Slurm gives no less than a minute".into()));
        }
        pool.sbatch.iter().try_for_each(|flag| check_flag(flag)).map_err(|message| at("sbatch", message))?;
        Ok(pool)
    }
}

fn check_flag(flag: &str) -> Result<(), String> {
    let long = flag.strip_prefix("--").and_then(|rest| rest.split('=').next());
    let short = flag.strip_prefix('-').filter(|_| long.is_none()).and_then(|rest| rest.chars().next());
    if long.is_some_and(|name| name.is_empty() || name.contains(' ')) || long.is_none() && short.is_none() {
        return Err(format!("`{flag}` is no flag; write each as one item, such as \"--constraint=icelake\""));
    }
    // sbatch takes any unambiguous start of a flag's name.
    let is_it = |name: &str, letter: Option<char>| match long {
        Some(start) => name.starts_with(start),
        None => letter == short,
    };
    match RESERVED.iter().find(|(name, letter, _)| is_it(name, *letter)) {
        Some((name, _, reason)) => Err(format!("`sbatch` may not set --{name}: {reason}")),
        None => Ok(()),
    }
}

fn span_of(document: &DeValue, path: &str) -> Option<Range<usize>> {
    let mut keys = path.split('.').filter(|key| !key.is_empty());
    let first = document.get(keys.next()?)?;
    Some(keys.try_fold(first, |value, key| value.get_ref().get(key))?.span())
}

/// The same length, with stars for whatever follows `://` on a line that may have a password.
fn without_passwords(content: &str) -> String {
    let hide = |line: &str| match line.split_once("://") {
        Some((start, rest)) if rest.contains('@') || rest.contains("password") => {
            let secret = rest.trim_end_matches(['\r', '\n']);
            format!("{start}://{}{}", "*".repeat(secret.len()), &rest[secret.len()..])
        }
        _ => line.to_owned(),
    };
    content.split_inclusive('\n').map(hide).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const SHAPE: &str = "cpus = 16\nmemory = \"64G\"\ntime = \"24h\"\n";

    fn parse(more: &str) -> Result<ClusterFile, StudyError> {
        ClusterFile::parse("/lab/cluster.toml".into(), format!("{SHAPE}{more}"))
    }

    pub fn file(more: &str) -> ClusterFile {
        parse(more).unwrap()
    }

    #[test]
    fn a_task_goes_to_the_cheapest_pool_that_fits_it() {
        let file =
            file("account = 'lab'\n[pool.gpu]\ngpus = 1\nmemory = '500G'\n[pool.big]\nmemory = '200G'\ntime = '3d'");
        let pool = |needs| file.pool_for(&needs).map(|index| file.pools[index].name());
        assert_eq!(pool(Needs::default()), Some("default"));
        assert_eq!(pool(Needs::memory(100 << 30)), Some("big"));
        assert_eq!(pool(Needs { seconds: Some(2 * 86_400), ..Needs::default() }), Some("big"));
        assert_eq!(pool(Needs { gpus: 1, ..Needs::default() }), Some("gpu"));
        assert_eq!(pool(Needs { cores: 17, ..Needs::default() }), None);
        assert!(file.pools.iter().chain([&file.coordinator]).all(|pool| pool.account.as_deref() == Some("lab")));
    }

    #[test]
    fn mistakes_come_with_their_line() {
        for (more, words) in [
            ("partiton = 'x'", ["cluster.toml:4", "`partition`"]),
            ("[pool.gpu]\ngpu = 1", ["cluster.toml:5", "`gpus`"]),
            ("[pool.big]\nmemory = 64", ["cluster.toml:5", "\"500M\""]),
            ("[pool.big]\nstore = 's3://lab'", ["cluster.toml:5", "move it above"]),
            ("[pool.short]\ntime = 30", ["cluster.toml:5", "in seconds"]),
            ("sbatch = ['--out=x.log']", ["cluster.toml:4", "--output"]),
            ("sbatch = ['-Jmine']", ["cluster.toml:4", "--job-name"]),
            ("sbatch = ['--mem-per-cpu=2G']", ["cluster.toml:4", "`memory`"]),
            ("sbatch = ['--constraint', 'icelake']", ["cluster.toml:4", "one item"]),
        ] {
            let message = parse(more).unwrap_err().0;
            assert!(words.iter().all(|word| message.contains(word)), "{message}");
        }
        assert!(
            parse("sbatch = ['--time-min=60', '--exclusive', '-Cicelake', '--nodelist=n1', '--mem-bind=local']")
                .is_ok()
        );
    }

    #[test]
    fn no_message_quotes_a_password() {
        for line in ["databse = 'postgres://me:hunter2@db/lab'", "database = 'postgres://db/lab?password=hunter2"] {
            let message = parse(line).unwrap_err().0;
            assert!(message.contains("cluster.toml:4") && !message.contains("hunter2"), "{message}");
        }
    }
}
