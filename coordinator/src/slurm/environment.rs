//! How a job gets the user's variables without Slurm seeing them.
//!
//! Slurm copies the environment of `sbatch` into its spool, and sites may keep it in their accounts. Nobody can tell
//! which variables are secret, so `sbatch` gets only those that it needs, and the job reads the rest from an
//! owner-only file.

use std::env;
use std::ffi::OsString;

const FOR_SLURM: [&str; 13] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SBATCH_CLUSTERS",
];

/// The `SBATCH_*` defaults that say where a job goes. The others could undo what Cohortex asks for.
const PLACEMENT: [&str; 6] = ["ACCOUNT", "PARTITION", "QOS", "RESERVATION", "CONSTRAINT", "WCKEY"];

/// These describe this login, machine or job, and would be wrong in another.
const LOCAL_PREFIXES: [&str; 8] = ["SLURM", "SRUN_", "SQUEUE_", "SSH_", "XDG_RUNTIME", "XDG_SESSION", "BASH", "DBUS_"];
const LOCAL: [&str; 21] = [
    "_",
    "COHORTEX_COORDINATOR_JOB",
    "COHORTEX_DETACHED",
    "CUDA_VISIBLE_DEVICES",
    "DISPLAY",
    "ENVIRONMENT",
    "EUID",
    "GPU_DEVICE_ORDINAL",
    "HOST",
    "HOSTNAME",
    "OLDPWD",
    "PPID",
    "PWD",
    "ROCR_VISIBLE_DEVICES",
    "SECONDS",
    "SHELLOPTS",
    "SHLVL",
    "TMOUT",
    "TMP",
    "TMPDIR",
    "UID",
];

/// A worker must not be able to reach the database, or to submit.
const COORDINATORS_OWN: [&str; 4] = ["PGPASSWORD", "DATABASE_URL", "COHORTEX_DATABASE", "COHORTEX_TOKEN"];

pub fn for_slurm() -> impl Iterator<Item = (OsString, OsString)> {
    let is_needed = |name: &str| {
        FOR_SLURM.contains(&name) || name.strip_prefix("SBATCH_").is_some_and(|key| PLACEMENT.contains(&key))
    };
    env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_needed))
}

/// Shell lines that set this process's variables.
pub fn for_job(is_coordinator: bool) -> String {
    let text = |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
    exports(env::vars_os().filter_map(text), is_coordinator)
}

fn exports(variables: impl Iterator<Item = (String, String)>, is_coordinator: bool) -> String {
    let travels = |name: &str| {
        let is_a_shell_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        let is_local = LOCAL.contains(&name) || LOCAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        is_a_shell_name && !is_local && (is_coordinator || !COORDINATORS_OWN.contains(&name))
    };
    let line = |(name, value): (String, String)| format!("export {name}={}\n", quoted(&value));
    variables.filter(|(name, _)| travels(name)).map(line).collect()
}

/// One word for a shell, whatever it holds.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_the_users_variables_as_text_and_none_of_this_job() {
        let variables =
            [("TOKEN", "it's $(x)\n"), ("SLURM_JOB_ID", "7"), ("TMPDIR", "/x"), ("PGPASSWORD", "p"), ("f%%", "() {}")];
        let lines = exports(variables.into_iter().map(|(name, value)| (name.into(), value.into())), false);
        assert_eq!(lines, "export TOKEN='it'\\''s $(x)\n'\n");
    }
}
