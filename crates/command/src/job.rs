//! One call of the program. These types are the key of work that may have taken weeks: a change to how they are
//! written reruns it, so a new field must be skipped when it is empty.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cohortex_task::{Blob, Digest, Io, Job, Later, Needs, Random, Result, Role, Series, Unkeyed};
use serde::{Deserialize, Serialize};

use crate::execute::execute;
use crate::template::Argument;

/// A file or folder that the program is given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry(pub Rc<str>, pub Content);

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    File(Blob),
    /// A folder that a task made, as its manifest.
    Packed(Blob),
    /// A user's folder, as files named by their paths in it.
    Folder(Rc<[Entry]>),
    /// A folder with only these paths.
    Gathered(Rc<[Entry]>),
}

/// What stands for the code that runs.
#[derive(Clone, Serialize, Deserialize)]
pub enum Code {
    Version(String),
    Program(Digest),
    Image(Digest),
    /// The program is one of the inputs.
    Input,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Image {
    File(Entry),
    /// Such as `docker://`, which Apptainer fetches.
    Address(String),
}

/// What all of a step's calls have in common.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    pub means: Unkeyed<Means>,
}

/// What a call needs that is not part of its key.
#[derive(Serialize, Deserialize)]
pub struct Means {
    pub needs: Needs,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Later<Image>>,
}

/// Each placeholder with one of its paths; those with several come several times, in order.
pub type Inputs = Rc<[(Rc<str>, Later<Entry>)]>;

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub arguments: Rc<[Argument]>,
    pub inputs: Inputs,
    pub code: Later<Code>,
    /// Only if the command has `{seed}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seeds: Option<Random>,
    pub setup: Rc<Setup>,
}

/// A file, or a folder's manifest if the flag is set.
#[derive(Clone, Serialize, Deserialize)]
pub struct Output(pub Blob, pub bool);

impl Job for Call {
    const OP: &str = "command";
    const ROLE: Role = Role::Program;
    /// The outputs, then standard output.
    type Out = Vec<Output>;

    fn needs(&self) -> Needs {
        self.setup.means.needs
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        execute(self, 0..1, io)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Permutations {
    pub call: Call,
    pub block: u64,
}

impl Series for Permutations {
    const OP: &str = "command.permutations";
    const ROLE: Role = Role::Program;
    type Out = Vec<Output>;

    fn block(&self) -> u64 {
        self.block
    }

    fn needs(&self) -> Needs {
        self.call.needs()
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Self::Out> {
        execute(&self.call, draws, io)
    }
}

#[cfg(test)]
mod tests {
    use cohortex_task::encoding::identity;

    use super::*;

    fn call(needs: Needs, secrets: Vec<String>) -> Call {
        let script = Entry("mean.awk".into(), Content::File(Blob::inline("{ print }".into())));
        Call {
            arguments: ["awk", "-f", "{script}"].map(Argument::new).into(),
            inputs: [("script".into(), Later::ready(script))].into(),
            code: Later::ready(Code::Version("1".into())),
            seeds: Some(Random::new(1, "seed")),
            setup: Rc::new(Setup {
                env: [("LANG".into(), "C".into())].into(),
                outputs: vec!["fit.tsv".into()],
                stdout: Some("log.txt".into()),
                means: Unkeyed(Means { needs, secrets, image: None }),
            }),
        }
    }

    #[test]
    fn the_key_is_pinned_and_free_of_needs_and_secrets() {
        let key = identity(&call(Needs::default(), vec![]));
        assert_eq!(format!("{key:.16}"), "87c39021f956e8eb");
        assert_eq!(identity(&call(Needs::memory(1 << 30), vec!["TOKEN".into()])), key);
    }
}
