//! Running the binary as a user would, in a folder of its own.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod columns;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// These name hosts and times, so they differ from run to run.
const PROVENANCE: [&str; 4] = ["report.html", "ro-crate-metadata.json", "dataset_description.json", "lineage.cohortex"];

pub struct Lab {
    folder: tempfile::TempDir,
}

/// What a command did.
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Lab {
    /// A folder with `study` as its `study.toml`.
    pub fn new(study: &str) -> Self {
        let lab = Self { folder: tempfile::Builder::new().prefix("lab é ").tempdir().unwrap() };
        lab.write("study.toml", study);
        fs::create_dir(lab.path("scratch")).unwrap();
        lab
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Replaces `old`, which must be there, in a file.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "{path} has no {old}");
        self.write(path, text.replace(old, new))
    }

    /// `cohortex` with these arguments, split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cohortex"));
        command.args(arguments.split_whitespace()).current_dir(self.path("")).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if ["COHORTEX_", "AWS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("TMPDIR", self.path("scratch"));
        if std::env::var_os("COHORTEX_TEST_SERVERS").is_some() {
            self.use_servers(arguments, &mut command);
        }
        command
    }

    /// Gives each state folder a PostgreSQL database and an S3 store, on the servers of `deploy/test-cluster`.
    fn use_servers(&self, arguments: &str, command: &mut Command) {
        let variable =
            |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("the test servers' {name} is not set"));
        assert!(variable("AWS_ENDPOINT_URL").starts_with("http://127.0.0.1:"));
        let names = ["AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        command.envs(names.map(|name| (name, variable(name))));
        if !arguments.starts_with("run ") && !arguments.starts_with("coordinator") {
            return;
        }
        let state = arguments.split_whitespace().skip_while(|word| *word != "--state").nth(1).unwrap_or(".cohortex");
        let name = format!("lab_{:.16}", cohortex_task::Digest::of(self.path(state).as_os_str().as_encoded_bytes()));
        if !self.path(state).exists() {
            // It exists already if an earlier command was refused.
            Ran::of(Command::new("psql").args(["--command", &format!("CREATE DATABASE {name}")]));
        }
        command.arg("--database").arg(format!("postgres://lab@127.0.0.1:{}/{name}", variable("PGPORT")));
        if !arguments.contains("--store") {
            command.args(["--store", "s3://lab/store"]);
        }
    }

    pub fn cohortex(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Runs `study.toml` into `out`.
    pub fn run(&self) -> Ran {
        self.cohortex("run study.toml --out out --cores 2 --json")
    }

    pub fn start(&self, arguments: &str) -> Background {
        Background::of(&mut self.command(arguments))
    }

    /// Every file under `folder`, by its path there.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        fn visit(root: &Path, folder: &Path, files: &mut BTreeMap<String, Vec<u8>>) {
            for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    visit(root, &path, files);
                } else {
                    files.insert(path.strip_prefix(root).unwrap().to_str().unwrap().into(), fs::read(&path).unwrap());
                }
            }
        }
        let mut files = BTreeMap::new();
        visit(&self.path(folder), &self.path(folder), &mut files);
        files
    }

    /// The digests of a results folder's files, without those of its provenance.
    #[track_caller]
    pub fn results(&self, folder: &str) -> BTreeMap<String, cohortex_task::Digest> {
        let is_result = |path: &str| !path.starts_with('.') && !PROVENANCE.contains(&path);
        let files = self.files(folder).into_iter().filter(|(path, _)| is_result(path));
        let results: BTreeMap<_, _> = files.map(|(path, bytes)| (path, cohortex_task::Digest::of(&bytes))).collect();
        assert!(results.len() > 1, "{folder} has no results");
        results
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, &[])
    }

    /// Asserts the exit status, and that standard error has all of `words`.
    #[track_caller]
    pub fn exits(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }

    /// One of `total`, `executed`, `cached`, `failed` and `blocked`.
    #[track_caller]
    pub fn tasks(&self, count: &str) -> u64 {
        self.json()["tasks"][count].as_u64().unwrap()
    }
}

/// A process that ends with the test.
pub struct Background(pub Child);

impl Background {
    pub fn of(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    #[track_caller]
    pub fn status(&mut self) -> Option<i32> {
        until("the process to end", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Waits for an event. The limit only turns a hang into a failure.
#[track_caller]
pub fn until(what: &str, mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(300), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
