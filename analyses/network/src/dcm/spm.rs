//! SPM's VOI and DCM files.

use cohortex_formats::mat::{self, Struct, Value};
use cohortex_task::{Bytes, Context, Result, bail, ensure};

use super::data::{Data, Run};
use super::fit::SPM_ECHO_TIME;
use super::model::{Model, Parameter};
use crate::series::{REPETITION_TIMES, check_names, check_series};

/// A struct, and its name for messages.
struct Fields<'a>(&'a Struct, String);

impl<'a> Fields<'a> {
    fn name(&self, field: &str) -> String {
        if self.1.is_empty() { field.into() } else { format!("{}.{field}", self.1) }
    }

    fn value(&self, field: &str) -> Result<&'a Value> {
        self.0.get(field).with_context(|| format!("it has no `{}`", self.name(field)))
    }

    fn inner(&self, field: &str) -> Result<Fields<'a>> {
        match self.value(field)?.structs() {
            [one] => Ok(Fields(one, self.name(field))),
            _ => bail!("`{}` is not one struct", self.name(field)),
        }
    }

    /// The length of the first axis, and the values with that axis changing fastest. An absent field is empty.
    fn array(&self, field: &str) -> Result<(usize, Vec<f64>)> {
        let (rows, values) = match self.0.get(field) {
            None => (0, Vec::new()),
            Some(Value::Numbers(numbers)) => (numbers.shape.first().copied().unwrap_or(0), numbers.to_vec()),
            Some(_) => bail!("`{}` does not hold numbers", self.name(field)),
        };
        ensure!(values.iter().all(|value| value.is_finite()), "`{}` has a missing value", self.name(field));
        Ok((rows, values))
    }

    fn columns(&self, field: &str) -> Result<Vec<Vec<f64>>> {
        let (rows, values) = self.array(field)?;
        Ok(values.chunks(rows.max(1)).map(<[f64]>::to_vec).collect())
    }

    fn positive(&self, field: &str) -> Result<f64> {
        let number = self.value(field)?.number().filter(|number| number.is_finite() && *number > 0.0);
        number.with_context(|| format!("`{}` is not one positive number", self.name(field)))
    }

    fn is_set(&self, field: &str) -> bool {
        self.0.get(field).and_then(Value::number).is_some_and(|number| number != 0.0)
    }

    fn names(&self, field: &str) -> Result<Vec<String>> {
        fn collect(value: &Value) -> Vec<String> {
            match value {
                Value::Text(rows) => rows.iter().map(|row| row.trim().to_owned()).collect(),
                Value::Cells { items, .. } => items.iter().flat_map(collect).collect(),
                _ => Vec::new(),
            }
        }
        self.value(field).map(collect)
    }

    /// `X0`, or a constant where that is empty.
    fn confounds(&self, volumes: usize) -> Result<Vec<Vec<f64>>> {
        let columns = self.columns("X0")?;
        let Some(rows) = columns.first().map(Vec::len) else { return Ok(vec![vec![1.0; volumes]]) };
        ensure!(rows == volumes, "`{}` has {rows} rows for {volumes} volumes", self.name("X0"));
        Ok(columns)
    }
}

pub struct Voi {
    pub name: String,
    pub series: Vec<f64>,
    pub confounds: Vec<Vec<f64>>,
}

pub fn read_voi(bytes: &Bytes) -> Result<Voi> {
    let file = mat::read(bytes)?;
    let region = Fields(&file, String::new()).inner("xY")?;
    let name = region.names("name")?.into_iter().next().context("`xY.name` is empty")?;
    let series = region.array("u")?.1;
    check_series(&name, &series)?;
    Ok(Voi { name, confounds: region.confounds(series.len())?, series })
}

pub struct Specified {
    pub data: Data,
    pub model: Model,
    pub te: f64,
}

pub fn read_dcm(bytes: &Bytes) -> Result<Specified> {
    let file = mat::read(bytes)?;
    let dcm = Fields(&file, String::new()).inner("DCM")?;
    let options = dcm.inner("options").ok();
    let is_set = |option: &str| options.as_ref().is_some_and(|options| options.is_set(option));
    if let Some(kind) = ["two_state", "stochastic", "induced"].into_iter().find(|option| is_set(option)) {
        bail!("it sets `{kind}`, but only deterministic one-state models of time series can be fitted");
    }
    let mut data = data_of(&dcm)?;
    if is_set("centre") {
        data.centre_inputs();
    }
    let te = if dcm.0.get("TE").is_some() { dcm.positive("TE")? } else { SPM_ECHO_TIME };
    Ok(Specified { model: model_of(&dcm, &data)?, data, te })
}

fn data_of(dcm: &Fields) -> Result<Data> {
    let (response, design) = (dcm.inner("Y")?, dcm.inner("U")?);
    let (regions, series, tr) = (response.names("name")?, response.columns("y")?, response.positive("dt")?);
    let (inputs, values, bin) = (design.names("name")?, design.columns("u")?, design.positive("dt")?);
    for (names, columns, field) in [(&regions, &series, "DCM.Y.y"), (&inputs, &values, "DCM.U.u")] {
        let (count, named) = (columns.len(), names.len());
        ensure!(count > 0 && count == named, "`{field}` has {count} columns and {named} names");
    }
    ensure!(REPETITION_TIMES.contains(&tr), "`DCM.Y.dt` is {tr}, but a repetition time is from 0.01 to 30 seconds");
    check_names(&[&regions[..], &inputs].concat())?;
    regions.iter().zip(&series).try_for_each(|(name, series)| check_series(name, series))?;
    let (volumes, span) = (series[0].len(), values[0].len() as f64 * bin);
    ensure!(
        bin <= tr && (span - volumes as f64 * tr).abs() <= tr,
        "its inputs last {span:.1} s in bins of {bin} s, but its {volumes} volumes last {:.1} s",
        volumes as f64 * tr
    );
    let mut delays = dcm.array("delays")?.1;
    if delays.is_empty() {
        delays = vec![tr / 2.0; regions.len()];
    }
    let fit = delays.len() == regions.len() && delays.iter().all(|delay| (0.0..=tr + bin / 2.0).contains(delay));
    ensure!(fit, "`DCM.delays` must hold, for each region, a time from 0 to {tr} s");
    let run = Run::new(series, response.confounds(volumes)?, delays, &values);
    Ok(Data { regions, inputs, tr, bin, runs: vec![run] })
}

fn model_of(dcm: &Fields, data: &Data) -> Result<Model> {
    let (size, inputs, mut parameters) = (data.regions.len(), data.inputs.len(), Vec::new());
    for (field, count) in [("a", size * size), ("b", size * size * inputs), ("c", size * inputs), ("d", size.pow(3))] {
        let switches = dcm.array(field)?.1;
        let fits = switches.len() == count || (field != "a" && switches.iter().all(|&switch| switch == 0.0));
        ensure!(fits, "`DCM.{field}` does not have the shape for {size} regions and {inputs} inputs");
        for index in (0..switches.len()).filter(|&index| switches[index] != 0.0) {
            let (target, source, by) = (index % size, index / size % size, index / (size * size));
            parameters.push(match field {
                "a" => Parameter::Connection { target, source },
                "b" => Parameter::Modulation { input: by, target, source },
                "c" => Parameter::Drive { target, input: index / size },
                _ => Parameter::Gate { region: by, target, source },
            });
        }
    }
    let is_driven = parameters.iter().any(|parameter| matches!(parameter, Parameter::Drive { .. }));
    ensure!(is_driven, "`DCM.c` is all zeros, but a model needs a driving input");
    Ok(Model::new(&data.regions, &data.inputs, parameters))
}
