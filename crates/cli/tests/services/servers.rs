//! The servers of `deploy/test-cluster`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// It ends when dropped, and with the test's process.
pub struct Server {
    script: &'static str,
    arguments: &'static [&'static str],
    folder: tempfile::TempDir,
    process: Option<Child>,
    /// What its clients need.
    pub variables: Vec<(String, String)>,
}

impl Server {
    pub fn new(script: &'static str, arguments: &'static [&'static str]) -> Self {
        // PostgreSQL runs as a user of its own, and Slurm's sockets need a short path.
        let open = std::fs::Permissions::from_mode(0o711);
        let folder = tempfile::Builder::new().prefix(script).permissions(open).tempdir_in("/tmp").unwrap();
        let mut server = Self { script, arguments, folder, process: None, variables: Vec::new() };
        server.start();
        let lines = std::fs::read_to_string(server.path("env")).unwrap();
        let variable = |line: &str| line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        server.variables = lines.lines().filter_map(variable).collect();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&mut self) {
        let mut command = Command::new(repository().join("deploy/test-cluster").join(self.script));
        command.arg(self.folder.path()).args(self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let process = self.process.insert(command.spawn().unwrap());
        let said = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok).next();
        assert_eq!(said.as_deref(), Some("ready"), "{} did not start; its reason is on standard error", self.script);
    }

    pub fn stop(&mut self) {
        // Waiting closes its standard input, which is what ends it.
        if let Some(mut process) = self.process.take() {
            process.wait().unwrap();
        }
    }

    pub fn signal(&self, daemon: &str, signal: i32) {
        let id = std::fs::read_to_string(self.path(&format!("{daemon}.pid"))).unwrap().trim().parse().unwrap();
        // SAFETY: takes no pointer. The daemon is a live child of this server's script.
        assert_eq!(unsafe { libc::kill(id, signal) }, 0);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
