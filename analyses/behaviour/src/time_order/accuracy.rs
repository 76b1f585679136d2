//! Accuracy beside its prediction, by pair of stimuli and by order.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use cohortex_toolkit::TABLE_MEMORY;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::plots;

/// An answered trial whose stimuli differ.
#[derive(Clone, Copy)]
pub struct Scored {
    /// As the table gives them.
    pub stimuli: [f64; 2],
    pub order: &'static str,
    pub correct: f64,
    pub predicted: f64,
}

fn tabulate<K: PartialOrd>(trials: &[Scored], key: impl Fn(&Scored) -> K) -> Table {
    let mut trials = trials.to_vec();
    trials.sort_by(|a, b| key(a).partial_cmp(&key(b)).expect("stimuli are finite"));
    let mut table = Table::new(["first", "second", "order", "n", "accuracy", "predicted"]);
    for alike in trials.chunk_by(|a, b| key(a) == key(b)) {
        let average = |pick: fn(&Scored) -> f64| alike.iter().map(pick).sum::<f64>() / alike.len() as f64;
        let Scored { stimuli: [first, second], order, .. } = alike[0];
        table.push(&[&first, &second, &order, &alike.len(), &average(|t| t.correct), &average(|t| t.predicted)]);
    }
    table
}

pub fn by_pair(trials: &[Scored]) -> Table {
    tabulate(trials, |trial| trial.stimuli)
}

pub fn by_order(trials: &[Scored]) -> Table {
    let mut table = tabulate(trials, |trial| trial.order);
    table.remove("first");
    table.remove("second");
    table
}

/// Each model's pairs, as predicted and observed accuracy.
pub fn against_predictions<'a>(models: impl IntoIterator<Item = (&'a str, Vec<(f64, f64)>)>) -> Figure {
    let mut layers = vec![Layer::new("", Colour::Muted, Mark::Line { x: vec![0.0, 1.0], y: vec![0.0, 1.0] })];
    for (index, (model, pairs)) in models.into_iter().enumerate() {
        layers.push(Layer::new(model, Colour::Series(index), plots::points(&pairs)));
    }
    let [x, y] = ["predicted accuracy", "observed accuracy"].map(|label| Axis::new(label).range(0.0, 1.0));
    Figure::new("Data against predictions", Content::Plot(Plot { x, y, layers })).caption(
        "A point for each pair of stimuli. The points of a model that explains the answers lie on the diagonal.",
    )
}

/// Draws the group's figures.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub pairs: Later<Blob>,
    pub order: Later<Blob>,
}

impl Job for Figures {
    const OP: &str = "behaviour.time_order.figures";
    type Out = ();

    fn needs(&self) -> Needs {
        Needs::memory(2 * TABLE_MEMORY * self.pairs.size)
    }

    fn run(&self, io: &Io) -> Result<()> {
        io.show(&order_effect(&Table::parse(&io.read(&self.order)?, "order.tsv")?)?);
        let pairs = Table::parse(&io.read(&self.pairs)?, "pairs.tsv")?;
        let (model, first, second) = (pairs.column("model")?, pairs.column("first")?, pairs.column("second")?);
        let (count, predicted, accuracy) =
            (pairs.numbers("n")?, pairs.numbers("predicted")?, pairs.numbers("accuracy")?);
        let mut models: IndexMap<&str, IndexMap<[&str; 2], [f64; 3]>> = IndexMap::new();
        for (row, count) in count.into_iter().enumerate() {
            let sums = models.entry(model.get(row)).or_default().entry([first.get(row), second.get(row)]).or_default();
            *sums = [sums[0] + count, sums[1] + count * predicted[row], sums[2] + count * accuracy[row]];
        }
        let pooled = |[count, predicted, accuracy]: [f64; 3]| (predicted / count, accuracy / count);
        let models = models.into_iter().map(|(model, pairs)| (model, pairs.into_values().map(pooled).collect()));
        io.show(&against_predictions(models).source("pairs.tsv"));
        Ok(())
    }
}

fn order_effect(table: &Table) -> Result<Figure> {
    let (orders, subjects) = (table.column("order")?.levels(), table.column("subject")?);
    let (model, accuracy, predicted) =
        (table.column("model")?, table.numbers("accuracy")?, table.numbers("predicted")?);
    let mut observed: IndexMap<&str, Vec<f64>> = IndexMap::new();
    let mut predictions: IndexMap<&str, Vec<Vec<f64>>> = IndexMap::new();
    for (row, order) in orders.codes.iter().flatten().enumerate() {
        observed.entry(subjects.get(row)).or_insert_with(|| vec![f64::NAN; orders.names.len()])[*order] = accuracy[row];
        predictions.entry(model.get(row)).or_insert_with(|| vec![Vec::new(); orders.names.len()])[*order]
            .push(predicted[row]);
    }
    let samples: Vec<_> =
        (0..orders.names.len()).map(|order| observed.values().map(|own| own[order]).collect()).collect();
    let mut plot = plots::by_level(Axis::new("order").categories(&orders.names), Axis::new("accuracy"), &samples, true);
    for (index, (model, values)) in predictions.into_iter().enumerate() {
        let (x, y) = values.iter().enumerate().map(|(order, values)| (order as f32, mean(values) as f32)).unzip();
        plot.layers.push(Layer::new(format!("{model} predicts"), Colour::Series(index + 1), Mark::Line { x, y }));
    }
    let caption = "In the preferred order, a first stimulus that drifts towards the mean moves away from the second.";
    Ok(Figure::new("The time-order effect", Content::Plot(plot)).caption(caption).source("order.tsv"))
}
