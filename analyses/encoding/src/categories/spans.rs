//! When each category is present.

use std::collections::BTreeMap;

use cohortex_formats::table::Table;
use cohortex_task::{Result, ensure};

use super::taxonomy::{Taxonomy, names_in};

/// Shares of a sample below this are rounding errors of the times.
pub const ROUNDING: f64 = 1e-9;

pub struct Presence<'a> {
    /// For each category, spans of seconds that are in order and do not touch.
    pub spans: BTreeMap<&'a str, Vec<[f64; 2]>>,
    /// When the last row ends.
    pub end: f64,
    /// Labelled rows that last no time.
    pub instants: usize,
}

impl<'a> Presence<'a> {
    pub fn of(labels: &'a Table, column: &str, taxonomy: &'a Taxonomy) -> Result<Self> {
        let (onsets, durations) = (labels.numbers("onset")?, labels.numbers("duration")?);
        let mut presence = Self { spans: BTreeMap::new(), end: 0.0, instants: 0 };
        for (row, cell) in labels.column(column)?.iter().enumerate() {
            let (onset, duration, implied) = (onsets[row], durations[row], taxonomy.implied(names_in(cell)));
            let is_timed = onset.is_finite() && duration.is_finite() && duration >= 0.0;
            ensure!(
                is_timed || implied.is_empty(),
                "{}: a label needs an `onset` and a `duration` of 0 or more",
                labels.place(row)
            );
            presence.end = presence.end.max(if is_timed { onset + duration } else { 0.0 });
            presence.instants += usize::from(duration == 0.0 && !implied.is_empty());
            implied
                .into_iter()
                .for_each(|name| presence.spans.entry(name).or_default().push([onset, onset + duration]));
        }
        for spans in presence.spans.values_mut() {
            spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
            spans.dedup_by(|next, kept| {
                let touches = next[0] <= kept[1];
                kept[1] = if touches { kept[1].max(next[1]) } else { kept[1] };
                touches
            });
        }
        Ok(presence)
    }

    /// The share of each sample in which the category is present.
    pub fn shares(&self, category: &str, tr: f64, samples: usize) -> Vec<f64> {
        let mut shares = vec![0.0; samples];
        for [start, end] in self.spans.get(category).into_iter().flatten().map(|span| span.map(|time| time / tr)) {
            for (sample, share) in shares.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
                *share += end.min(sample as f64 + 1.0) - start.max(sample as f64);
            }
        }
        shares.into_iter().map(|share| (share / ROUNDING).round() / ROUNDING.recip().round()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_count_once() {
        let text = "onset\tduration\tlabel\n3\t2\tdog\n-1\t1.5\tdog\n2.5\t1\tdog, cat\n0.1\t0.2\tn/a\n0.1\t0.2\towl\n";
        let (labels, taxonomy) = (Table::parse(text.as_bytes(), "labels.tsv").unwrap(), Taxonomy::default());
        let presence = Presence::of(&labels, "label", &taxonomy).unwrap();
        assert_eq!(presence.shares("dog", 2.0, 4), [0.25, 0.75, 0.5, 0.0]);
        assert_eq!(presence.shares("owl", 0.1, 4), [0.0, 1.0, 1.0, 0.0]);
        assert_eq!(presence.end, 5.0);
    }
}
