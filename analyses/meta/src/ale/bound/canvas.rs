//! Adds up the stamps of a draw's foci.
//!
//! The canvas is painted in overlapping strips, one vector wide, so that every store is aligned and the rows of a
//! stamp lie side by side.

use super::Points;
use super::row::{Instructions, Row, WIDTH};
use super::stamp::Stamp;

/// Strips start this many points apart, so that a usual stamp fits one of them.
const STRIDE: usize = WIDTH / 2;
/// Strokes are sorted within bands of this many rows, whose planes stay in the first-level cache.
const BAND: usize = 16;

/// The part of a focus's stamp that falls in one strip.
#[derive(Clone, Copy, Default)]
struct Stroke {
    /// Its place in the order of painting: by strip, band and plane.
    turn: u32,
    /// Where in a strip it starts.
    row: u32,
    kernel: u32,
    /// Where in the stamp the strip starts.
    skip: u16,
    /// For each axis, a bit for starting at a cell's second voxel.
    halves: u8,
}

pub struct Canvas {
    stamps: Vec<Stamp>,
    points: Points,
    /// The points before the mask's first, along each axis.
    margin: [usize; 3],
    strips: usize,
    /// Of a plane of a strip.
    rows: usize,
    planes: usize,
    strokes: Vec<Stroke>,
    sorted: Vec<Stroke>,
    /// Where each turn's strokes end.
    ends: Vec<u32>,
    strip: Vec<Row>,
    /// The half of the strip before that overlaps the present one.
    pending: Vec<[u16; STRIDE]>,
    /// At the points of the mask's box and at least one more on each side, and then two spare values.
    pub sums: Vec<u16>,
    /// Of `sums`, whose planes are whole vectors.
    pub shape: [usize; 3],
}

impl Canvas {
    /// `inner` is the shape of the mask's box in points.
    pub fn new(stamps: Vec<Stamp>, points: Points, inner: [usize; 3]) -> Self {
        let reach =
            |axis: usize| stamps.iter().map(|stamp| stamp.radius[axis].div_ceil(points as usize)).fold(1, usize::max);
        // Along x, `sums` starts where a strip does.
        let margin = [(reach(0) - 1).next_multiple_of(STRIDE) + 1, reach(1), reach(2)];
        let shape = [(inner[0] + 2).next_multiple_of(STRIDE), (inner[1] + 2).next_multiple_of(2), inner[2] + 2];
        let strips = (margin[0] - 1 + shape[0]) / STRIDE;
        let (rows, planes) = (inner[1] + 2 * margin[1] + 1, inner[2] + 2 * margin[2]);
        Self {
            stamps,
            points,
            margin,
            strips,
            rows,
            planes,
            strokes: Vec::new(),
            sorted: Vec::new(),
            ends: vec![0; strips * rows.div_ceil(BAND) * planes + 1],
            strip: vec![Row::default(); rows * planes],
            pending: vec![[0; STRIDE]; shape[1] * shape[2]],
            sums: vec![0; shape.iter().product::<usize>() + 2],
            shape,
        }
    }

    /// Lists and sorts the strokes of foci at these places of the mask, with these kernels.
    pub fn prepare(&mut self, places: &[[u16; 3]], kernels: &[u32]) {
        let Self { stamps, strokes, sorted, ends, .. } = self;
        let (strips, rows, planes, bands) = (self.strips, self.rows, self.planes, self.rows.div_ceil(BAND));
        let shift = self.points as usize - 1;
        let margin = self.margin.map(|points| points << shift);
        strokes.clear();
        for (place, &kernel) in places.iter().zip(kernels) {
            let radius = stamps[kernel as usize].radius;
            let [x, y, z] = [0, 1, 2].map(|axis| usize::from(place[axis]) + margin[axis] - radius[axis]);
            let halves = (x & shift | (y & shift) << 1 | (z & shift) << 2) as u8;
            let (last, x, y, z) = ((x + 2 * radius[0]) >> shift, x >> shift, y >> shift, z >> shift);
            let mut strip = x / STRIDE;
            while strip * STRIDE <= last && strip < strips {
                let (turn, skip) = ((strip * bands + y / BAND) * planes + z, WIDTH + strip * STRIDE - x);
                strokes.push(Stroke {
                    turn: turn as u32,
                    row: (z * rows + y) as u32,
                    kernel,
                    skip: skip as u16,
                    halves,
                });
                strip += WIDTH / STRIDE;
            }
        }
        let ends = &mut ends[..];
        ends.fill(0);
        strokes.iter().for_each(|stroke| ends[stroke.turn as usize + 1] += 1);
        let mut total = 0;
        for end in ends.iter_mut() {
            total += *end;
            *end = total;
        }
        sorted.resize(strokes.len(), Stroke::default());
        for stroke in strokes.iter() {
            let next = &mut ends[stroke.turn as usize];
            sorted[*next as usize] = *stroke;
            *next += 1;
        }
    }

    /// Fills `sums` from the strokes that were prepared.
    #[inline(always)]
    pub fn paint(&mut self, with: impl Instructions) {
        self.pending.fill([0; STRIDE]);
        let (turns, mut start) = ((self.ends.len() - 1) / self.strips, 0);
        for strip in 0..self.strips {
            let end = self.ends[(strip + 1) * turns - 1] as usize;
            for &Stroke { row, kernel, skip, halves, .. } in &self.sorted[start..end] {
                self.stamps[kernel as usize].add_to(
                    with,
                    halves,
                    skip.into(),
                    &mut self.strip[row as usize..],
                    self.rows,
                );
            }
            start = end;
            self.collect(strip);
        }
    }

    /// Moves a finished strip to `sums`.
    #[inline(always)]
    fn collect(&mut self, strip: usize) {
        let [width, along, _] = self.shape;
        let column = strip.checked_sub(self.margin[0] / STRIDE);
        let painted = self.strip.chunks_exact(self.rows).skip(self.margin[2] - 1);
        let planes = self.pending.chunks_exact_mut(along).zip(self.sums.chunks_exact_mut(along * width));
        for (painted, (pending, sums)) in painted.zip(planes) {
            let sums = sums.as_chunks_mut::<STRIDE>().0;
            for (index, (row, pending)) in painted[self.margin[1] - 1..].iter().zip(pending).enumerate() {
                let (halves, mut sum) = (row.0.as_chunks::<STRIDE>().0, *pending);
                for (sum, value) in sum.iter_mut().zip(halves[0]) {
                    *sum = sum.saturating_add(value);
                }
                *pending = halves[1];
                if let Some(column) = column {
                    sums[index * (width / STRIDE) + column] = sum;
                }
            }
        }
        self.strip.fill(Row::default());
    }
}
