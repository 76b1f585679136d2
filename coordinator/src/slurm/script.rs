//! The scripts that jobs run.

use std::path::Path;

use super::environment::quoted;
use super::file::Pool;

/// What a job writes in its log when its shell ends before the program has started.
pub const SETUP_FAILED: &str = "cohortex: the job ended before its program started";

pub fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// Runs `command` in a login shell, after the user's variables and the pool's `setup`.
pub fn script(pool: &Pool, variables: &Path, command: &str) -> String {
    let mut lines = vec![
        "#!/bin/bash -l".to_owned(),
        format!("trap 'echo \"{SETUP_FAILED}\" >&2' EXIT"),
        "shopt -s execfail".to_owned(),
        format!("[[ -r {0} ]] || {{ echo 'cannot read' {0} >&2; exit 1; }}", quoted_path(variables)),
        format!(". {}", quoted_path(variables)),
    ];
    // Not `set -e`, under which the scripts of conda and of module systems end early.
    for line in &pool.setup {
        let failed = quoted(&format!("the `setup` line failed: {line}"));
        lines.push(format!("eval {} || {{ echo {failed} >&2; exit 1; }}", quoted(line)));
    }
    // With `exec`, Slurm's signals reach the program and not a shell in front of it.
    lines.push(format!("{command}\n"));
    lines.join("\n")
}

/// The last lines of a pilot's script.
pub fn worker(pool: &Pool, program: &Path, access: &Path) -> String {
    // Slurm says when a job ends from 23.02 on. Before that, only `--time-min` can make it sooner than was asked.
    let mut lines = vec![format!("left=$(({} - SECONDS))", pool.time.0.div_ceil(60) * 60)];
    if pool.sbatch.iter().any(|flag| flag.starts_with("--time-min")) {
        lines.push(r#"end=$(squeue -h -j "$SLURM_JOB_ID" -o %e) && end=$(date -d "${end:-none}" +%s) && : "${SLURM_JOB_END_TIME:=$end}""#.into());
    }
    lines.push("[[ -z ${SLURM_JOB_END_TIME-} ]] || left=$((SLURM_JOB_END_TIME - $(date +%s)))".into());
    let scratch = pool.scratch.as_deref().unwrap_or("${TMPDIR-}").replace('"', "\\\"");
    lines.push(format!("scratch=\"{scratch}\"; [[ -z $scratch ]] || mkdir -p -- \"$scratch\""));
    lines.push(format!(
        "exec {} worker --access {} --cores {} --memory {}M --gpus {} --idle {} --scratch \"${{scratch:-/tmp}}\" \
         --seconds-left \"$left\"",
        quoted_path(program),
        quoted_path(access),
        pool.cpus,
        pool.memory.0.div_ceil(1 << 20),
        pool.gpus,
        pool.idle.0,
    ));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::file::tests::file;
    use super::*;

    /// What a pilot prints when its worker is `echo`.
    fn pilot(settings: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let variables = folder.path().join("it's");
        std::fs::write(&variables, format!("export LOCAL={}", quoted_path(folder.path()))).unwrap();
        let pool = &file(settings).pools[0];
        let script = script(pool, &variables, &worker(pool, "/bin/echo".as_ref(), "/a b/$access".as_ref()));
        let output = Command::new("bash").args(["-c", &script]).env_clear().output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat())
            .unwrap()
            .replace(folder.path().to_str().unwrap(), "LOCAL")
    }

    #[test]
    fn setup_runs_first_and_scratch_is_expanded_on_the_node() {
        let printed = pilot("setup = ['export JOB=7 # why', 'SECONDS=0']\nscratch = '$LOCAL/job $JOB'");
        let start = "worker --access /a b/$access --cores 16 --memory 65536M --gpus 0 --idle 120 --scratch LOCAL/job 7";
        assert!(printed.starts_with(&format!("{start} --seconds-left 86")), "{printed}");
        assert!(pilot("scratch = '$UNSET'").contains("--scratch /tmp "));
    }

    #[test]
    fn a_failing_setup_line_stops_the_pilot_and_is_named() {
        let printed = pilot("setup = ['true', 'false && true', 'echo later']");
        assert_eq!(printed, format!("the `setup` line failed: false && true\n{SETUP_FAILED}\n"));
    }
}
