//! Sees to it that when memory runs out, the program to blame is ended and the worker is not.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, fs, mem};

use cohortex_task::Node;
use libc::pid_t;

use super::family;

/// Slurm ends a whole allocation that passes its memory, so a program is ended at this share of it.
const SAFE_SHARE: f64 = 0.95;

/// The bytes that each running program holds, and how many of them were not granted.
fn holdings() -> MutexGuard<'static, BTreeMap<pid_t, (u64, u64)>> {
    static HOLDINGS: Mutex<BTreeMap<pid_t, (u64, u64)>> = Mutex::new(BTreeMap::new());
    HOLDINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Watch {
    granted: u64,
    pub peak: u64,
    /// From the first look on: the program, and the kernel's count of kills for want of memory.
    seen: Option<(pid_t, Option<u64>)>,
    next_look: Duration,
}

impl Watch {
    pub fn new(node: &dyn Node) -> Self {
        Self { granted: node.memory(), peak: 0, seen: None, next_look: Duration::ZERO }
    }

    /// Whether the allocation is nearly full, and this program is the furthest past what it was granted.
    pub fn must_end(&mut self, program: pid_t, age: Duration) -> bool {
        static ALLOCATION: LazyLock<Option<u64>> = LazyLock::new(|| {
            env::var("SLURM_MEM_PER_NODE").ok()?.parse::<u64>().ok().filter(|&mb| mb > 0).map(|mb| mb << 20)
        });
        if age < self.next_look {
            return false;
        }
        self.next_look = age + (age / 16).min(Duration::from_millis(500));
        self.seen.get_or_insert_with(|| (program, kernel_kills()));

        let mut held = 0;
        let family = family::tree(program);
        for id in &family {
            // Makes the kernel pick a program before the worker. It fails only for a process that has just ended.
            let _ = fs::write(format!("/proc/{id}/oom_score_adj"), "500");
            held += resident(&format!("/proc/{id}/status"), "VmRSS:").unwrap_or_default();
        }
        if family.len() > 1 && held > self.granted && ALLOCATION.is_some() {
            // Slower, but counts once the pages that forked processes share.
            let shares = family.iter().map(|id| resident(&format!("/proc/{id}/smaps_rollup"), "Pss:"));
            held = shares.flatten().reduce(|a, b| a + b).unwrap_or(held);
        }
        self.peak = self.peak.max(held);

        let excess = held.saturating_sub(self.granted);
        let mut holdings = holdings();
        holdings.insert(program, (held, excess));
        let is_worst = excess > 0 && holdings.values().all(|&(_, other)| other <= excess);
        is_worst
            && ALLOCATION.is_some_and(|limit| {
                let worker = resident("/proc/self/status", "VmRSS:").unwrap_or_default();
                (worker + holdings.values().map(|(held, _)| held).sum::<u64>()) as f64 > SAFE_SHARE * limit as f64
            })
    }

    /// The kernel's figure for a child starts at its parent's size, so it counts only above that.
    pub fn final_peak(&mut self, usage: &libc::rusage) -> u64 {
        if self.seen.is_some() {
            // SAFETY: zeroes are a valid `rusage`, which the call fills.
            let own = unsafe {
                let mut own: libc::rusage = mem::zeroed();
                libc::getrusage(libc::RUSAGE_SELF, &mut own);
                own
            };
            if usage.ru_maxrss > own.ru_maxrss {
                self.peak = self.peak.max(usage.ru_maxrss as u64 * 1024);
            }
        }
        self.peak
    }

    /// Whether a program that failed did so because the kernel killed it or a child for want of memory.
    pub fn kernel_killed(&self, by_sigkill: bool) -> bool {
        let Some((_, Some(before))) = self.seen else { return false };
        (by_sigkill || !COUNTERS.is_empty()) && kernel_kills().is_some_and(|now| now > before)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((program, _)) = self.seen {
            holdings().remove(&program);
        }
    }
}

/// The number after `label` in one of the kernel's lists.
fn field(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

fn resident(file: &str, label: &str) -> Option<u64> {
    field(&fs::read_to_string(file).ok()?, label).map(|kibibytes| kibibytes * 1024)
}

/// The files in which the worker's own control group counts its kills, in versions 1 and 2.
static COUNTERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let counter = |line: &str| match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some(format!("/sys/fs/cgroup{path}/memory.events").into()),
        ("memory", path) => Some(format!("/sys/fs/cgroup/memory{path}/memory.oom_control").into()),
        _ => None,
    };
    groups.lines().filter_map(counter).filter(|file: &PathBuf| file.exists()).collect()
});

/// Of the worker's control group, or else of the whole machine.
fn kernel_kills() -> Option<u64> {
    field(&fs::read_to_string(COUNTERS.first().map_or("/proc/vmstat".as_ref(), PathBuf::as_path)).ok()?, "oom_kill ")
}
