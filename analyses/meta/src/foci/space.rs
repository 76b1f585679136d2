//! The two standard spaces.

use cohortex_formats::grid::Affine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    #[default]
    #[serde(alias = "MNI")]
    Mni,
    #[serde(alias = "Talairach", alias = "TAL", alias = "tal")]
    Talairach,
}

impl Space {
    /// The space that a file states, if any.
    pub fn stated(text: &str) -> Option<Self> {
        match text.trim().get(..3)?.to_ascii_lowercase().as_str() {
            "mni" => Some(Self::Mni),
            "tal" => Some(Self::Talairach),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mni => "MNI",
            Self::Talairach => "Talairach",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    #[default]
    Pooled,
    Spm,
    Fsl,
}

impl Transform {
    /// icbm2tal (Lancaster et al. 2007).
    pub fn to_talairach(self) -> Affine {
        Affine(match self {
            Self::Pooled => [
                [0.9357, 0.0029, -0.0072, -1.0423],
                [-0.0065, 0.9396, -0.0726, -1.3940],
                [0.0103, 0.0752, 0.8967, 3.6475],
            ],
            Self::Spm => [
                [0.9254, 0.0024, -0.0118, -1.0207],
                [-0.0048, 0.9316, -0.0871, -1.7667],
                [0.0152, 0.0883, 0.8924, 4.0926],
            ],
            Self::Fsl => [
                [0.9464, 0.0034, -0.0026, -1.0680],
                [-0.0083, 0.9479, -0.0580, -1.0239],
                [0.0053, 0.0617, 0.9010, 3.1883],
            ],
        })
    }

    pub fn between(self, from: Space, to: Space) -> Affine {
        match (from, to) {
            (Space::Mni, Space::Talairach) => self.to_talairach(),
            (Space::Talairach, Space::Mni) => self.to_talairach().inverse(),
            _ => Affine::IDENTITY,
        }
    }
}
