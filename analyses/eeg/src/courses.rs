//! Named maps of channels × times, such as ERPs: their means over subjects, and their figures.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::npy;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Blob, Cohort, Cx, Io, Job, Label, Later, Result};
use cohortex_toolkit::stack_subjects;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::average::Average;
use crate::axes::{Axes, Component};
use crate::cluster::{Measure, SubjectMaps};
use crate::figures::{channels_by_time, narrow, thinned};
use crate::scalp;

/// The most curves that get a band of their standard error.
const BANDS: usize = 4;

/// What a step's maps are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Courses {
    pub measure: Measure,
    pub names: Vec<String>,
    /// The last names are those of this many contrasts.
    pub contrasts: usize,
    pub components: IndexMap<String, Component>,
}

/// One subject's results.
#[derive(Clone, Serialize, Deserialize)]
pub struct Computed {
    pub axes: Blob,
    /// One `.npy` for each name.
    pub maps: Vec<Blob>,
    pub components: Blob,
    /// The table of each name's trials.
    pub counts: Blob,
}

/// For each name, a curve for each component.
type Curves = Vec<Vec<f64>>;

impl Courses {
    fn file(&self, name: &str) -> String {
        format!("{name}_{}.npy", if self.measure == Measure::Microvolts { "erp" } else { "rho" })
    }

    /// Shows and stores one subject's maps.
    pub fn store(&self, io: &Io, axes: &Axes, maps: &[Vec<f64>]) -> Result<Vec<Blob>> {
        self.show(io, axes, maps, &[])?;
        maps.iter().map(|map| io.put(npy::encode(&axes.shape(), &narrow(map)))).collect()
    }

    pub fn publish(&self, cx: &Cx, computed: &Later<Computed>) {
        cx.publish("components.tsv", computed, |computed| &computed.components);
        for (index, name) in self.names.iter().enumerate() {
            cx.publish(self.file(name), &computed.map(move |computed| computed.maps[index].clone()), |map| map);
        }
    }

    /// Publishes the group's results. Gives the axes that all share, and each name's maps for a test.
    pub fn plan_group(&self, cx: &Cx, cohort: &Cohort<Later<Computed>>) -> (Later<Blob>, Vec<(&str, SubjectMaps)>) {
        let subjects =
            cohort.gather(|computed| computed.map(|computed| (computed.axes.clone(), computed.maps.clone())));
        let grand = cx.task(GrandAverage { courses: self.clone(), subjects });
        let components = cohort.gather(|computed| computed.map(|computed| computed.components.clone()));
        cx.publish("components.tsv", &stack_subjects(cx, &components), |table| table);
        let counts = cohort.gather(|computed| computed.map(|computed| computed.counts.clone()));
        cx.publish("counts.tsv", &stack_subjects(cx, &counts), |table| table);

        let mut maps = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            let own = grand.map(move |grand| grand.maps[index].clone());
            cx.publish(self.file(name), &own, |[mean, _]| mean);
            cx.publish(format!("{name}_sem.npy"), &own, |[_, error]| error);
            // They wait for the average, which has checked that their axes agree.
            let subjects = cohort.gather(|computed| computed.map(move |computed| computed.maps[index].clone()));
            maps.push((name.as_str(), grand.then(|_| subjects)));
        }
        (grand.map(|grand| grand.axes.clone()), maps)
    }

    /// Each component's mean over its channels.
    fn curves(&self, axes: &Axes, map: &[f64]) -> Result<Curves> {
        let times = axes.times.len();
        let curve = |(name, component): (&String, &Component)| {
            let channels = component.channels(name, axes)?;
            let at =
                |time| channels.iter().map(|channel| map[channel * times + time]).sum::<f64>() / channels.len() as f64;
            Ok((0..times).map(at).collect())
        };
        self.components.iter().map(curve).collect()
    }

    /// `errors` has each name's standard errors of the components' curves, if the maps are a group's.
    fn show(&self, io: &Io, axes: &Axes, maps: &[Vec<f64>], errors: &[Curves]) -> Result<()> {
        let (unit, what) = if self.measure == Measure::Microvolts { ("µV", "ERP") } else { ("ρ", "Correlation") };
        let curves = maps.iter().map(|map| self.curves(axes, map)).collect::<Result<Vec<_>>>()?;
        let (x, conditions, is_group) = (thinned(&axes.times), self.names.len() - self.contrasts, !errors.is_empty());
        for (index, (component, Component { window, channels })) in self.components.iter().enumerate() {
            let place = if channels.is_empty() { "all channels".into() } else { channels.join(", ") };
            for (kind, names) in [(what, 0..conditions), ("Contrasts", conditions..self.names.len())] {
                // A cohort's contrasts would double the page, and say little for one subject.
                if names.is_empty() || (names.start > 0 && !is_group) {
                    continue;
                }
                let has_bands = is_group && names.len() <= BANDS;
                let mut layers = vec![
                    Layer::new("", Colour::Muted, Mark::Spans(vec![window.0.map(|time| time as f32)])),
                    Layer::new("", Colour::Muted, Mark::Horizontal(0.0)),
                ];
                for (colour, name) in names.enumerate() {
                    let (label, colour, y) = (&self.names[name], Colour::Series(colour), thinned(&curves[name][index]));
                    if has_bands {
                        let side = |sign: f32| {
                            y.iter().zip(thinned(&errors[name][index])).map(|(y, error)| y + sign * error).collect()
                        };
                        layers.push(Layer::new(
                            label,
                            colour,
                            Mark::Band { x: x.clone(), low: side(-1.0), high: side(1.0) },
                        ));
                    }
                    layers.push(Layer::new(label, colour, Mark::Line { x: x.clone(), y }));
                }
                let bands = if has_bands { " Bands are standard errors over subjects." } else { "" };
                let plot = Content::Plot(Plot { x: Axis::new("Time (s)"), y: Axis::new(unit), layers });
                let caption = format!("The mean of {place}; the component's window is shaded.{bands}");
                io.show(&Figure::new(format!("{kind}: {component}"), plot).caption(caption).source("components.tsv"));
            }
            if is_group {
                let samples = window.within(&axes.times);
                let means = |map: &Vec<f64>| {
                    map.chunks(axes.times.len()).map(|channel| mean(&channel[samples.clone()]) as f32).collect()
                };
                let maps = self.names.iter().cloned().zip(maps.iter().map(means)).collect();
                io.show(
                    &Figure::new(format!("Scalp maps: {component}"), scalp::maps(&axes.channels, maps, unit))
                        .caption(format!("The mean over {window}.")),
                );
            }
        }
        if self.components.is_empty() || (is_group && self.measure == Measure::Correlation) {
            for (name, map) in self.names.iter().zip(maps) {
                io.show(
                    &Figure::new(format!("{what} at every channel: {name}"), channels_by_time(axes, map, unit))
                        .source(self.file(name)),
                );
            }
        }
        Ok(())
    }
}

/// Subjects weigh alike.
#[derive(Serialize, Deserialize)]
pub struct GrandAverage {
    courses: Courses,
    subjects: Later<Vec<(Label, AxesAndMaps)>>,
}

type AxesAndMaps = (Blob, Vec<Blob>);

#[derive(Serialize, Deserialize)]
pub struct Grand {
    axes: Blob,
    /// Each name's mean and standard error.
    maps: Vec<[Blob; 2]>,
}

impl Job for GrandAverage {
    const OP: &str = "eeg.average";
    type Out = Grand;

    fn run(&self, io: &Io) -> Result<Grand> {
        let axes = Axes::shared(io, self.subjects.iter().map(|(subject, (axes, _))| (subject, axes)))?;
        let (mut stored, mut means, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for name in 0..self.courses.names.len() {
            let (mut maps, mut curves) = (Average::default(), Average::default());
            for (_, (_, own)) in self.subjects.iter() {
                let map = npy::decode::<f64>(&io.read(&own[name])?)?.values;
                curves.add(&self.courses.curves(&axes, &map)?.concat());
                maps.add(&map);
            }
            let array = |values: &[f64]| io.put(npy::encode(&axes.shape(), &narrow(values)));
            stored.push([array(&maps.mean)?, array(&maps.standard_error())?]);
            errors.push(curves.standard_error().chunks(axes.times.len()).map(<[f64]>::to_vec).collect());
            means.push(maps.mean);
        }
        self.courses.show(io, &axes, &means, &errors)?;
        Ok(Grand { axes: io.put_value(&axes)?, maps: stored })
    }
}
