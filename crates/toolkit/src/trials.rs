//! The parameter `trials`: further columns, joined to the events by position.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use cohortex_formats::table::{Column, Table, same_value};
use cohortex_task::{Cx, File, Input, Io, Kind, Label, Later, Matches, Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::rows::Part;
use crate::{TABLE_MEMORY, read_table};

/// Columns that differ between two recorders of the same trials.
const CLOCKS: [&str; 3] = ["onset", "duration", "sample"];

/// The parameter: a table, a list of them, or named ones whose columns become `<name>_<column>`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum TrialInputs {
    Plain(Vec<Input>),
    Named(BTreeMap<String, Input>),
}

impl Default for TrialInputs {
    fn default() -> Self {
        Self::Plain(Vec::new())
    }
}

impl<'de> Deserialize<'de> for TrialInputs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;

        impl<'de> de::Visitor<'de> for Forms {
            type Value = TrialInputs;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a table's file or reference, a list of them, or `{ name = \"...\" }`")
            }

            fn visit_str<E: de::Error>(self, input: &str) -> Result<TrialInputs, E> {
                Ok(TrialInputs::Plain(vec![Input(input.into())]))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, inputs: A) -> Result<TrialInputs, A::Error> {
                Deserialize::deserialize(SeqAccessDeserializer::new(inputs)).map(TrialInputs::Plain)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, inputs: A) -> Result<TrialInputs, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(inputs)).map(TrialInputs::Named)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

impl JsonSchema for TrialInputs {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Trials".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [
            generator.subschema_for::<Input>(),
            generator.subschema_for::<Vec<Input>>(),
            generator.subschema_for::<BTreeMap<String, Input>>(),
        ] })
    }
}

impl TrialInputs {
    pub async fn find(&self, cx: &Cx) -> Result<TrialMatches> {
        let inputs: Vec<_> = match self {
            Self::Plain(inputs) => inputs.iter().map(|input| (None, input)).collect(),
            Self::Named(inputs) => inputs.iter().map(|(name, input)| (Some(name.clone()), input)).collect(),
        };
        let mut found = Vec::new();
        for (name, input) in inputs {
            found.push((name, cx.find(input, Kind::Table).await?));
        }
        Ok(TrialMatches(found))
    }
}

pub struct TrialMatches(Vec<(Option<String>, Matches)>);

impl TrialMatches {
    /// For [`Cx::each_subject`].
    pub fn matches(&self) -> impl Iterator<Item = &Matches> {
        self.0.iter().map(|(_, matches)| matches)
    }

    pub fn of_subject(&self, cx: &Cx) -> Result<Later<Trials>> {
        let mut tables = Vec::new();
        for (name, matches) in &self.0 {
            let name = name.clone();
            tables.push(Part::all(&cx.sources(matches)?).map(|parts| {
                let files = parts.iter().map(|part| (part.labels.run_id(), part.file.clone())).collect();
                Further { name, files }
            }));
        }
        Ok(Later::all(tables).map(|tables| Trials(tables.clone())))
    }
}

/// A job's field: one subject's further tables.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trials(Vec<Further>);

#[derive(Clone, Serialize, Deserialize)]
struct Further {
    name: Option<String>,
    /// One for the subject, or one for each run.
    files: Vec<(Option<Label>, File)>,
}

impl Trials {
    pub fn memory(&self) -> u64 {
        TABLE_MEMORY * self.0.iter().flat_map(|further| &further.files).map(|(_, file)| file.blob.size).sum::<u64>()
    }

    /// Adds the further columns to `events`, which holds all of the subject's runs and names them in `run`. A
    /// table may also have just a row for each `selected` event, and the others then get missing values.
    pub fn join(&self, io: &Io, events: &mut Table, selected: Option<&[bool]>) -> Result<()> {
        for further in &self.0 {
            let (table, sources) = further.align(io, events, selected)?;
            let mut differing = Vec::new();
            for (name, column) in table.columns() {
                let cells = sources.iter().map(|source| source.map(|row| column.get(row)));
                let name = further.name.as_ref().map_or_else(|| name.to_owned(), |own| format!("{own}_{name}"));
                let Some((_, own)) = events.columns().find(|(own, _)| *own == name) else {
                    events.set(&name, cells.collect::<Column>());
                    continue;
                };
                let differs = |(own, cell): (&str, Option<&str>)| cell.is_some_and(|cell| !same_value(own, cell));
                // A table of one file for the subject cannot know the events' runs.
                if !CLOCKS.contains(&&*name) && name != "run" && own.iter().zip(cells).any(differs) {
                    differing.push(format!("`{name}`"));
                }
            }
            if !differing.is_empty() {
                io.warn(format!(
                    "{} and the events differ in {}, so their rows may be out of step; the events' values are used",
                    further.files[0].1.name,
                    differing.join(", ")
                ));
            }
        }
        Ok(())
    }
}

impl Further {
    /// The files as one table, and each event's row in it.
    fn align(&self, io: &Io, events: &Table, selected: Option<&[bool]>) -> Result<(Table, Vec<Option<usize>>)> {
        let runs = events.column("run").map(Column::levels).unwrap_or_default();
        let by_run = self.files.iter().all(|(run, _)| run.is_some()) && runs.names.len() > 1;
        let mut stretches: Vec<(String, Table, Vec<usize>)> = Vec::new();
        if by_run {
            let mut unmatched: Vec<_> = runs.names.iter().map(|name| Label::from(&**name)).zip(runs.rows()).collect();
            for (run, file) in &self.files {
                let found = unmatched.iter().position(|(id, _)| run.as_ref().is_some_and(|run| run.same_number(id)));
                let rows = found.map(|index| unmatched.remove(index).1).unwrap_or_default();
                stretches.push((file.to_string(), read_table(io, file)?, rows));
            }
            if let Some((run, _)) = unmatched.first() {
                bail!("`trials` has {} but no file for run {run}; add it, or exclude the run", self.files[0].1);
            }
        } else {
            let tables = self.files.iter().map(|(_, file)| read_table(io, file)).collect::<Result<Vec<_>>>()?;
            let files: Vec<_> = self.files.iter().map(|(_, file)| file.to_string()).collect();
            stretches.push((files.join(" with "), Table::stack(tables), (0..events.len()).collect()));
        }

        let (mut stacked, mut sources) = (Table::default(), vec![None; events.len()]);
        for (file, table, all) in stretches {
            let chosen: Vec<usize> = all.iter().copied().filter(|&row| selected.is_none_or(|is| is[row])).collect();
            let Some(rows) = [&all, &chosen].into_iter().find(|rows| rows.len() == table.len()) else {
                let or_chosen = format!(", of which `where` selected {}", chosen.len());
                bail!(
                    "{file} has {} rows, but its events have {} rows{}; `trials` is joined by position, so it needs \
                     a row for every trial, errors and misses too",
                    table.len(),
                    all.len(),
                    if chosen.len() < all.len() { &or_chosen } else { "" }
                );
            };
            rows.iter().zip(stacked.len()..).for_each(|(&event, row)| sources[event] = Some(row));
            stacked.append(&table);
        }
        Ok((stacked, sources))
    }
}
