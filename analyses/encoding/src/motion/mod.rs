//! `features.motion_energy`: a film through a pyramid of spatiotemporal Gabor filters.

mod bank;
mod energy;
mod job;
mod luminance;
mod space;
mod video;

use cohortex_task::{Cx, Input, Jobs, Kind, Later, List, Result, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arrays::ArrayFile;
use crate::{is_positive, require};
use bank::Pyramid;
use energy::{Pad, Timing};
use job::{Describe, Project};

/// Gives a film's log motion energy in a pyramid of spatiotemporal Gabor filters.
///
/// Each run's `features.npy` is time × filter, and `filters.tsv` describes the filters.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MotionEnergy {
    /// Time × height × width of luminance, or × 3 for 8-bit sRGB; or a video file, if `ffmpeg` is installed.
    frames: Input,
    /// Whether time is the array's last axis, not the first.
    #[serde(default)]
    time_last: bool,
    /// Frames per second. A video with another rate has frames repeated or dropped to give this one.
    fps: f64,
    /// The height and width to resize to, by the mean over each pixel's area.
    size: Option<[usize; 2]>,
    /// Cycles per frame height. With 0, each filter of direction 0 gets a twin that has no carrier.
    #[serde(default = "spatial_frequencies")]
    spatial_frequencies: List<f64>,
    /// In Hz.
    #[serde(default = "temporal_frequencies")]
    temporal_frequencies: List<f64>,
    /// Where the motion comes from, in degrees: 0 is from the right, and 90 from above.
    #[serde(default = "directions")]
    directions: List<f64>,
    /// The distance between centres, in standard deviations of the filter.
    #[serde(default = "spacing")]
    spacing: f64,
    /// Whether to add a ring of centres at the frame's edges.
    #[serde(default)]
    edges: bool,
    /// What lies beyond the film's ends.
    #[serde(default)]
    pad: Pad,
    /// Seconds in a sample, over which frames are averaged; a partial last sample is dropped. Default: every frame.
    tr: Option<f64>,
}

fn spatial_frequencies() -> List<f64> {
    List(vec![0.0, 2.0, 4.0, 8.0, 16.0, 32.0])
}

fn temporal_frequencies() -> List<f64> {
    List(vec![0.0, 2.0, 4.0])
}

fn directions() -> List<f64> {
    List((0..8).map(|step| 45.0 * f64::from(step)).collect())
}

fn spacing() -> f64 {
    3.5
}

impl MotionEnergy {
    fn pyramid(&self) -> Pyramid {
        Pyramid {
            spatial: self.spatial_frequencies.to_vec(),
            temporal: self.temporal_frequencies.to_vec(),
            directions: self.directions.to_vec(),
            spacing: self.spacing,
            edges: self.edges,
        }
    }
}

impl Step for MotionEnergy {
    const NAME: &str = "features.motion_energy";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Project>().job::<Describe>();
    }

    fn check(&self) -> Result<()> {
        require("fps", (1.5..=1000.0).contains(&self.fps), "must be from 1.5 to 1,000")?;
        require(
            "tr",
            self.tr.is_none_or(|tr| is_positive(tr) && tr * self.fps >= 1.0 - 1e-9),
            "must span at least a frame",
        )?;
        require(
            "size",
            self.size.iter().flatten().all(|side| (2..=4096).contains(side)),
            "must be from 2 to 4,096 a side",
        )?;
        require("spacing", is_positive(self.spacing), "must be positive")?;
        for (key, values, limit) in [
            ("spatial_frequencies", &self.spatial_frequencies, 2048.0),
            ("temporal_frequencies", &self.temporal_frequencies, 500.0),
            ("directions", &self.directions, 360.0),
        ] {
            require(key, (1..=72).contains(&values.len()), "needs from 1 to 72 values")?;
            require(
                key,
                values.iter().all(|value| (0.0..limit).contains(value)),
                &format!("must be 0 or more, and under {limit}"),
            )?;
            require(key, (1..values.len()).all(|at| !values[..at].contains(&values[at])), "has a value twice")?;
        }
        require("spatial_frequencies", self.spatial_frequencies.iter().any(|&value| value > 0.0), "needs one above 0")?;
        require("directions", self.pyramid().count(1.0) > 0.0, "from 180 on need a temporal frequency above 0")
    }

    fn methods(&self) -> String {
        let listed = |values: &[f64]| values.iter().map(f64::to_string).collect::<Vec<_>>().join(", ");
        format!(
            "The films' luminance was passed through quadrature pairs of spatiotemporal Gabor filters (Adelson and \
             Bergen 1985; Nishimoto et al. 2011) at {} cycles per frame height, {} Hz and {} directions. The features \
             were the logarithms of their amplitudes{}.",
            listed(&self.spatial_frequencies),
            listed(&self.temporal_frequencies),
            self.directions.len(),
            self.tr.map(|tr| format!(", averaged over samples of {tr} s")).unwrap_or_default()
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("features.npy");
        let (films, timing) =
            (cx.find(&self.frames, Kind::Array).await?, Timing { fps: self.fps, tr: self.tr, pad: self.pad });
        let subject = async |cx: &Cx| {
            let mut sizes = Vec::new();
            for run in cx.runs([&films])? {
                let frames = ArrayFile::of(&run.source(&films)?, self.time_last)?;
                let projected = run.task(Project { frames, size: self.size, pyramid: self.pyramid(), timing });
                run.publish("features.npy", &projected, |projected| &projected.features);
                sizes.push(projected.map(|projected| projected.size));
            }
            cx.publish(
                "filters.tsv",
                &cx.task(Describe { pyramid: self.pyramid(), sizes: Later::all(sizes) }),
                |table| table,
            );
            Ok(())
        };
        cx.each_subject([&films], subject).await.map(drop)
    }
}
