//! The variables that a program sees.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use cohortex_task::{Context, Result};

use crate::job::Setup;

pub const OWN_PREFIX: &str = "COHORTEX_";
const THREADS: [&str; 3] = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];
const DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// Whether a variable may hold a secret of Cohortex, its store or its database.
fn is_withheld(name: &str) -> bool {
    let is_aws_key = name.starts_with("AWS_") && ["KEY", "TOKEN", "CREDENTIAL"].iter().any(|word| name.contains(word));
    name.starts_with(OWN_PREFIX) || is_aws_key || ["PGPASSWORD", "PGPASSFILE", "DATABASE_URL"].contains(&name)
}

/// All that decides a desk's environment, which is built again only when this changes.
#[derive(PartialEq)]
pub struct Wanted {
    env: BTreeMap<String, String>,
    secrets: Vec<String>,
    cores: u32,
    gpus: Vec<String>,
    contained: bool,
}

impl Wanted {
    pub fn new(setup: &Setup, gpus: &[String]) -> Self {
        let means = &setup.means;
        let (env, secrets, contained) = (setup.env.clone(), means.secrets.clone(), means.image.is_some());
        Self { env, secrets, cores: means.needs.cores, gpus: gpus.to_vec(), contained }
    }
}

pub struct Environment {
    pub wanted: Wanted,
    /// As `NAME=value`.
    pub variables: Vec<CString>,
    pub secrets: Vec<Vec<u8>>,
}

impl Environment {
    /// `mark` is the `NAME=value` by which the task's processes are known.
    pub fn new(wanted: Wanted, tmp: &Path, out: &Path, mark: &[u8]) -> Result<Self> {
        let mut own: BTreeMap<&str, OsString> = THREADS.map(|name| (name, wanted.cores.to_string().into())).into();
        own.insert("TMPDIR", tmp.into());
        if !wanted.gpus.is_empty() || env::var_os(DEVICES).is_some() {
            own.insert(DEVICES, wanted.gpus.join(",").into());
        }
        own.extend(wanted.env.iter().map(|(name, value)| (name.as_str(), value.into())));
        let mut secrets = Vec::new();
        for name in &wanted.secrets {
            let value = env::var_os(name).with_context(|| {
                format!("the secret `{name}` is not in the worker's environment; export it before you start Cohortex")
            })?;
            secrets.push(value.clone().into_vec());
            own.insert(name, value);
        }

        let mut all: BTreeMap<_, _> =
            env::vars_os().filter(|(name, _)| !is_withheld(&name.to_string_lossy())).collect();
        all.insert("PWD".into(), out.into());
        if wanted.contained {
            // Variables pass into a container by these prefixes, and so stay off its command line.
            for runtime in ["APPTAINER", "SINGULARITY"] {
                all.extend(own.iter().map(|(name, value)| (format!("{runtime}ENV_{name}").into(), value.clone())));
                // Otherwise a shell in the container would read the values and the arguments.
                all.insert(format!("{runtime}_NO_EVAL").into(), "1".into());
            }
        } else {
            all.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
        }
        let joined = all.into_iter().map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'='));
        let variables = joined.chain([mark.to_vec()]).map(CString::new).collect::<Result<_, _>>()?;
        Ok(Self { wanted, variables, secrets })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_passwords_are_withheld_but_settings_are_not() {
        for name in ["COHORTEX_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD"]
        {
            assert!(is_withheld(name), "{name}");
        }
        assert!(!is_withheld("AWS_REGION") && !is_withheld("PATH"));
    }
}
