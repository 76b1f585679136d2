//! From frames as they are stored to luminance at the size that is filtered.

use std::borrow::Cow;

use cohortex_numerics::elementary::{exp_f32, ln_f32};
use cohortex_numerics::vectorised;
use cohortex_task::{Result, ensure};

use crate::dense::add_scaled;

pub struct Luminance {
    stored: [usize; 2],
    is_colour: bool,
    /// Each 8-bit sRGB level as light.
    linear: [f32; 256],
    /// For the rows and the columns, if the size changes.
    overlaps: Option<[Vec<Overlap>; 2]>,
}

/// The first old pixel under a new one, and the share of the new one that each covers.
type Overlap = (usize, Vec<f32>);

fn overlaps(old: usize, new: usize) -> Vec<Overlap> {
    let of_pixel = |pixel: usize| {
        // In units of 1/(old · new), so that the edges are whole numbers.
        let (start, end) = (pixel * old, (pixel + 1) * old);
        let share = |own: usize| (end.min((own + 1) * new) - start.max(own * new)) as f32 / old as f32;
        (start / new, (start / new..end.div_ceil(new)).map(share).collect())
    };
    (0..new).map(of_pixel).collect()
}

impl Luminance {
    pub fn new(stored: [usize; 2], is_colour: bool, size: [usize; 2]) -> Self {
        let light = |level: usize| match level as f32 / 255.0 {
            value if value < 0.04045 => value / 12.92,
            value => ((value + 0.055) / 1.055).powf(2.4),
        };
        let overlaps = (stored != size).then(|| [0, 1].map(|axis| overlaps(stored[axis], size[axis])));
        Self { stored, is_colour, linear: std::array::from_fn(light), overlaps }
    }

    pub fn of<'a>(&self, frames: &'a [f32]) -> Result<Cow<'a, [f32]>> {
        let is_finite = vectorised!(frames.iter().fold(true, |all, value| all & (value.abs() < 1e12)));
        ensure!(is_finite, "a pixel is not finite, or is enormous");
        let frames = if self.is_colour { Cow::Owned(self.lightness(frames)?) } else { Cow::Borrowed(frames) };
        let Some([rows, columns]) = &self.overlaps else { return Ok(frames) };
        let (width, frames) = (self.stored[1], &frames[..]);
        Ok(Cow::Owned(vectorised!({
            let (mut resized, mut line) = (Vec::new(), vec![0.0; width]);
            for (frame, (first, shares)) in
                frames.chunks(self.stored[0] * width).flat_map(|frame| rows.iter().map(move |row| (frame, row)))
            {
                line.fill(0.0);
                for (row, &share) in (*first..).zip(shares) {
                    add_scaled(&mut line, share, &frame[row * width..]);
                }
                resized.extend(
                    columns
                        .iter()
                        .map(|(first, shares)| shares.iter().zip(&line[*first..]).map(|(a, b)| a * b).sum::<f32>()),
                );
            }
            resized
        })))
    }

    /// CIE L*.
    fn lightness(&self, frames: &[f32]) -> Result<Vec<f32>> {
        let is_level = |value: &f32| (0.0..=255.0).contains(value) & (value.trunc() == *value);
        let are_levels = vectorised!(frames.iter().fold(true, |all, value| all & is_level(value)));
        ensure!(are_levels, "colour frames must be 8-bit sRGB, whole numbers from 0 to 255");
        let light = |level: f32| self.linear[usize::from(level as u8)];
        let of_pixel =
            |&[red, green, blue]: &[f32; 3]| 0.212_671 * light(red) + 0.715_16 * light(green) + 0.072_169 * light(blue);
        let mut values: Vec<_> = frames.as_chunks().0.iter().map(of_pixel).collect();
        let all = &mut values[..];
        vectorised!(for value in all {
            let root = exp_f32(ln_f32(value.max(1e-3)) / 3.0);
            *value = if *value < 0.008_856 { 116.0 * 7.787 * *value } else { 116.0 * root - 16.0 };
        });
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_have_their_published_lightness() {
        let pixels = [0.0, 0.0, 0.0, 255.0, 255.0, 255.0, 255.0, 0.0, 0.0, 5.0, 5.0, 5.0];
        let found = Luminance::new([2, 2], true, [2, 2]).of(&pixels).unwrap();
        assert!(found.iter().zip([0.0, 100.0, 53.2406, 1.3709]).all(|(a, b)| (a - b).abs() < 1e-3), "{found:?}");
        assert!(Luminance::new([1, 1], true, [1, 1]).of(&[0.5, 0.2, 0.1]).is_err());
    }

    #[test]
    fn a_new_pixel_is_the_mean_of_its_area() {
        let found = Luminance::new([2, 3], false, [1, 2]).of(&[3.0, 6.0, 9.0, 9.0, 12.0, 15.0]).unwrap();
        assert!((found[0] - 7.0).abs() < 1e-5 && (found[1] - 11.0).abs() < 1e-5, "{found:?}");
    }
}
