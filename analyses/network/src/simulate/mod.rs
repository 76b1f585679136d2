//! Seeded regional signals with planted connections, for tests and demonstrations.

mod choices;
mod touch;

use cohortex_formats::table::Table;
use cohortex_task::Stream;

pub use choices::{CHOICE_REGIONS, FACE_LINKS, choices};
pub use touch::{TOUCH_REGIONS, same_or_different};

use crate::series::regional_tsv;

/// Volume i is at i times this many seconds.
pub const TR: f64 = 2.0;

pub struct Run {
    pub events: Table,
    pub regions: &'static [&'static str],
    /// For each region and volume, the BOLD signal in percent, without measurement noise.
    pub signals: Vec<Vec<f64>>,
}

impl Run {
    /// The signals with white noise of this SD.
    pub fn measured(&self, noise: f64, stream: &mut Stream) -> Vec<Vec<f64>> {
        self.signals.iter().map(|signal| signal.iter().map(|value| value + noise * stream.normal()).collect()).collect()
    }

    /// [`measured`](Self::measured), as a file for `timeseries`.
    pub fn timeseries(&self, noise: f64, stream: &mut Stream) -> Vec<u8> {
        regional_tsv(self.regions, &self.measured(noise, stream))
    }
}

fn to_milliseconds(seconds: f64) -> f64 {
    (1000.0 * seconds).round() / 1000.0
}
