//! A literature on face perception, with four planted networks and the labels that go with them.

use std::fmt::Write;

use cohortex_formats::table::Table;
use cohortex_task::{Random, Stream};

use crate::foci::{Space, Transform};
use crate::mask::Mask;

pub const FIELDS: [&str; 5] =
    ["behavioural_domain", "paradigm_class", "stimulus_type", "response_type", "instructions"];

pub struct Network {
    /// Of the experiments.
    pub share: f64,
    /// In MNI space.
    pub hubs: [[f64; 3]; 4],
    /// One for each of [`FIELDS`].
    pub labels: [&'static str; 5],
    pub term: &'static str,
}

/// The largest first, so that `meta.cluster` numbers its groups in this order.
pub const NETWORKS: [Network; 4] = [
    Network {
        share: 0.40,
        hubs: [[42.0, -50.0, -20.0], [-42.0, -52.0, -20.0], [38.0, -80.0, -10.0], [-36.0, -82.0, -10.0]],
        labels: ["vision", "face matching", "photographs", "button press", "discriminate"],
        term: "identity",
    },
    Network {
        share: 0.30,
        hubs: [[44.0, 10.0, 30.0], [-44.0, 12.0, 28.0], [32.0, -56.0, 46.0], [2.0, 18.0, 48.0]],
        labels: ["working memory", "n-back", "letters", "finger tapping", "recall"],
        term: "familiarity",
    },
    Network {
        share: 0.19,
        hubs: [[24.0, -4.0, -18.0], [-22.0, -4.0, -18.0], [36.0, 24.0, -4.0], [0.0, 48.0, -10.0]],
        labels: ["emotion", "affective pictures", "expressions", "rating", "judge"],
        term: "fear",
    },
    Network {
        share: 0.11,
        hubs: [[54.0, -42.0, 8.0], [-54.0, -46.0, 8.0], [2.0, -56.0, 32.0], [52.0, 6.0, -24.0]],
        labels: ["social cognition", "theory of mind", "films", "none", "watch"],
        term: "gaze",
    },
];

/// For each of [`FIELDS`], the labels that go with no network.
const OTHER_LABELS: [[&str; 4]; 5] = [
    ["language", "action", "pain", "audition"],
    ["reading", "go/no-go", "reward task", "tone monitoring"],
    ["words", "shapes", "tones", "heat"],
    ["speech", "saccade", "grasp", "foot"],
    ["attend", "count", "name", "imagine"],
];

/// The database has this many experiments for each one on faces.
const DATABASE_FACTOR: usize = 12;

pub struct Literature {
    /// The experiments on faces, as Sleuth text in MNI space.
    pub sleuth: String,
    /// `experiment`, `foci` and [`FIELDS`], for those experiments and many others.
    pub database: Table,
    /// `experiment` and `terms`, for the experiments on faces.
    pub terms: Table,
    /// `experiment` and `group`: the network that each was drawn from, as `cluster1` to `cluster4`.
    pub truth: Table,
}

/// The source has 379 experiments. Each reports two to four of its network's hubs, and a few foci anywhere.
pub fn literature(seed: u64, experiments: usize) -> Literature {
    let (random, mask) = (Random::new(seed, "literature"), Mask::built_in(Space::Mni, Transform::Pooled));
    let mut literature = Literature {
        sleuth: "// Reference=MNI\n".to_owned(),
        database: Table::new(["experiment", "foci"].into_iter().chain(FIELDS)),
        terms: Table::new(["experiment", "terms"]),
        truth: Table::new(["experiment", "group"]),
    };
    let edges = NETWORKS.iter().scan(0.0, |sum, network| Some(*sum + network.share).inspect(|&next| *sum = next));
    let edges: Vec<_> = edges.map(|share| (share * experiments as f64).round() as usize).collect();
    let mut networks: Vec<_> = (0..experiments).map(|index| edges.partition_point(|&edge| edge <= index)).collect();
    random.named("networks").stream(0).shuffle(&mut networks);
    for index in 0..experiments * DATABASE_FACTOR {
        let (name, mut stream) = (format!("simulated {:05}", index + 1), random.stream(index as u64));
        let network = networks.get(index).map(|&network| &NETWORKS[network]);
        let (hubs, elsewhere) = (2 + stream.below(3), stream.below(10));
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|field| label(field, network, &mut stream));
        literature.database.push(&[&name, &(hubs + elsewhere), &a, &b, &c, &d, &e]);
        let Some(network) = network else { continue };
        let subjects = (13.0 * (0.4 * stream.normal()).exp()).round().max(5.0);
        let mut foci = network.hubs.to_vec();
        stream.shuffle(&mut foci);
        foci = foci[..hubs].iter().map(|hub| hub.map(|mm| mm + 4.0 * stream.normal())).collect();
        foci.extend((0..elsewhere).map(|_| mask.position(mask.voxels[stream.below(mask.voxels.len())])));
        let lines: String = foci.iter().map(|[x, y, z]| format!("{x:.0}\t{y:.0}\t{z:.0}\n")).collect();
        writeln!(literature.sleuth, "// {name}\n// Subjects={subjects}\n{lines}").expect("a string takes any text");
        let term = if stream.uniform() < 0.7 { network.term } else { NETWORKS[stream.below(4)].term };
        literature.terms.push(&[&name, &format!("faces; {term}")]);
        literature.truth.push(&[&name, &format!("cluster{}", networks[index] + 1)]);
    }
    literature
}

fn label(field: usize, network: Option<&Network>, stream: &mut Stream) -> &'static str {
    match (network, stream.below(8)) {
        (Some(network), _) if stream.uniform() < 0.55 => network.labels[field],
        (_, any @ 0..4) => NETWORKS[any].labels[field],
        (_, other) => OTHER_LABELS[field][other - 4],
    }
}
