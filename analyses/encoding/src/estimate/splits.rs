//! Which training samples fit a model, and which are held out to choose its penalty.

use std::ops::Range;

use cohortex_task::Random;
use serde::{Deserialize, Serialize};

use crate::dense::{indices, pieces, spans};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resampling {
    /// Leave one run out.
    Runs,
    Folds(usize),
    /// One round of the bootstrap, in blocks of this many samples.
    Round {
        random: Random,
        index: u64,
        block: usize,
    },
    /// There is nothing to choose, and no error is wanted.
    None,
}

pub struct Splits {
    pub samples: usize,
    /// The samples that each split holds out.
    pub held: Vec<Vec<usize>>,
    /// In a bootstrap round, this many of the held samples choose, and the others score the choice.
    pub choosing: Option<usize>,
}

/// Each run in consecutive blocks; a run's last may be short.
pub fn blocks(runs: &[usize], block: usize) -> Vec<Range<usize>> {
    spans(runs)
        .flat_map(|run| pieces(run.len(), block).map(move |at| run.start + at.start..run.start + at.end))
        .collect()
}

impl Splits {
    pub fn new(resampling: Resampling, runs: &[usize]) -> Self {
        let samples = runs.iter().sum();
        let whole = |lengths: &[usize]| Self { samples, held: spans(lengths).map(indices).collect(), choosing: None };
        match resampling {
            Resampling::Runs => whole(runs),
            Resampling::Folds(count) => {
                whole(&(0..count).map(|fold| samples / count + usize::from(fold < samples % count)).collect::<Vec<_>>())
            }
            Resampling::Round { random, index, block } => {
                let mut blocks = blocks(runs, block);
                random.stream(index).shuffle(&mut blocks);
                let tenth = blocks.len().div_ceil(10);
                let choosing = Some(blocks[..tenth].iter().map(Range::len).sum());
                Self { samples, held: vec![blocks[..2 * tenth].iter().cloned().flatten().collect()], choosing }
            }
            Resampling::None => whole(&[]),
        }
    }

    /// Whether each sample is held out exactly once, in order.
    pub fn is_partition(&self) -> bool {
        self.choosing.is_none() && !self.held.is_empty()
    }

    pub fn fitted(&self, split: usize) -> Vec<usize> {
        let mut is_held = vec![false; self.samples];
        self.held[split].iter().for_each(|&sample| is_held[sample] = true);
        (0..self.samples).filter(|&sample| !is_held[sample]).collect()
    }

    /// The samples of the final fit. A bootstrap round keeps the fit that it scored.
    pub fn refitted(&self) -> Vec<usize> {
        if self.choosing.is_some() { self.fitted(0) } else { indices(0..self.samples) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_folds_take_the_remainder() {
        let lengths: Vec<_> = Splits::new(Resampling::Folds(4), &[5, 5]).held.iter().map(Vec::len).collect();
        assert_eq!(lengths, [3, 3, 2, 2]);
    }

    #[test]
    fn a_round_holds_out_whole_blocks_that_cross_no_run() {
        assert_eq!(blocks(&[5, 3], 3), [0..3, 3..5, 5..8]);
        let splits = Splits::new(Resampling::Round { random: Random::new(1, "test"), index: 0, block: 4 }, &[24, 20]);
        assert_eq!((splits.choosing, splits.held[0].len(), splits.refitted().len()), (Some(8), 16, 28));
        assert!(splits.held[0].chunks(4).all(|block| block[0] % 4 == 0 && block[3] == block[0] + 3));
    }
}
