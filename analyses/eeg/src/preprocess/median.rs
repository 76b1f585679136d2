//! A running median, by keeping each channel's window sorted without a branch.

use cohortex_numerics::filter::STRIP;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

use super::signal::Signal;

type Strip = Lanes<f32, STRIP>;

/// The window reaches this many samples to each side; the end values repeat.
pub fn filter(signal: &mut Signal, reach: usize) {
    let (strips, last, length) = (signal.width / STRIP, signal.len() - 1, 2 * reach + 1);
    let rows = signal.values.as_chunks_mut::<STRIP>().0;
    // For each strip, its window in order; and the windows' rows as they came, since `rows` is overwritten.
    let mut sorted: Vec<_> = rows[..strips].iter().flat_map(|&first| vec![first; length]).collect();
    let mut history = rows[..strips].repeat(length);
    vectorised!(for newest in 1..=last + reach {
        let (entering, slot) = (newest.min(last) * strips, newest % length * strips);
        for (strip, window) in sorted.chunks_exact_mut(length).enumerate() {
            let new = rows[entering + strip];
            let old = std::mem::replace(&mut history[slot + strip], new);
            replace(window, Lanes(old), Lanes(new));
            // The last row is still needed as the value that repeats, but it is the last to be written.
            if let Some(centre) = newest.checked_sub(reach) {
                rows[centre * strips + strip] = window[reach];
            }
        }
    });
}

/// Takes `old` out of each lane's sorted window and puts `new` in.
#[inline(always)]
fn replace(window: &mut [[f32; STRIP]], old: Strip, new: Strip) {
    let (mut carried, mut here) = (new, Lanes(window[0]));
    for place in 1..window.len() {
        let next = Lanes(window[place]);
        let remaining = Strip::from_fn(|lane| if here[lane] < old[lane] { here[lane] } else { next[lane] });
        window[place - 1] = carried.min(remaining).0;
        (carried, here) = (remaining.max(new), next);
    }
    window[window.len() - 1] = carried.0;
}
