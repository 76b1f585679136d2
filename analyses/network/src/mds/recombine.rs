//! The group's null distribution. Subjects are independent, so any one fit of each makes a draw.

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::permutation::p_value;
use cohortex_numerics::vectorised;
use cohortex_task::Random;

/// Values that differ by less than this share are ties, and ties count as exceeding.
const TIE: f64 = 1e-9;
/// Measures are tested this many at a time, so that their pools stay in the cache.
const TILE: usize = 8;
/// How many choices of a member are drawn at a time.
const CHOICES: usize = 1 << 18;

type Tile = Lanes<f64, TILE>;

/// Each subject's observed fit and surrogates, centred on their mean.
pub struct Pools {
    members: usize,
    measures: usize,
    subjects: usize,
    /// By tile, at subject·`members` + member.
    tiles: Vec<Vec<Tile>>,
}

impl Pools {
    pub fn new(subjects: usize, members: usize, measures: usize) -> Self {
        let tiles = (0..measures.div_ceil(TILE)).map(|_| Vec::with_capacity(subjects * members)).collect();
        Self { members, measures, subjects: 0, tiles }
    }

    /// Adds a subject: the measures of each member, the observed fit first.
    pub fn add(&mut self, pool: &[Vec<f64>]) {
        assert_eq!(pool.len(), self.members, "every subject has as many surrogates");
        for (index, tile) in self.tiles.iter_mut().enumerate() {
            let of = |member: &Vec<f64>| Tile::from_fn(|lane| member.get(index * TILE + lane).copied().unwrap_or(0.0));
            let mean = pool.iter().map(of).fold(Tile::default(), |sum, member| sum + member) / pool.len() as f64;
            tile.extend(pool.iter().map(|member| of(member) - mean));
        }
        self.subjects += 1;
    }

    /// Each measure's two-sided p, all from the same draws.
    pub fn p_values(&self, random: Random, draws: u64) -> Vec<f64> {
        let observed: Vec<_> = (0..self.subjects).map(|subject| (subject * self.members) as u32).collect();
        let bounds: Vec<_> = self.tiles.iter().map(|tile| total(tile, &observed).abs() * (1.0 - TIE)).collect();
        let mut exceedances = vec![Tile::default(); self.tiles.len()];
        let (batch, mut choices) = ((CHOICES / self.subjects).max(1), Vec::new());
        for (index, first) in (0..draws).step_by(batch).enumerate() {
            let mut stream = random.stream(index as u64);
            choices.clear();
            for _ in first..draws.min(first + batch as u64) {
                choices.extend(observed.iter().map(|first| first + stream.below(self.members) as u32));
            }
            for ((tile, &bound), sum) in self.tiles.iter().zip(&bounds).zip(&mut exceedances) {
                let draws = choices.chunks_exact(self.subjects);
                *sum += vectorised!({
                    let mut count = Tile::default();
                    for draw in draws {
                        count +=
                            total(tile, draw).abs().zip(bound, |drawn, bound| if drawn >= bound { 1.0 } else { 0.0 });
                    }
                    count
                });
            }
        }
        exceedances
            .iter()
            .flat_map(|tile| tile.0)
            .take(self.measures)
            .map(|count| p_value(count as u64, draws))
            .collect()
    }
}

#[inline(always)]
fn total(tile: &[Tile], choices: &[u32]) -> Tile {
    let mut sum = Tile::default();
    for &choice in choices {
        sum += tile[choice as usize];
    }
    sum
}

/// The share of a pool that lies at least as far from its mean as its first member.
pub fn own_p(pool: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = pool.len() as f64;
    let mean = pool.clone().sum::<f64>() / count;
    let distances = pool.map(|value| (value - mean).abs());
    let bound = distances.clone().next().unwrap_or(0.0) * (1.0 - TIE);
    distances.filter(|&distance| distance >= bound).count() as f64 / count
}
