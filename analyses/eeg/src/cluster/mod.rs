//! The group test of maps of channels × times by cluster mass (Maris and Oostenveld 2007).

mod mass;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use cohortex_figure::Figure;
use cohortex_formats::eeg::find_channel;
use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::permutation::{Null, SignFlips};
use cohortex_task::{Blob, Blocks, Context, Cx, File, Input, Io, Job, Jobs, Kind, Label, Later, Needs, Random};
use cohortex_task::{Result, Series, encoding, ensure};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use crate::axes::Axes;
use crate::figures::{channels_by_time, narrow, table_figure};
use crate::{parameters, scalp};
use mass::Maps;

/// The value of `neighbours` that derives them from the electrodes' positions.
const BY_POSITION: &str = "positions";
/// Masses that differ by a smaller share are ties.
const TIE: f64 = 1e-7;

pub fn default_cluster_p() -> f64 {
    0.05
}

/// The parameters of a step that offers the test.
pub struct ClusterTest<'a> {
    pub permutations: u64,
    pub cluster_p: f64,
    pub neighbours: &'a Option<Input>,
    pub alpha: f64,
}

/// What the subjects' maps hold.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    Microvolts,
    /// Tested as atanh ρ.
    Correlation,
}

impl ClusterTest<'_> {
    pub fn jobs(jobs: &mut Jobs) {
        jobs.job::<Link>().job::<Gather>().series::<Flip>().job::<Conclude>();
    }

    pub fn check(&self) -> Result<()> {
        parameters::permutations(self.permutations)?;
        parameters::probability("alpha", self.alpha)?;
        parameters::probability("cluster_p", self.cluster_p)
    }

    /// A sentence about the test of `what`, or nothing.
    pub fn methods(&self, what: &str) -> String {
        if self.permutations == 0 {
            return String::new();
        }
        format!(
            " {what} tested against zero by cluster mass (Maris and Oostenveld, 2007): points with a two-sided p below {} \
             were joined in time{}, and each cluster's sum of t was set against the largest under up to {} sign flips of subjects.",
            self.cluster_p,
            if self.neighbours.is_some() { " and across neighbouring channels" } else { "" },
            self.permutations
        )
    }

    /// Tests each name's maps, one `.npy` for each subject, and publishes `<name>_t.npy`, `_p.npy` and `_clusters.tsv`.
    pub async fn plan(
        &self,
        cx: &Cx,
        axes: &Later<Blob>,
        measure: Measure,
        maps: Vec<(&str, SubjectMaps)>,
    ) -> Result<()> {
        if self.permutations == 0 {
            return Ok(());
        }
        let neighbours = match self.neighbours {
            None => Later::ready(Vec::new()),
            Some(input) => {
                let table = if input.0 == BY_POSITION { None } else { Some(cx.file(input, Kind::Table).await?) };
                let links = cx.task(Link { axes: axes.clone(), table });
                cx.publish("neighbours.tsv", &links, |(_, table)| table);
                links.map(|(pairs, _)| pairs.clone())
            }
        };
        for (name, maps) in maps {
            let (cx, permutations) = (cx.part(name), self.permutations);
            let subjects = maps.map(Vec::len);
            let problem = cx.task(Gather { maps, measure, neighbours: neighbours.clone(), cluster_p: self.cluster_p });
            let (scope, stacked) = (cx.clone(), problem.clone());
            let null = subjects.then(move |&subjects| {
                let flips = SignFlips::new(subjects, permutations);
                let random = (!flips.is_exhaustive()).then(|| scope.random("flips"));
                scope.series(flips.count(), Flip { problem: stacked, subjects, random })
            });
            let result = cx.task(Conclude { problem, null, axes: axes.clone(), name: name.into(), alpha: self.alpha });
            cx.publish(format!("{name}_t.npy"), &result, |result| &result.t);
            cx.publish(format!("{name}_p.npy"), &result, |result| &result.p);
            cx.publish(format!("{name}_clusters.tsv"), &result, |result| &result.clusters);
        }
        Ok(())
    }

    /// For a step that has no subjects.
    pub fn warn_if_asked_for(&self, cx: &Cx) {
        if self.permutations > 0 {
            cx.warn("`permutations` is not used: the cluster test flips subjects, and this step has no `{subject}`");
        }
    }
}

pub type SubjectMaps = Later<Vec<(Label, Blob)>>;

/// The pairs of neighbouring channels, and their table.
#[derive(Serialize, Deserialize)]
struct Link {
    axes: Later<Blob>,
    /// Without it, the positions decide.
    table: Option<Later<File>>,
}

impl Job for Link {
    const OP: &str = "eeg.cluster.neighbours";
    type Out = (Vec<(usize, usize)>, Blob);

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let channels = io.get::<Axes>(&self.axes)?.channels;
        let pairs = match &self.table {
            Some(file) => {
                let (table, mut absent) = (read_table(io, file)?, BTreeSet::new());
                let mut find = |name| find_channel(name, &channels, "").inspect_err(|_| absent.extend([name])).ok();
                let rows = table.column("channel")?.iter().zip(table.column("neighbour")?.iter());
                let pairs = rows.filter_map(|(a, b)| find(a).zip(find(b))).map(|(a, b)| (a.min(b), a.max(b)));
                let pairs: BTreeSet<_> = pairs.filter(|(a, b)| a != b).collect();
                let absent: Vec<_> = absent.into_iter().filter(|name| !name.is_empty()).collect();
                ensure!(
                    !pairs.is_empty() || absent.is_empty(),
                    "{file} links no two channels of the epochs, which lack `{}`",
                    absent[0]
                );
                if !absent.is_empty() {
                    io.warn(format!("{file} names channels that the epochs lack: {}", absent.join(", ")));
                }
                pairs.into_iter().collect()
            }
            None => {
                let lacks = |name| {
                    format!(
                        "`{name}` has no position, so no neighbours; `drop` it, or give `electrodes` or a table of `neighbours`"
                    )
                };
                let points = channels.iter().map(|site| site.position.with_context(|| lacks(&site.name)));
                scalp::neighbours(&points.collect::<Result<Vec<_>>>()?)
            }
        };
        let mut table = Table::new(["channel", "neighbour"]);
        pairs.iter().for_each(|&(a, b)| table.push(&[&channels[a].name, &channels[b].name]));
        Ok((pairs, io.put(table.to_tsv())?))
    }
}

#[derive(Serialize, Deserialize)]
struct Problem {
    maps: Vec<Vec<f32>>,
    shape: [usize; 2],
    measure: Measure,
    neighbours: Vec<(usize, usize)>,
    cluster_p: f64,
}

fn load(io: &Io, problem: &Blob) -> Result<Arc<Maps>> {
    io.shared(problem, |bytes| {
        let Problem { maps, shape, measure, neighbours, cluster_p } = encoding::decode(&bytes)?;
        let tested = |value: f32| match measure {
            Measure::Microvolts => f64::from(value),
            Measure::Correlation => f64::from(value).clamp(-1.0 + 1e-7, 1.0 - 1e-7).atanh(),
        };
        let maps: Vec<_> = maps.into_iter().map(|map| map.into_iter().map(tested).collect()).collect();
        Ok(Maps::new(&maps, shape, &neighbours, cluster_p))
    })
}

/// All subjects' maps in one blob, which is all that the flips read.
#[derive(Serialize, Deserialize)]
struct Gather {
    maps: SubjectMaps,
    measure: Measure,
    neighbours: Later<Vec<(usize, usize)>>,
    cluster_p: f64,
}

impl Job for Gather {
    const OP: &str = "eeg.cluster.gather";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(3 * self.maps.iter().map(|(_, map)| map.size).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        ensure!(
            self.maps.len() >= 2,
            "the cluster test flips subjects, so it needs two or more; set `permutations = 0`"
        );
        let arrays = self.maps.iter().map(|(_, map)| npy::decode::<f32>(&io.read(map)?)).collect::<Result<Vec<_>>>()?;
        let shape = [arrays[0].shape[0], arrays[0].shape[1]];
        let maps = arrays.into_iter().map(|array| array.values).collect();
        io.put_value(&Problem {
            maps,
            shape,
            measure: self.measure,
            neighbours: self.neighbours.to_vec(),
            cluster_p: self.cluster_p,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Flip {
    problem: Later<Blob>,
    subjects: usize,
    /// None if every flip is used.
    random: Option<Random>,
}

impl Series for Flip {
    const OP: &str = "eeg.cluster.null";
    type Out = Vec<f64>;

    fn block(&self) -> u64 {
        1 << (4_000_000_000 / self.problem.size).clamp(16, 4096).ilog2()
    }

    fn needs(&self) -> Needs {
        Needs::memory(5 * self.problem.size)
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Vec<f64>> {
        let flips = SignFlips::new(self.subjects, if self.random.is_some() { 0 } else { u64::MAX });
        let signs = |draw| {
            let mut stream = self.random.map(|random| random.stream(draw));
            flips.signs(draw, || stream.as_mut().map_or(0, |stream| stream.word())).collect()
        };
        Ok(load(io, &self.problem)?.largest_masses(&draws.map(signs).collect::<Vec<_>>()))
    }
}

#[derive(Serialize, Deserialize)]
struct Conclude {
    problem: Later<Blob>,
    null: Later<Blocks<Vec<f64>>>,
    axes: Later<Blob>,
    name: String,
    alpha: f64,
}

#[derive(Serialize, Deserialize)]
struct Concluded {
    t: Blob,
    p: Blob,
    clusters: Blob,
}

impl Job for Conclude {
    const OP: &str = "eeg.cluster.test";
    type Out = Concluded;

    fn needs(&self) -> Needs {
        Needs::memory(5 * self.problem.size)
    }

    fn run(&self, io: &Io) -> Result<Concluded> {
        let (maps, axes): (_, Axes) = (load(io, &self.problem)?, io.get(&self.axes)?);
        let (null, t, name) = (Null::new(self.null.read(io)?.concat()), maps.t(), &self.name);
        let mut p_map = vec![1.0; t.len()];
        let mut table = Table::new(["cluster", "mass", "size", "start", "end", "channels", "p"]);
        for (cluster, number) in maps.clusters().iter().zip(1_usize..) {
            let p = null.p_at_least(cluster.mass.abs() * (1.0 - TIE));
            let (mut size, mut start, mut end, mut names) = (0, usize::MAX, 0, Vec::new());
            for run in &cluster.runs {
                let (channel, samples) = (run.row as usize, run.start as usize..run.end as usize);
                (size, start, end) = (size + samples.len(), start.min(samples.start), end.max(samples.end - 1));
                p_map[channel * axes.times.len()..][samples].fill(p);
                names.push(axes.channels[channel].name.as_str());
            }
            names.dedup();
            table.push(&[&number, &cluster.mass, &size, &axes.times[start], &axes.times[end], &names.join(","), &p]);
        }

        let passing: Vec<_> = t.iter().zip(&p_map).map(|(&t, &p)| if p <= self.alpha { t } else { f64::NAN }).collect();
        if passing.iter().any(|t| !t.is_nan()) {
            let caption = format!(
                "Clusters with p ≤ {}. The test shows that there is an effect, not where it begins or ends.",
                self.alpha
            );
            let figure = Figure::new(format!("Significant clusters: {name}"), channels_by_time(&axes, &passing, "t"));
            io.show(&figure.caption(caption).source(format!("{name}_p.npy")));
        }
        let significant = table.numbers("p")?.iter().filter(|&&p| p <= self.alpha).count();
        let largest = table.take(&(0..table.len().min(significant.clamp(3, 20))).collect::<Vec<_>>());
        let caption = format!(
            "{significant} of {} clusters have p ≤ {}, corrected over channels and times.",
            table.len(),
            self.alpha
        );
        io.show(
            &table_figure(format!("Largest clusters: {name}"), &largest)
                .caption(caption)
                .source(format!("{name}_clusters.tsv")),
        );

        let array = |values: &[f64]| io.put(npy::encode(&axes.shape(), &narrow(values)));
        Ok(Concluded { t: array(&t)?, p: array(&p_map)?, clusters: io.put(table.to_tsv())? })
    }
}
