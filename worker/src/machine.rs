//! What this machine has to give.

use std::fs::read_to_string;
use std::path::Path;

/// Within the affinity mask and the cgroup's quota.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

/// The least of the machine's memory and the limits of the cgroups around this process.
pub fn memory() -> u64 {
    // SAFETY: `sysconf` only reads.
    let installed = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 };
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit =
            |group: &Path| read_to_string(format!("{root}{}/{file}", group.display())).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.fold(installed, u64::min)
}

/// The devices that `CUDA_VISIBLE_DEVICES` grants, else all that the driver has.
pub fn gpus() -> Vec<String> {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(devices) => devices.split(',').filter(|id| !id.is_empty() && *id != "-1").map(str::to_owned).collect(),
        Err(_) => {
            let count = std::fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
            (0..count).map(|device| device.to_string()).collect()
        }
    }
}

pub fn processor() -> String {
    let described = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = described.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
