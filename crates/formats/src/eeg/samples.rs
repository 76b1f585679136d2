//! The one layout that covers every format: blocks of samples, in each of which a channel is evenly spaced.

use cohortex_task::Bytes;

use crate::binary::Encoding;

/// Where a channel lies within a block, in bytes, and how its numbers become microvolts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    pub offset: usize,
    pub stride: usize,
    pub gain: f64,
    pub shift: f64,
}

impl Placement {
    pub fn new(offset: usize, stride: usize) -> Self {
        Self { offset, stride, gain: 1.0, shift: 0.0 }
    }
}

pub(super) struct Samples {
    bytes: Bytes,
    encoding: Encoding,
    /// The sample after each block, and the block's first byte. A block that is not stored reads as zeros.
    blocks: Vec<(usize, Option<usize>)>,
}

impl Samples {
    /// From each block's number of samples and first byte. The caller has checked that `bytes` holds them.
    pub fn new(bytes: Bytes, encoding: Encoding, blocks: impl IntoIterator<Item = (usize, Option<usize>)>) -> Self {
        let ends = blocks.into_iter().scan(0, |end, (length, at)| {
            *end += length;
            Some((*end, at))
        });
        Self { bytes, encoding, blocks: ends.collect() }
    }

    pub fn length(&self) -> usize {
        self.blocks.last().map_or(0, |&(end, _)| end)
    }

    /// Fills `out` with `convert` of the stored numbers.
    pub fn read<T>(&self, channel: &Placement, mut start: usize, mut out: &mut [T], convert: impl Fn(f64) -> T) {
        let mut block = self.blocks.partition_point(|&(end, _)| end <= start);
        while !out.is_empty() {
            let first = block.checked_sub(1).map_or(0, |before| self.blocks[before].0);
            let (end, at) = self.blocks[block];
            let part;
            (part, out) = out.split_at_mut(out.len().min(end - start));
            match at {
                Some(at) => {
                    let bytes = &self.bytes[at + channel.offset + (start - first) * channel.stride..];
                    self.encoding.decode_into(bytes, channel.stride, part, &convert);
                }
                None => part.fill_with(|| convert(0.0)),
            }
            (start, block) = (end, block + 1);
        }
    }
}
