//! The markup and packed voxels of an interactive volume, which `viewer.js` draws.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cohortex_figure::Volume;
use libdeflater::{CompressionLvl, Compressor};

use super::Drawing;
use super::colour::Ramp;
use super::svg::{Escaped, Svg};

/// Values are rounded to the finest power of ten that gives the largest at most this many steps.
const MOST_STEPS: f64 = 4000.0;

pub fn draw(volume: &Volume) -> Drawing {
    let count = volume.shape.iter().try_fold(1_usize, |count, &length| count.checked_mul(length));
    let lengths = [volume.background.len(), volume.values.len(), volume.significant.len()];
    let is_whole = lengths.iter().all(|&length| length > 0 && Some(length) == count);
    let markup = if is_whole { markup(volume) } else { r#"<p class="aside">no values</p>"#.into() };
    Drawing { markup, wide: true, is_svg: false, legend: Vec::new() }
}

fn markup(volume: &Volume) -> String {
    let finite = || volume.values.iter().copied().filter(|value| value.is_finite());
    let (ramp, largest) = (Ramp::on_grey(&volume.scale, finite()), finite().fold(0.0, |most, v| v.abs().max(most)));
    let decimals = if largest > 0.0 { (MOST_STEPS / f64::from(largest)).log10().floor() as i32 } else { 0 };
    let mut bar = Svg::new(0.0, 240.0, 12.0);
    bar.width = ramp.bar_width(&bar);
    ramp.draw_bar(&mut bar, [12.0, 228.0]);

    let listed = |numbers: &[f64]| numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(" ");
    let option =
        |(name, place): &(String, [f64; 3])| format!(r#"<option value="{}">{}</option>"#, listed(place), Escaped(name));
    let view = |(name, sides)| {
        format!(
            r#"<div class="view" tabindex="0" role="img" aria-label="{name}" data-sides="{sides}"><canvas></canvas></div>"#
        )
    };
    let axis = |name| format!(r#"<label>{name} <input class="place" type="number" step="any"> mm</label>"#);
    format!(
        r#"<div class="viewer" data-shape="{shape}" data-affine="{affine}" data-range="{range}" data-decimals="{decimals}"
 data-voxels="{voxels}"><div class="stage"><div class="views">{views}</div>{bar}</div>
<div class="controls">{axes}<span>{label} = <output></output></span><select aria-label="Go to">{options}</select>
<label><input class="significant" type="checkbox" checked> significant only</label>
<label>|{label}| ≥ <input class="least" type="range" min="0" max="{largest}" step="any" value="0"><span class="shown"></span></label>
</div></div>"#,
        shape = listed(&volume.shape.map(|length| length as f64)),
        affine = listed(volume.affine.as_flattened()),
        range = listed(&ramp.range),
        voxels = BASE64_STANDARD.encode(packed(volume, 10_f64.powi(decimals), &ramp)),
        views = [("From the side", "P A"), ("From behind", "L R"), ("From above", "L R")].map(view).concat(),
        bar = bar.finish(&volume.scale.label, false),
        axes = ["x", "y", "z"].map(axis).concat(),
        label = Escaped(&volume.scale.label),
        options = volume.places.iter().map(option).collect::<String>(),
    )
}

/// As zlib: the greys with significance in their last bit, the values' low bytes, their high bytes, and the colours.
fn packed(volume: &Volume, steps_per_unit: f64, ramp: &Ramp) -> Vec<u8> {
    let to_steps = |&value: &f32| (f64::from(value) * steps_per_unit + 0.5_f64.copysign(value.into())) as i16;
    let steps: Vec<i16> = volume.values.iter().map(to_steps).collect();
    let greys = volume.background.iter().zip(&volume.significant);
    let mut bytes: Vec<u8> = greys.map(|(grey, &passes)| grey & !1 | u8::from(passes)).collect();
    for byte in 0..2 {
        bytes.extend(steps.iter().map(|steps| steps.to_le_bytes()[byte]));
    }
    bytes.extend(ramp.colours.as_flattened());
    let mut compressor = Compressor::new(CompressionLvl::new(1).expect("a valid level"));
    let mut packed = vec![0; compressor.zlib_compress_bound(bytes.len())];
    let size = compressor.zlib_compress(&bytes, &mut packed).expect("the bound holds");
    packed.truncate(size);
    packed
}
