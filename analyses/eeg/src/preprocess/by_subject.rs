//! A list that is the same for everybody, or given subject by subject.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use cohortex_task::{Cx, Label, List, Matches, Result, invalid, suggestion};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Serialize)]
#[serde(untagged)]
pub enum BySubject<T> {
    All(List<T>),
    Each(BTreeMap<String, List<T>>),
}

impl<T> Default for BySubject<T> {
    fn default() -> Self {
        Self::All(List::default())
    }
}

impl<T: Clone> BySubject<T> {
    pub fn values(&self) -> Vec<T> {
        match self {
            Self::All(values) => values.to_vec(),
            Self::Each(subjects) => subjects.values().flat_map(|values| values.to_vec()).collect(),
        }
    }

    pub fn of(&self, subject: Option<&Label>) -> Vec<T> {
        match self {
            Self::All(values) => values.to_vec(),
            Self::Each(subjects) => {
                let own = subjects.iter().filter(|(id, _)| Some(&Label::subject(id)) == subject);
                own.flat_map(|(_, values)| values.to_vec()).collect()
            }
        }
    }

    /// A misspelt id would otherwise leave that subject's list unused, unseen.
    pub fn check_subjects(&self, cx: &Cx, key: &str, recording: &Matches) -> Result<()> {
        let Self::Each(subjects) = self else { return Ok(()) };
        let known = || recording.subjects.keys();
        for (id, subject) in subjects.keys().map(|id| (id, Label::subject(id))) {
            let is_expected = cx.membership().has_subject(&subject) || known().any(|known| known.same_number(&subject));
            if is_expected && !recording.subjects.contains_key(&subject) {
                let nearest = suggestion(&subject, known().map(|known| &**known));
                return Err(invalid(
                    format!("{key}.{id}"),
                    format!("`{}` has no subject `{id}`{nearest}", recording.input),
                ));
            }
        }
        Ok(())
    }
}

impl<T: JsonSchema> JsonSchema for BySubject<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("BySubject_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let forms = [
            generator.subschema_for::<Vec<T>>(),
            generator.subschema_for::<T>(),
            generator.subschema_for::<BTreeMap<String, List<T>>>(),
        ];
        json_schema!({ "anyOf": forms })
    }
}

// By hand, because an untagged enum would replace the item's error with one that says nothing.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for BySubject<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Forms<T> {
            type Value = BySubject<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list, or one for each subject: `{ \"03\" = [...] }`")
            }

            fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
                List::deserialize(value.into_deserializer()).map(BySubject::All)
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
                List::deserialize(value.into_deserializer()).map(BySubject::All)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, values: A) -> Result<Self::Value, A::Error> {
                List::deserialize(SeqAccessDeserializer::new(values)).map(BySubject::All)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, subjects: A) -> Result<Self::Value, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(subjects)).map(BySubject::Each)
            }
        }
        deserializer.deserialize_any(Forms(PhantomData))
    }
}
