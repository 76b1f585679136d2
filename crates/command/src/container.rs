//! The command line that runs a program in an image.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cohortex_task::{Context, Result};

use crate::desk::Folders;
use crate::program;

/// Each bind is a mount, and mounts are slow. Past this many files, their folders are bound.
const MOST_FILE_BINDS: usize = 64;

pub fn runtime() -> Result<PathBuf> {
    program::find("apptainer", None).or_else(|_| program::find("singularity", None)).ok().context(
        "`container` needs `apptainer` or `singularity` on the worker's PATH; on a cluster, load it under `setup`",
    )
}

/// What goes before the program's own arguments. `targets` are the files that the staged inputs link to.
pub fn prelude(runtime: &Path, image: &OsStr, folders: &Folders, targets: &[PathBuf], gpus: bool) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = vec![runtime.into()];
    arguments.extend(["exec", "--cleanenv", "--no-home"].into_iter().chain(gpus.then_some("--nv")).map(Into::into));
    for path in read_only(targets).into_iter().chain([&*folders.inputs]) {
        arguments.extend(bind(path, false));
    }
    arguments.extend([bind(&folders.out, true), bind(&folders.tmp, true)].into_iter().flatten());
    arguments.extend(["--pwd".into(), folders.out.clone().into(), image.into()]);
    arguments
}

/// The targets, or as few of the folders above them as it takes, short of the root's own.
fn read_only(targets: &[PathBuf]) -> BTreeSet<&Path> {
    let mut paths: BTreeSet<&Path> = targets.iter().map(PathBuf::as_path).collect();
    let depth = |path: &Path| path.components().count();
    while paths.len() > MOST_FILE_BINDS {
        let Some(deepest) = paths.iter().map(|path| depth(path)).max().filter(|&deepest| deepest > 3) else { break };
        let raised = paths.into_iter().map(|path| path.parent().filter(|_| depth(path) == deepest).unwrap_or(path));
        paths = raised.collect();
    }
    paths
}

fn bind(path: &Path, writable: bool) -> [OsString; 2] {
    let path = path.to_string_lossy();
    if !path.contains([',', ':', '"', '\\']) {
        return ["--bind".into(), format!("{path}:{path}:{}", if writable { "rw" } else { "ro" }).into()];
    }
    // Only this newer flag can quote a path.
    let (path, mode) = (path.replace('"', "\"\""), if writable { "" } else { ",ro" });
    ["--mount".into(), format!("type=bind,\"source={path}\",\"destination={path}\"{mode}").into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_files_are_bound_by_their_folders() {
        let files = |count| (0..count).map(|n| format!("/lab/bids/sub-0{}/scan-{n}.nii", n % 2).into());
        assert_eq!(read_only(&files(10).collect::<Vec<PathBuf>>()).len(), 10);
        let expected = ["/lab/bids/sub-00", "/lab/bids/sub-01"].map(Path::new).into();
        assert_eq!(read_only(&files(500).collect::<Vec<PathBuf>>()), expected);
    }
}
