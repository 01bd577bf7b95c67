//! Timing several calls against each other.

use std::time::{Duration, Instant};

const ROUNDS: usize = 4;
const ROUND: Duration = Duration::from_millis(2);

/// Shorter calls are timed in batches, so that reading the clock does not count.
const SHORTEST_SAMPLE: f64 = 5e-6;

/// The seconds that `call(n)` takes for each `n`: the best round's median. The rounds interleave, so
/// that drift hits all alike.
pub fn race<const N: usize>(mut call: impl FnMut(usize)) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..ROUNDS {
        for (entrant, best) in best.iter_mut().enumerate() {
            *best = best.min(median(|| call(entrant)));
        }
    }
    best
}

fn median(mut call: impl FnMut()) -> f64 {
    let mut sample = |batch: u32| {
        let start = Instant::now();
        (0..batch).for_each(|_| call());
        start.elapsed().as_secs_f64() / f64::from(batch)
    };
    // The first call also brings the buffers back into the cache.
    let batch = (SHORTEST_SAMPLE / sample(1).max(5e-8)).ceil() as u32;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < ROUND || (samples.len() < 3 && start.elapsed() < 10 * ROUND) {
        samples.push(sample(batch));
    }
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
