//! Inputs as the study file writes them, and the files that they turn out to mean.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::host::Origin;
use crate::{Blob, Blocked, File, Label, Labels, Later, Unkeyed, encoding};

/// A file, a pattern with `{subject}`, `{session}` or `{run}`, or a reference: `@step` or `@step/result`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Input(pub String);

impl Input {
    /// The step and result that it refers to.
    pub fn reference(&self) -> Option<(&str, Option<&str>)> {
        let target = self.0.strip_prefix('@')?;
        Some(target.split_once('/').map_or((target, None), |(step, result)| (step, Some(result))))
    }
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some((step, _)) = self.reference() {
            encoding::note_reference(step);
        }
        serializer.serialize_str(&self.0)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a parameter takes, which picks between a step's results of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Table,
    Volume,
    Array,
    /// Any file.
    File,
    FileOrFolder,
}

/// A list parameter, for which one value will do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("List_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Vec<T>>(), generator.subschema_for::<T>()] })
    }
}

// By hand, because an untagged enum would replace the item's error with one that says nothing.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany<T>(PhantomData<T>);

        fn one<'de, T: Deserialize<'de>, D: Deserializer<'de>>(item: D) -> Result<Vec<T>, D::Error> {
            T::deserialize(item).map(|item| vec![item])
        }

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value or a list")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
                one(MapAccessDeserializer::new(table))
            }

            fn visit_str<E: de::Error>(self, value: &str) -> Result<Vec<T>, E> {
                one(value.into_deserializer())
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Vec<T>, E> {
                one(value.into_deserializer())
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Vec<T>, E> {
                one(value.into_deserializer())
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Vec<T>, E> {
                one(value.into_deserializer())
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<Vec<T>, E> {
                one(value.into_deserializer())
            }
        }
        deserializer.deserialize_any(OneOrMany(PhantomData)).map(Self)
    }
}

/// One file or folder that an input matched: the user's, or another step's result.
#[derive(Clone)]
pub struct Source {
    pub labels: Labels,
    /// The model and grid point of a `command`'s result, as column and value.
    pub variant: Rc<[(String, String)]>,
    /// The path under `data`, or under the results folder.
    pub path: Rc<str>,
    pub variable: Option<Rc<str>>,
    /// Whether it is a folder of the user's.
    pub is_folder: bool,
    pub origin: Rc<dyn Origin>,
}

impl Source {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }

    /// Whether the name ends so, in any letter case.
    pub fn ends_with(&self, ending: &str) -> bool {
        self.name().to_ascii_lowercase().ends_with(ending)
    }

    /// The content; for a result that is a folder, an encoded `Vec<(String, Blob)>` of its files.
    pub fn blob(&self) -> Later<Blob> {
        self.origin.blob()
    }

    pub fn file(&self) -> Later<File> {
        let (name, shown) = (self.name().to_owned(), Unkeyed(self.path.to_string()));
        let variable = self.variable.as_deref().map(str::to_owned);
        self.blob().map(move |blob| File { blob: blob.clone(), name, variable, shown })
    }

    /// A companion. Beside a user's file, `name` is a relative path. Beside a result, it is a result of the same
    /// step, without `run-<id>_`: the run's, else the subject's, else the group's.
    pub fn beside(&self, name: &str) -> Option<Source> {
        self.origin.beside(self, name)
    }

    pub fn is_result(&self) -> bool {
        self.origin.is_result()
    }

    /// The files at any depth in a user's folder.
    pub fn contents(&self) -> anyhow::Result<Vec<Source>> {
        self.origin.contents(self)
    }
}

/// All that an input matched, without the subjects and runs that the step leaves out.
pub struct Matches {
    pub input: Input,
    /// Each subject's files in the order of their runs, or why the step referred to made none.
    pub subjects: BTreeMap<Label, Result<Vec<Source>, Blocked>>,
    /// Files without a subject, such as a group result.
    pub shared: Vec<Source>,
}
