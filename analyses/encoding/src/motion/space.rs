//! The spatial half of the filters, on a batch of frames side by side.
//!
//! A Gabor is a column vector times a row vector, each a cosine and a sine under a Gaussian. Directions that mirror
//! each other share those, so a few real passes down the frame serve every filter on a row of centres.

use std::f64::consts::TAU;

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

use super::bank::{Bank, Shape};

pub const BATCH: usize = 16;
type Frames = Lanes<f32, BATCH>;

/// Gaussians are cut at this many sigmas.
const REACH: f64 = 5.0;
/// Profiles that one pass applies at once: their sums fill the registers.
const GROUP: usize = 5;

/// A cosine or sine, by its frequency as a share of the scale's.
#[derive(Clone, Copy, PartialEq)]
struct Profile {
    share: f64,
    is_sine: bool,
}

/// A sign, a vertical profile and a horizontal one.
type Term = (f32, usize, usize);

/// The pixels near a centre, and for each group of profiles their weights.
struct Window {
    first: usize,
    groups: Vec<Vec<[f32; GROUP]>>,
}

pub struct Space {
    width: usize,
    /// For each scale, the windows of its rows and of its columns of centres.
    scales: Vec<(Vec<Window>, Vec<Window>)>,
    /// The terms of each wave's real part and then of its imaginary part.
    parts: Vec<Vec<Term>>,
    /// For each shape, its wave, and whether it is that wave's conjugate.
    pub waves: Vec<(usize, bool)>,
    /// The vertical profiles in use.
    verticals: usize,
    packed: Vec<Frames>,
}

fn index_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|own| *own == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Space {
    pub fn new(bank: &Bank, [height, width]: [usize; 2]) -> Self {
        // Frequencies down and across, rounded so that mirror images match exactly.
        let mut frequencies = Vec::new();
        let wave = |shape: &Shape| {
            let (sine, cosine) = shape.direction.to_radians().sin_cos();
            let [down, across] = [sine, -cosine].map(|share| f64::from(!shape.is_twin) * (share * 1e9).round() / 1e9);
            let is_conjugate = down < 0.0 || (down == 0.0 && across < 0.0);
            (index_of(&mut frequencies, if is_conjugate { [-down, -across] } else { [down, across] }), is_conjugate)
        };
        let waves = bank.shapes.iter().map(wave).collect();
        let (mut verticals, mut horizontals, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for [down, across] in frequencies {
            let sign = across.signum() as f32;
            for terms in [[(1.0, false, false), (-sign, true, true)], [(1.0, true, false), (sign, false, true)]] {
                let terms = terms.into_iter().filter(|&(_, v, h)| !(v && down == 0.0 || h && across == 0.0));
                let term = |(sign, v, h)| {
                    let vertical = index_of(&mut verticals, Profile { share: down, is_sine: v });
                    (sign, vertical, index_of(&mut horizontals, Profile { share: across.abs(), is_sine: h }))
                };
                parts.push(terms.map(term).collect());
            }
        }
        let of_scale = |scale: &super::bank::Scale| {
            let windows = |centres: &[f64], profiles: &[Profile], pixels, extent| {
                centres.iter().map(|&centre| Window::new(scale, centre, profiles, pixels, extent)).collect()
            };
            (windows(&scale.ys, &verticals, height, 1.0), windows(&scale.xs, &horizontals, width, bank.aspect))
        };
        let (scales, packed) = (bank.scales.iter().map(of_scale).collect(), vec![Frames::default(); height * width]);
        Self { width, scales, parts, waves, verticals: verticals.len(), packed }
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Filters up to [`BATCH`] frames. Each of `out` gets a frame's parts, which start `stride` apart and have a
    /// value for each centre.
    pub fn filter(&mut self, frames: &[f32], out: &mut [Vec<f32>], stride: usize) {
        let (pixels, width) = (self.packed.len(), self.width);
        for (row, packed) in self.packed.chunks_mut(width).enumerate() {
            for (lane, frame) in frames.chunks_exact(pixels).enumerate() {
                packed.iter_mut().zip(&frame[row * width..]).for_each(|(packed, &value)| packed[lane % BATCH] = value);
            }
        }
        let mut lines = vec![Frames::default(); self.verticals.next_multiple_of(GROUP) * width];
        let this = &*self;
        vectorised!({
            let mut first = 0;
            for (rows, columns) in &this.scales {
                for (y, row) in rows.iter().enumerate() {
                    this.pass_down(row, &mut lines);
                    for (x, column) in columns.iter().enumerate() {
                        for (part, terms) in this.parts.iter().enumerate() {
                            let (sum, place) =
                                (this.pass_across(column, terms, &lines), part * stride + first + x * rows.len() + y);
                            out.iter_mut().zip(sum.0).for_each(|(out, value)| out[place] = value);
                        }
                    }
                }
                first += rows.len() * columns.len();
            }
        });
    }

    #[inline(always)]
    fn pass_down(&self, window: &Window, lines: &mut [Frames]) {
        for (weights, lines) in window.groups.iter().zip(lines.chunks_exact_mut(GROUP * self.width)) {
            for x in 0..self.width {
                let mut sums = [Frames::default(); GROUP];
                for (row, weights) in (window.first..).zip(weights) {
                    let pixel = self.packed[row * self.width + x];
                    for profile in 0..GROUP {
                        sums[profile] = pixel.mul_add(Frames::splat(weights[profile]), sums[profile]);
                    }
                }
                for profile in 0..GROUP {
                    lines[profile * self.width + x] = sums[profile];
                }
            }
        }
    }

    #[inline(always)]
    fn pass_across(&self, window: &Window, terms: &[Term], lines: &[Frames]) -> Frames {
        let mut total = Frames::default();
        for &(sign, vertical, horizontal) in terms {
            let (mut sum, line) = (Frames::default(), &lines[vertical * self.width + window.first..]);
            for (pixel, weights) in line.iter().zip(&window.groups[horizontal / GROUP]) {
                sum = pixel.mul_add(Frames::splat(weights[horizontal % GROUP]), sum);
            }
            total += sum * sign;
        }
        total
    }
}

impl Window {
    fn new(scale: &super::bank::Scale, centre: f64, profiles: &[Profile], pixels: usize, extent: f64) -> Self {
        let offset = |pixel: usize| extent * pixel as f64 / (pixels - 1) as f64 - centre;
        let near: Vec<_> = (0..pixels).filter(|&pixel| offset(pixel).abs() <= REACH * scale.sigma).collect();
        let weight = |profile: &Profile, offset: f64| {
            let (sine, cosine) = (TAU * scale.frequency * profile.share * offset).sin_cos();
            ((-0.5 * (offset / scale.sigma).powi(2)).exp() * if profile.is_sine { sine } else { cosine }) as f32
        };
        let group = |profiles: &[Profile]| {
            let at =
                |&pixel: &usize| std::array::from_fn(|k| profiles.get(k).map_or(0.0, |own| weight(own, offset(pixel))));
            near.iter().map(at).collect()
        };
        Self { first: near.first().copied().unwrap_or(0), groups: profiles.chunks(GROUP).map(group).collect() }
    }
}
