//! A user's folder on a cluster, with a study that can be held halfway.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use cohortex_task::Digest;
use serde_json::Value;

use crate::servers::Server;
use crate::support::{Background, Lab, Ran, until};

pub const RUN: &str = "run study.toml --out out --cluster cluster.toml --json";
pub const ONE_NODE: &str = "cpus = 2\nmemory = '1G'\ntime = '10m'\nmax_jobs = 1";

const STUDY: &str = r#"
[step.draw]
use = "command"
inputs = { script = "draw.sh", size = "sub-{subject}.txt" }
command = ["sh", "{script}", "{subject}", "{size}", "{seed}"]
stdout = "draws.tsv"

[step.total]
use = "command"
each = []
inputs = { draws = "@draw" }
command = ["awk", "{ sum += $2 } END { print sum }", "{draws}"]
stdout = "total.txt"
"#;

/// Subjects are ranked by their first start. The first two pass, and the others wait for the file `go`. A test may add
/// a `mischief` for any rank. Each table is large enough to go through the store.
const DRAW: &str = r#"
rank=1
until ln -s $1 "$LAB/rank-$rank" 2> /dev/null || [ $(readlink "$LAB/rank-$rank") = $1 ]; do rank=$((rank + 1)); done
echo $rank >> "$LAB/started"
while [ $rank -gt 2 ] && [ ! -e "$LAB/go" ]; do sleep 0.5; done
[ ! -e "$LAB/mischief-$rank" ] || . "$LAB/mischief-$rank"
echo draw
seq $3 $(($3 + $(cat "$2")))
"#;

pub struct Site {
    pub slurm: Server,
    pub postgres: Option<Server>,
    pub s3: Option<Server>,
    /// Last, so that it is removed when the nodes have stopped.
    pub lab: Lab,
}

impl Site {
    /// With SQLite and a folder, and without `sacct`.
    pub fn plain(cluster: &str) -> Self {
        Self::new(Server::new("slurm", &[]), cluster)
    }

    pub fn with_accounting(cluster: &str) -> Self {
        Self::new(Server::new("slurm", &["--accounting"]), cluster)
    }

    /// With PostgreSQL and S3.
    pub fn full(cluster: &str) -> Self {
        Self::plain(cluster).with_services()
    }

    fn new(slurm: Server, cluster: &str) -> Self {
        let lab = Lab::new(STUDY);
        let cluster = format!("host = '127.0.0.1'\npoll = 1\nscratch = '$LAB/scratch'\n{cluster}\n");
        lab.write("draw.sh", DRAW).write("cluster.toml", cluster);
        for subject in 1..=6 {
            lab.write(&format!("sub-{subject}.txt"), (2000 + subject).to_string());
        }
        Self { slurm, postgres: None, s3: None, lab }
    }

    pub fn with_services(mut self) -> Self {
        (self.postgres, self.s3) = (Some(Server::new("postgres", &[])), Some(Server::new("s3", &[])));
        self.set(&format!("database = '{}'\nstore = 's3://lab/store'", self.variable("DATABASE_URL")));
        self
    }

    /// Adds lines at the top of the cluster file.
    pub fn set(&self, lines: &str) {
        self.lab.write("cluster.toml", format!("{lines}\n{}", self.lab.read("cluster.toml")));
    }

    fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        let servers = [&self.slurm].into_iter().chain(&self.postgres).chain(&self.s3);
        servers.flat_map(|server| &server.variables).map(|(name, value)| (name, value))
    }

    pub fn variable(&self, name: &str) -> &str {
        self.variables().find(|(known, _)| *known == name).unwrap().1
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(arguments);
        command.envs(self.variables()).env("LAB", self.lab.path(""));
        command
    }

    pub fn cohortex(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// What it says goes to the file `said`.
    pub fn start(&self, command: &mut Command) -> Background {
        let said = File::options().create(true).append(true).open(self.lab.path("said")).unwrap();
        Background(command.stdout(said.try_clone().unwrap()).stderr(said).spawn().unwrap())
    }

    /// What a line of shell prints, with the servers' variables set.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        let mut command = Command::new("bash");
        command.args(["-e", "-o", "pipefail", "-c", line]).envs(self.variables()).current_dir(self.lab.path(""));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// The ids of the jobs that hold or await a node.
    pub fn jobs(&self) -> Vec<String> {
        self.shell("squeue -h -t PENDING,RUNNING -o %i -S i").lines().map(String::from).collect()
    }

    /// One log for each pilot that has started.
    pub fn pilots_started(&self) -> usize {
        self.lab.files(".cohortex/slurm/logs").len()
    }

    /// How often each subject's program has started, by rank.
    pub fn starts(&self) -> [usize; 6] {
        let started = fs::read_to_string(self.lab.path("started")).unwrap_or_default();
        std::array::from_fn(|index| started.lines().filter(|id| *id == (index + 1).to_string()).count())
    }

    pub fn status(&self) -> Value {
        // Asked through the access file, so that the question never takes the state from a coordinator that starts.
        serde_json::from_str(&self.cohortex("status --json --access .cohortex/client.access").stdout)
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_reason(&self, words: &str) {
        self.until(words, || self.status()["waiting"].to_string().contains(words));
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut happened: impl FnMut() -> bool) {
        until(what, || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            happened()
        });
    }

    /// Until two subjects are committed and two more are running.
    pub fn await_halfway(&self) {
        self.until("four starts", || self.starts().iter().sum::<usize>() >= 4);
        self.until("two commits", || self.status()["tasks"]["executed"] == 2);
    }

    pub fn halfway(&self) -> Background {
        let run = self.start(&mut self.command(RUN));
        self.await_halfway();
        run
    }

    pub fn go(&self) {
        self.lab.write("go", "");
    }

    /// Lets the run finish, and asserts all that no disturbance may change.
    #[track_caller]
    pub fn finish(&self, mut run: Background) {
        self.go();
        assert_eq!(run.status(), Some(0));
        self.assert_undisturbed();
    }

    #[track_caller]
    pub fn assert_undisturbed(&self) {
        assert_eq!(self.jobs(), [""; 0], "an allocation outlived the run");
        assert_eq!(self.starts()[..2], [1, 1], "a committed task ran again");
        assert_eq!(self.lab.results("out"), self.local_results());
    }

    /// Of the same study on this machine, with nothing held or harmed.
    pub fn local_results(&self) -> BTreeMap<String, Digest> {
        self.lab.write("calm/go", "");
        Ran::of(self.command("run study.toml --out local --state calm/state").env("LAB", self.lab.path("calm"))).ok();
        self.lab.results("local")
    }

    pub fn await_empty_scratch(&self) {
        self.until("an empty scratch folder", || self.lab.path("scratch").read_dir().unwrap().count() == 0);
    }

    /// The outcomes of the latest run's attempts that did not succeed.
    pub fn setbacks(&self) -> Vec<String> {
        let logs = self.cohortex("logs --json").ok().json();
        logs["attempts"].as_array().unwrap().iter().map(|attempt| attempt["outcome"].as_str().unwrap().into()).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["said", ".cohortex/coordinator.log"]
                .map(|name| (name.into(), fs::read(self.lab.path(name)).unwrap_or_default()));
            for (name, log) in self.lab.files(".cohortex/slurm/logs").into_iter().chain(logs) {
                eprintln!("--- {name}\n{}", String::from_utf8_lossy(&log));
            }
            // A detached coordinator would wait for ever.
            self.cohortex("cancel --access .cohortex/client.access");
        }
    }
}
