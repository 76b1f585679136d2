//! Nodes at given places, and the edges between them.

use std::collections::BTreeMap;

use cohortex_figure::{Edge, Graph};

use super::Size;
use super::colour::{self, DASHED};
use super::svg::{Escaped, Path, Px, Svg, Text};

/// Past this many, a node is a dot with its name as a tooltip.
const NAMED_NODES: usize = 40;
const STRONGEST_EDGES: usize = 2000;

type Point = [f64; 2];

pub fn draw(graph: &Graph, size: Size) -> Svg {
    let named = graph.nodes.len() <= size.pick(NAMED_NODES / 4, NAMED_NODES);
    // A column of names needs a line for each.
    let in_column = |x: f32| graph.nodes.iter().filter(|node| node.position[0] == x).count();
    let lines = graph.nodes.iter().filter(|_| named).map(|node| in_column(node.position[0])).max().unwrap_or(0);
    let height = (size.height() * 1.1).max((2.4 * lines as f64 + 7.2) * size.font());
    let mut svg = Svg::new(size.width(), height, size.font());
    let labels: Vec<_> = graph.nodes.iter().map(|node| svg.shorten(&node.label, svg.width / 3.0)).collect();
    let half_size =
        |label: &String| if named { [svg.text_width(label) / 2.0 + 0.7 * svg.font, svg.font] } else { [4.0; 2] };
    let halves: Vec<Point> = labels.iter().map(half_size).collect();
    let margin = [halves.iter().map(|half| half[0]).fold(0.0, f64::max) + 6.0, 3.6 * svg.font];
    let place = |share: f32, axis: usize| {
        let share = if share.is_nan() { 0.5 } else { f64::from(share.clamp(0.0, 1.0)) };
        margin[axis] + share * ([svg.width, svg.height][axis] - 2.0 * margin[axis])
    };
    let centres: Vec<Point> =
        graph.nodes.iter().map(|node| [0, 1].map(|axis| place(node.position[axis], axis))).collect();
    if centres.is_empty() {
        svg.no_data([svg.width / 2.0, svg.height / 2.0]);
    }

    let mut edges: Vec<&Edge> =
        graph.edges.iter().filter(|edge| edge.from.max(edge.to) < centres.len() && edge.weight.is_finite()).collect();
    edges.sort_by(|a, b| a.weight.abs().total_cmp(&b.weight.abs()));
    let omitted = edges.drain(..edges.len().saturating_sub(STRONGEST_EDGES)).count();
    let largest = edges.last().map_or(0.0, |edge| edge.weight.abs()).max(f32::MIN_POSITIVE);
    let pair = |edge: &Edge| (edge.from.min(edge.to), edge.from.max(edge.to));
    let mut sharing: BTreeMap<_, [f64; 2]> = BTreeMap::new();
    edges.iter().for_each(|edge| sharing.entry(pair(edge)).or_default()[0] += 1.0);

    let mut captions = Vec::new();
    for edge in edges {
        let [count, drawn] = sharing.get_mut(&pair(edge)).expect("counted above");
        let curve = if edge.from == edge.to {
            let outwards = if centres[edge.from][1] > svg.height / 2.0 { 1.0 } else { -1.0 };
            self_loop(centres[edge.from], halves[edge.from][1] * outwards, (2.2 + *drawn) * svg.font * outwards)
        } else {
            let side = if edge.from < edge.to { 1.0 } else { -1.0 };
            let bend = side * (*drawn - (*count - 1.0) / 2.0) * 4.5 * svg.font;
            arc([edge.from, edge.to].map(|node| (centres[node], halves[node])), bend)
        };
        *drawn += 1.0;
        let width = 0.6 + size.pick(2.2, 3.6) * f64::from(edge.weight.abs() / largest);
        draw_edge(&mut svg, edge, curve, width, graph.directed);
        captions
            .push(([0, 1].map(|i| (curve[0][i] + 3.0 * (curve[1][i] + curve[2][i]) + curve[3][i]) / 8.0), &edge.label));
    }
    for (((node, [x, y]), [across, down]), label) in graph.nodes.iter().zip(centres).zip(halves).zip(&labels) {
        let colour = colour::of(node.colour);
        write!(
            svg,
            r#"<rect x="{}" y="{}" width="{}" height="{}""#,
            Px(x - across),
            Px(y - down),
            Px(2.0 * across),
            Px(2.0 * down)
        );
        write!(
            svg,
            r#" rx="{}" fill="{}" stroke="{colour}" stroke-width="1.8">"#,
            Px(down),
            if named { "#fff" } else { colour }
        );
        write!(svg, "<title>{}</title></rect>", Escaped(&node.label));
        if named {
            svg.text([x, y], Text::MIDDLE, label);
        }
    }
    for ([x, y], caption) in captions.into_iter().filter(|(_, caption)| !caption.is_empty()) {
        let (across, down) = (svg.text_width(caption) / 2.0 + 1.0, 0.55 * svg.font);
        svg.fill(Path::default().rectangle([x - across, x + across], [y - down, y + down]), "#fff", 0.9);
        svg.text([x, y], Text::MIDDLE, caption);
    }
    if omitted > 0 {
        svg.text([2.0, svg.height - svg.font], Text::START, &format!("{omitted} weaker edges are not drawn"));
    }
    svg
}

/// The control points of a cubic curve between the rims of two nodes, each a centre and a half size.
fn arc(nodes: [(Point, Point); 2], bend: f64) -> [Point; 4] {
    let [(a, _), (b, _)] = nodes;
    let [dx, dy] = direction(a, b);
    let pull = [(a[0] + b[0]) / 2.0 - dy * bend, (a[1] + b[1]) / 2.0 + dx * bend];
    let [start, end] = nodes.map(|(centre, half)| {
        let [dx, dy] = direction(centre, pull);
        let reach = (half[0] / dx.abs()).min(half[1] / dy.abs()) + 3.0;
        [centre[0] + dx * reach, centre[1] + dy * reach]
    });
    let towards_pull = |from: Point| [0, 1].map(|i| (from[i] + 2.0 * pull[i]) / 3.0);
    [start, towards_pull(start), towards_pull(end), end]
}

fn self_loop([x, y]: Point, rim: f64, height: f64) -> [Point; 4] {
    let (y, spread) = (y + 1.2 * rim, height.abs());
    [[x - 7.0, y], [x - spread, y + height], [x + spread, y + height], [x + 7.0, y]]
}

fn direction(from: Point, to: Point) -> Point {
    let length = (to[0] - from[0]).hypot(to[1] - from[1]);
    if length > 0.0 { [0, 1].map(|i| (to[i] - from[i]) / length) } else { [1.0, 0.0] }
}

fn draw_edge(svg: &mut Svg, edge: &Edge, mut curve: [Point; 4], width: f64, directed: bool) {
    let colour = colour::of(edge.colour);
    if directed {
        let (tip, [dx, dy], length) = (curve[3], direction(curve[2], curve[3]), 5.0 + 1.8 * width);
        curve[3] = [tip[0] - dx * length, tip[1] - dy * length];
        let wing = |side: f64| [curve[3][0] - side * dy * length / 2.0, curve[3][1] + side * dx * length / 2.0];
        svg.fill(Path::default().polyline(&[tip, wing(1.0), wing(-1.0)]), colour, 1.0);
    }
    let [start, first, second, end] = curve.map(|[x, y]| format!("{} {}", Px(x), Px(y)));
    let dashes = if edge.weight < 0.0 { DASHED } else { "" };
    write!(svg, r#"<path d="M{start}C{first} {second} {end}" fill="none" stroke="{colour}" stroke-linecap="butt""#);
    write!(svg, r#" stroke-width="{}"{dashes}/>"#, Px(width));
}
