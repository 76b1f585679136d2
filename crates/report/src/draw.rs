//! Figure data as markup. Any data gives a drawing: what cannot be placed is left out.

mod axes;
mod brain;
mod colour;
mod graph;
mod heatmap;
mod number;
mod picture;
mod plot;
mod scalp;
mod svg;
mod table;
mod ticks;
mod viewer;

use std::collections::BTreeSet;

use cohortex_figure::Content;

pub use number::rounded;
pub use svg::Escaped;

/// A group's figure is large, and takes the room of four subjects' small ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    fn pick<T>(self, small: T, large: T) -> T {
        if self == Size::Small { small } else { large }
    }

    fn width(self) -> f64 {
        self.pick(280.0, 580.0)
    }

    fn height(self) -> f64 {
        self.pick(170.0, 340.0)
    }

    fn font(self) -> f64 {
        self.pick(10.0, 12.0)
    }
}

pub struct Drawing {
    /// An `svg` element that can stand as a file, a `table`, or a viewer's `div`.
    pub markup: String,
    /// Whether it takes twice the width of its size.
    pub wide: bool,
    pub is_svg: bool,
    pub legend: Vec<String>,
}

/// A legend that adds nothing to `known_legend` is kept out of view until the drawing is enlarged or saved.
pub fn draw(title: &str, content: &Content, size: Size, known_legend: &BTreeSet<String>) -> Drawing {
    let (svg, legend) = match content {
        Content::Plot(data) => plot::draw(data, size),
        Content::Heatmap(data) => (heatmap::draw(data, size), Vec::new()),
        Content::Brain(data) => (brain::draw(data, size), Vec::new()),
        Content::Scalp(data) => (scalp::draw(data, size), Vec::new()),
        Content::Graph(data) => (graph::draw(data, size), Vec::new()),
        Content::Table(data) => return table::draw(data, size),
        Content::Volume(data) => return viewer::draw(data),
    };
    let wide = svg.width > size.width();
    Drawing {
        markup: svg.finish(title, legend.iter().any(|name| !known_legend.contains(name))),
        wide,
        is_svg: true,
        legend,
    }
}
