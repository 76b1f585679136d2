use cohortex_figure::*;
use cohortex_task::outline::{Figures, Note, Outline, StepOutline};
use cohortex_task::{Blob, Home, Label, Labels, encoding};
use proptest::prelude::*;

use crate::draw::{Size, draw};

fn shown(subject: Option<&str>, figures: &[Figure]) -> Figures {
    let each: Vec<_> = figures.iter().map(|figure| encoding::encode(figure).bytes).collect();
    let labels = Labels { subject: subject.map(Label::from), ..Labels::default() };
    Figures { labels, part: None, blob: Blob::inline(encoding::encode(&each).bytes) }
}

fn render(study: &str, steps: Vec<StepOutline>) -> String {
    let read = |blob: &Blob| match &blob.home {
        Home::Inline(bytes) => crate::read_figures(bytes),
        _ => unreachable!("these tests store nothing"),
    };
    crate::page::render(&Outline { study: study.into(), steps, ..Outline::default() }, &read).unwrap()
}

/// One of each content, made of these numbers and this text however little sense they make.
fn contents(a: &[f32], b: &[f32], columns: usize, text: &str, axis: &Axis) -> Vec<Content> {
    let (x, y) = (|| a.to_vec(), || b.to_vec());
    let pairs = || a.iter().zip(b).map(|(&a, &b)| [a, b]);
    let [first, second] = pairs().next().unwrap_or([f32::NAN; 2]);
    let scale = || Scale { label: text.into(), range: [first, second] };
    let marks = [
        Mark::Line { x: x(), y: y() },
        Mark::Band { x: x(), low: y(), high: x() },
        Mark::Points { x: x(), y: y() },
        Mark::Bars { x: x(), y: y(), width: second },
        Mark::ErrorBars { x: x(), low: y(), high: x() },
        Mark::Horizontal(first),
        Mark::Vertical(second),
        Mark::Spans(pairs().collect()),
    ];
    let plot =
        |mark| Plot { x: axis.clone(), y: axis.clone(), layers: vec![Layer::new(text, Colour::Series(columns), mark)] };
    let slice = Slice {
        label: text.into(),
        sides: [text.into(), text.into()],
        columns,
        pixel: [first, second],
        background: vec![90; a.len()],
        overlay: (0..).zip(y()).collect(),
    };
    let nodes = pairs().map(|position| GraphNode { label: text.into(), colour: Colour::Ink, position }).collect();
    let edge = |(from, &weight)| Edge { from, to: columns, weight, colour: Colour::Muted, label: text.into() };
    let others = [
        Content::Heatmap(Heatmap { x: axis.clone(), y: axis.clone(), columns, values: y(), scale: scale() }),
        Content::Brain(Brain { slices: vec![slice], scale: scale() }),
        Content::Volume(Volume {
            shape: [a.len(), columns, 1],
            affine: [[first.into(); 4]; 3],
            background: vec![90; a.len()],
            values: x(),
            significant: vec![true; a.len()],
            places: vec![(text.into(), [second.into(); 3])],
            scale: scale(),
        }),
        Content::Scalp(Scalp {
            electrodes: pairs().collect(),
            maps: vec![(text.into(), y()); columns],
            scale: scale(),
        }),
        Content::Graph(Graph { nodes, edges: b.iter().enumerate().map(edge).collect(), directed: true }),
        Content::Table(Table { columns: vec![text.into(); columns], rows: vec![vec![text.into(); a.len()]; b.len()] }),
    ];
    marks.into_iter().map(plot).map(Content::Plot).chain(others).collect()
}

fn odd_number() -> impl Strategy<Value = f32> {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1.0, 1.0000001, -1.0, f32::MAX, f32::MIN, 1e-45];
    prop_oneof![3 => prop::sample::select(special.to_vec()), 1 => any::<f32>(), 1 => -2f32..2.0]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_numbers_give_a_small_drawing(
        a in prop::collection::vec(odd_number(), 0..5),
        b in prop::collection::vec(odd_number(), 0..5),
        columns in 0..3usize,
        range in prop::option::of([odd_number(), odd_number()]),
        (log, named, small) in any::<[bool; 3]>().prop_map(<(bool, bool, bool)>::from),
    ) {
        let axis = Axis { label: "x".into(), range, categories: vec!["c".into(); 2 * named as usize], log };
        for content in contents(&a, &b, columns, "t", &axis) {
            let markup = draw("t", &content, if small { Size::Small } else { Size::Large }, &Default::default()).markup;
            prop_assert!(markup.len() < 30_000 && !markup.contains(r#"width="-"#) && !markup.contains(r#"height="-"#), "{markup}");
        }
    }
}

#[test]
fn a_point_lands_on_its_ticks() {
    let layers = vec![Layer::new("", Colour::Series(0), Mark::Points { x: vec![4.0], y: vec![30.0] })];
    let plot = Plot { x: Axis::new("").range(0.0, 7.0), y: Axis::new("").range(10.0, 80.0), layers };
    let markup = draw("", &Content::Plot(plot), Size::Large, &Default::default()).markup;
    let number_after = |text: &str, start: &str| -> f64 {
        text.rsplit_once(start).unwrap().1.split(['"', ' ', 'l']).next().unwrap().parse().unwrap()
    };
    let before = |end: &str| markup.split_once(end).unwrap().0;
    let point = before("l0 0\"");
    assert_eq!(number_after(point, "d=\"m"), number_after(before(">4</text>"), " x=\""));
    let baseline_below_middle = 4.2;
    assert!(
        (number_after(point, " ") + baseline_below_middle - number_after(before(">30</text>"), " y=\"")).abs() < 0.11
    );
}

#[test]
fn users_text_stays_text() {
    let text = "\"'><b>&`<b>&`";
    let axis = Axis::new(text).categories([text]);
    let figures: Vec<_> = (contents(&[0.0, 1.0], &[0.5, 1.0], 1, text, &axis).into_iter())
        .map(|content| Figure::new(text, content).caption(text).source(text))
        .collect();
    let notes = vec![Note { about: text.into(), message: text.into() }; 9];
    let step = StepOutline {
        name: format!("javascript:{text}"),
        analysis: text.into(),
        parameters: serde_json::json!({ text: text }).to_string(),
        methods: text.into(),
        included: vec![text.into(), "2".into()],
        left_out: notes.clone(),
        failures: notes.clone(),
        warnings: notes,
        figures: vec![shown(None, &figures), shown(Some(text), &figures)],
        files: vec![format!("group/{text}")],
        needs: vec![0],
        lineage: text.into(),
        ..StepOutline::default()
    };
    let page = render(text, vec![step]);
    assert!(page.matches("&#60;b&#62;&#38;").count() > 100);
    assert!(
        !page.contains("'><")
            && !page.contains("<b>&<")
            && !page.contains("<code><b>")
            && !page.contains("href=\"javascript")
    );
}

#[test]
fn a_large_cohort_gives_a_small_page_that_names_everybody_who_failed() {
    let ids: Vec<_> = (1..=40_000).map(|id| format!("{id:05}")).collect();
    let x: Vec<f32> = (0..50).map(|x| x as f32).collect();
    let layers = vec![Layer::new("signal", Colour::Series(0), Mark::Line { x: x.clone(), y: x })];
    let figure =
        [Figure::new("Signal", Content::Plot(Plot { x: Axis::new("x"), y: Axis::new("y"), layers })).source("a.tsv")];
    let step = StepOutline {
        name: "fit".into(),
        files: ids[..100].iter().map(|id| format!("sub-{id}/a.tsv")).collect(),
        included: ids.iter().map(|id| id.as_str().into()).collect(),
        failures: ids[39_000..]
            .iter()
            .map(|id| Note { about: format!("sub-{id}"), message: format!("bad {id}") })
            .collect(),
        figures: ids[..100].iter().map(|id| shown(Some(id), &figure)).collect(),
        ..StepOutline::default()
    };
    let page = render("big", vec![step.clone()]);
    assert!(page.len() < 400_000, "{}", page.len());
    let position = |text: &str| page.find(text).unwrap_or_else(|| panic!("no `{text}`"));
    assert!(position("sub-40000") < position("Figures of 100 of the 40,000 subjects"));
    assert!(position("./fit/sub-00100/a.tsv") < position("00001 to 40000"));
    assert_eq!(page, render("big", vec![step]));
}
