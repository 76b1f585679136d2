//! The parameters that say which foci to read.

use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

/// Declares a step's struct with these parameters first. `flatten` would lose the positions of errors.
macro_rules! step_with_foci {
    ($(#[$help:meta])* pub struct $step:ident { $($fields:tt)* }) => {
        $(#[$help])*
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub struct $step {
            /// Files of coordinates: `.json` is NIMADS, `.tsv`, `.csv` and `.xlsx` a table, all else Sleuth text.
            ///
            /// A table has a row per focus with `experiment`, `x`, `y` and `z`, and optionally `subjects` and `space`.
            /// In `meta.ale`, `{ name = files }` makes a group of each entry.
            foci: $crate::foci::OrNamed<cohortex_task::List<cohortex_task::Input>, cohortex_task::List<cohortex_task::Input>>,
            /// A volume whose non-zero voxels are analysed, and whose grid the results take. Default: grey matter at 2 mm.
            mask: Option<cohortex_task::Input>,
            /// The space of the mask and the results. Foci in the other space are converted.
            #[serde(default)]
            space: $crate::foci::Space,
            /// Which of Lancaster's transforms converts between the spaces.
            #[serde(default)]
            transform: $crate::foci::Transform,
            /// The space of foci that state none.
            default_space: Option<$crate::foci::Space>,
            /// The sample size of experiments that state none.
            default_subjects: Option<f64>,
            /// One kernel width for all experiments, in millimetres. Default: by each one's sample size.
            fwhm: Option<f64>,
            /// Which experiments to use: an expression on the columns of `experiments.tsv` and a table's other columns.
            #[serde(rename = "where")]
            condition: Option<cohortex_formats::expr::Expr>,
            $($fields)*
        }

        impl $step {
            fn reading(&self) -> $crate::foci::Reading {
                $crate::foci::Reading {
                    space: self.space,
                    transform: self.transform,
                    default_space: self.default_space,
                    default_subjects: self.default_subjects,
                    fwhm: self.fwhm,
                    condition: self.condition.clone(),
                }
            }
        }
    };
}

pub(crate) use step_with_foci;

/// A parameter that is a plain value or a table of named ones.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum OrNamed<P, N> {
    Plain(P),
    Named(IndexMap<String, N>),
}

// By hand, because an untagged enum would replace the value's error with one that says nothing.
impl<'de, P: Deserialize<'de>, N: Deserialize<'de>> Deserialize<'de> for OrNamed<P, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<P, N>(PhantomData<(P, N)>);

        impl<'de, P: Deserialize<'de>, N: Deserialize<'de>> de::Visitor<'de> for Either<P, N> {
            type Value = OrNamed<P, N>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a file, a reference or a table such as `{ name = ... }`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                P::deserialize(text.into_deserializer()).map(OrNamed::Plain)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                P::deserialize(SeqAccessDeserializer::new(items)).map(OrNamed::Plain)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                IndexMap::deserialize(MapAccessDeserializer::new(table)).map(OrNamed::Named)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}
