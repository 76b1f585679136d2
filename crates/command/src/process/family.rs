//! Finds the processes that a program started, even those that left its process group.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use libc::pid_t;

use super::signal;

/// A variable for the programs that run under `folder`, which their children inherit.
pub fn mark(folder: &Path) -> Vec<u8> {
    [b"COHORTEX_TASK=", folder.as_os_str().as_bytes(), b"/"].concat()
}

fn numbered(folder: &str) -> impl Iterator<Item = pid_t> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn everyone() -> Vec<pid_t> {
    numbered("/proc").collect()
}

/// The processes that may have begun after `elder`, which began `age` ago. Ids count up, so after a short task
/// that is few or none.
pub fn younger_than(elder: pid_t, age: Duration) -> Vec<pid_t> {
    static LOAD: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());
    let newest = || {
        let mut line = [0; 128];
        let length = LOAD.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split_whitespace().next_back()?.parse::<pid_t>().ok()
    };
    match newest() {
        Some(newest) if age.as_secs() == 0 && (elder..elder + 512).contains(&newest) => (elder + 1..=newest).collect(),
        _ => everyone(),
    }
}

/// Kills the candidates whose mark starts with `mark`, and looks again in case they had new children meanwhile.
pub fn kill_marked(mark: &[u8], candidates: impl Fn() -> Vec<pid_t>) {
    let is_marked = |id: &pid_t| {
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable.starts_with(mark))
    };
    for _ in 0..100 {
        if candidates().into_iter().filter(|&id| signal(id, 0) && is_marked(&id) && signal(id, libc::SIGKILL)).count()
            == 0
        {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A process and all below it.
pub fn tree(root: pid_t) -> Vec<pid_t> {
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&parent) = found.get(next) {
        for thread in numbered(&format!("/proc/{parent}/task")) {
            let children = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|id| id.parse::<pid_t>().ok()));
        }
        next += 1;
    }
    found
}
