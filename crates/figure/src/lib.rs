//! The figure data that steps emit for the report. NaN is a missing value throughout.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    /// Figures of one step with the same title are set side by side: the group's, then each subject's.
    pub title: String,
    pub caption: String,
    /// The result that holds the numbers, such as `auc.tsv`, in the same folder as the task's other results.
    pub source: Option<String>,
    pub content: Content,
}

impl cohortex_task::Shown for Figure {}

impl Figure {
    pub fn new(title: impl Into<String>, content: Content) -> Self {
        Self { title: title.into(), caption: String::new(), source: None, content }
    }

    pub fn caption(self, caption: impl Into<String>) -> Self {
        Self { caption: caption.into(), ..self }
    }

    pub fn source(self, result: impl Into<String>) -> Self {
        Self { source: Some(result.into()), ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Plot(Plot),
    Heatmap(Heatmap),
    Brain(Brain),
    Scalp(Scalp),
    Graph(Graph),
    Table(Table),
    Volume(Volume),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Axis {
    pub label: String,
    /// Default: what the data span.
    pub range: Option<[f32; 2]>,
    /// Names for the positions 0, 1, 2 and so on.
    pub categories: Vec<String>,
    pub log: bool,
}

impl Axis {
    pub fn new(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    pub fn range(self, low: f32, high: f32) -> Self {
        Self { range: Some([low, high]), ..self }
    }

    pub fn categories(self, names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { categories: names.into_iter().map(|name| name.to_string()).collect(), ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    /// Drawn in order.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// The legend's entry, if not empty. Layers of one name share an entry.
    pub name: String,
    pub colour: Colour,
    pub mark: Mark,
}

impl Layer {
    pub fn new(name: impl Into<String>, colour: Colour, mark: Mark) -> Self {
        Self { name: name.into(), colour, mark }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Colour {
    /// The n-th of the palette.
    Series(usize),
    /// For context: null distributions, individuals behind a mean, chance level.
    Muted,
    Ink,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mark {
    /// A NaN breaks the line, so one mark can hold many, such as a dendrogram's.
    Line {
        x: Vec<f32>,
        y: Vec<f32>,
    },
    Band {
        x: Vec<f32>,
        low: Vec<f32>,
        high: Vec<f32>,
    },
    Points {
        x: Vec<f32>,
        y: Vec<f32>,
    },
    /// From zero; `width` is in the units of x.
    Bars {
        x: Vec<f32>,
        y: Vec<f32>,
        width: f32,
    },
    ErrorBars {
        x: Vec<f32>,
        low: Vec<f32>,
        high: Vec<f32>,
    },
    Horizontal(f32),
    Vertical(f32),
    /// Shaded stretches of x, such as the significant ones.
    Spans(Vec<[f32; 2]>),
}

/// How values become colours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scale {
    pub label: String,
    /// A range that spans zero gets diverging colours, centred there.
    pub range: [f32; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heatmap {
    /// Each needs its `range` (of the cells' centres) or its `categories`.
    pub x: Axis,
    /// A range runs from the bottom row to the top row, as in a plot; categories name the rows from the top.
    pub y: Axis,
    pub columns: usize,
    /// Row by row from the top.
    pub values: Vec<f32>,
    pub scale: Scale,
}

/// Slices through a map, over an anatomy or a mask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brain {
    pub slices: Vec<Slice>,
    pub scale: Scale,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    /// Such as `z = -18`.
    pub label: String,
    /// What lies at the picture's left and right, such as `L` and `R`.
    pub sides: [String; 2],
    pub columns: usize,
    /// A pixel's width and height in millimetres.
    pub pixel: [f32; 2],
    /// Grey levels, row by row from the top.
    pub background: Vec<u8>,
    /// The pixels that have a value, by their index in `background`.
    pub overlay: Vec<(u32, f32)>,
}

/// A whole map for the interactive viewer. Its axes run to the right, front and top, the first fastest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub shape: [usize; 3],
    /// The first three rows of the map from indices to millimetres.
    pub affine: [[f64; 4]; 3],
    /// Grey levels.
    pub background: Vec<u8>,
    /// 0 where there is none.
    pub values: Vec<f32>,
    /// The voxels that are coloured until the reader asks for all.
    pub significant: Vec<bool>,
    /// Named places to go to, in millimetres. The viewer opens at the first.
    pub places: Vec<(String, [f64; 3])>,
    pub scale: Scale,
}

/// Maps of the head seen from above, nose up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scalp {
    /// Right and front; the head's outline is the unit circle.
    pub electrodes: Vec<[f32; 2]>,
    /// A title and a value per electrode.
    pub maps: Vec<(String, Vec<f32>)>,
    pub scale: Scale,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graph {
    pub nodes: Vec<GraphNode>,
    pub edges: Vec<Edge>,
    pub directed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphNode {
    pub label: String,
    pub colour: Colour,
    /// Right and down, in the unit square.
    pub position: [f32; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Sets the width, against the largest; negative edges are dashed.
    pub weight: f32,
    pub colour: Colour,
    pub label: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    /// The report rounds cells that are long decimal numbers.
    pub rows: Vec<Vec<String>>,
}
