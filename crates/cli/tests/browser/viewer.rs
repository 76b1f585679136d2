//! The interactive volume of a group map.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header, Reader};
use cohortex_task::Random;
use serde_json::{Value, json};

use crate::chromium::Browser;
use crate::support::Lab;
use crate::{MARKUP, ONLY_OUR_MARKUP, open_report};

/// Stored from right to left. The viewer must show the left on the left.
const GRID: Grid = Grid { shape: [21, 25, 17], affine: Affine::diagonal([-4.0, 4.0, 5.0], [40.0, -60.0, -30.0]) };
const PLANTED: [f64; 3] = [-24.0, 20.0, 30.0];

fn lab() -> Lab {
    let lab = Lab::new(
        "[step.group]\nuse = 'fmri.group'\neffect = '{subject}.nii.gz'\nunderlay = 'flat.nii.gz'
        atlas = { labels = 'flat.nii.gz', names = 'names.tsv' }",
    );
    let image = |values: Vec<f32>| nifti::write(&Header::new(GRID), &values).unwrap();
    for subject in 1..=10 {
        let mut stream = Random::new(subject, "maps").stream(0);
        let is_planted = |voxel| (0..3).all(|axis| (GRID.position(voxel)[axis] - PLANTED[axis]).abs() <= 5.0);
        let value = |voxel| (stream.normal() + if is_planted(voxel) { 6.0 } else { 0.0 }) as f32;
        lab.write(&format!("{subject}.nii.gz"), image((0..GRID.voxels()).map(value).collect()));
    }
    lab.write("flat.nii.gz", image(vec![1.0; GRID.voxels()])).write("names.tsv", format!("index\tname\n1\t{MARKUP}\n"));
    lab
}

fn place(browser: &mut Browser) -> [f64; 3] {
    serde_json::from_value(browser.eval("[...document.querySelectorAll('.place')].map(field => field.valueAsNumber)"))
        .unwrap()
}

/// Runs `script` with the view from above as `above`.
fn from_above(browser: &mut Browser, script: &str) -> Value {
    browser.eval(&format!("{{ const above = document.querySelectorAll('.view')[2]; {script} }}"))
}

/// The columns and rows of its pixels that are not grey.
fn coloured(browser: &mut Browser) -> Vec<[usize; 2]> {
    let pixels = from_above(browser, "[...above.firstChild.getContext('2d').getImageData(0, 0, 21, 25).data]");
    let pixels: Vec<u8> = serde_json::from_value(pixels).unwrap();
    pixels.chunks(4).enumerate().filter(|(_, pixel)| pixel[0] != pixel[2]).map(|(at, _)| [at % 21, at / 21]).collect()
}

fn set(browser: &mut Browser, selector: &str, property: &str, value: Value) {
    browser.eval(&format!(
        "{{ const field = document.querySelector('.viewer {selector}'); field.{property} = {value};
           for (const kind of ['input', 'change']) field.dispatchEvent(new Event(kind)); }}"
    ));
}

#[test]
#[ignore = "needs Chromium"]
fn it_reads_out_the_map_where_the_reader_points_with_left_on_the_left() {
    let lab = lab();
    lab.run().ok();
    let file = std::fs::read(lab.path("out/group/group/mean_z.nii.gz")).unwrap();
    let z = Reader::open(&file[..], drop).unwrap().read_single().unwrap().values;
    let mut browser = open_report(&lab, "out");
    let readout = "document.querySelector('.viewer output').value";
    let check = |browser: &mut Browser, is_significant: bool| {
        let (shown, here) = (browser.eval(readout).as_str().unwrap().to_owned(), place(browser));
        let value: f32 = shown.split(',').next().unwrap().parse().unwrap();
        assert!((value - z[GRID.voxel(GRID.nearest()(here)).unwrap()]).abs() < 0.0051, "{shown} at {here:?}");
        assert_eq!(shown.ends_with("significant"), is_significant);
        here
    };
    browser.wait_for(readout);
    let peak = check(&mut browser, true);
    assert!((0..3).all(|axis| (peak[axis] - PLANTED[axis]).abs() <= 5.0), "{peak:?}");
    assert_eq!(
        coloured(&mut browser),
        (3..6).flat_map(|row| (3..6).map(move |column| [column, row])).collect::<Vec<_>>()
    );
    browser.eval("document.querySelector('.viewer').scrollIntoView()");
    browser.screenshot("viewer");

    from_above(
        &mut browser,
        "const { right, bottom } = above.getBoundingClientRect();
         above.dispatchEvent(new PointerEvent('pointerdown', { buttons: 1, clientX: right - 2, clientY: bottom - 2 }))",
    );
    assert_eq!(check(&mut browser, false), [40.0, -60.0, peak[2]]);
    for key in ["ArrowLeft", "ArrowUp", "PageDown", "ArrowRight", "ArrowRight"] {
        from_above(&mut browser, &format!("above.dispatchEvent(new KeyboardEvent('keydown', {{ key: '{key}' }}))"));
        check(&mut browser, false);
    }
    set(&mut browser, ".place", "value", json!(-13));
    assert_eq!(check(&mut browser, false), [-12.0, -56.0, peak[2] - 5.0]);
    set(&mut browser, "select", "selectedIndex", json!(0));
    assert_eq!(place(&mut browser), peak);

    set(&mut browser, ".significant", "checked", json!(false));
    set(&mut browser, ".least", "value", json!(1.005));
    let plane = &z[GRID.nearest()(peak)[2] as usize * 21 * 25..][..21 * 25];
    assert_eq!(coloured(&mut browser).len(), plane.iter().filter(|z| z.abs() >= 1.005).count());
    assert!(browser.eval("document.querySelector('.viewer option').text").as_str().unwrap().ends_with(MARKUP));
    assert_eq!(browser.eval(&format!("{ONLY_OUR_MARKUP} && document.documentElement.scrollWidth <= innerWidth")), true);
    assert_eq!(json!(browser.complaints("file://")), json!([]));
}
