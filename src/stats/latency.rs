//! The time from a commit in the database to its commit in Kafka, in histograms of a fixed size.

use std::time::{Duration, Instant};

use super::view::{Latency, Percentiles};

/// Each power of two is cut into 2^4 buckets, so a percentile is at most 1/16 too high.
const PRECISION: u32 = 4;
const BUCKETS: usize = (65 - PRECISION as usize) << PRECISION;
const WINDOW: Duration = Duration::from_secs(60);
/// The coarser buckets that Prometheus gets.
const BOUNDS_MS: [u64; 14] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000, 3_600_000];

#[derive(Default)]
pub struct Latencies {
    all: Histogram,
    current: Histogram,
    previous: Histogram,
    window_began: Option<Instant>,
    coarse: [u64; BOUNDS_MS.len()],
    sum_micros: u128,
}

impl Latencies {
    pub fn record(&mut self, micros: u64) {
        self.all.record(micros);
        self.current.record(micros);
        if let Some(place) = BOUNDS_MS.iter().position(|&bound| micros <= bound * 1000) {
            self.coarse[place] += 1;
        }
        self.sum_micros += u128::from(micros);
    }

    /// Forgets, for the recent figures, what is older than the window before this one.
    pub fn age(&mut self, now: Instant) {
        if now.duration_since(*self.window_began.get_or_insert(now)) >= WINDOW {
            self.previous = std::mem::take(&mut self.current);
            self.window_began = Some(now);
        }
    }

    pub fn view(&self) -> Latency {
        Latency {
            recent: percentiles(&[&self.previous, &self.current]),
            since_start: percentiles(&[&self.all]),
            sum_seconds: self.sum_micros as f64 / 1e6,
            buckets: BOUNDS_MS.iter().zip(self.coarse).map(|(&bound, count)| (bound as f64 / 1e3, count)).collect(),
        }
    }
}

struct Histogram {
    buckets: Vec<u64>,
    max: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: vec![0; BUCKETS], max: 0 }
    }
}

impl Histogram {
    fn record(&mut self, micros: u64) {
        let shift = (micros | 1).ilog2().saturating_sub(PRECISION);
        self.buckets[((shift as usize) << PRECISION) + (micros >> shift) as usize] += 1;
        self.max = self.max.max(micros);
    }
}

fn highest_in(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    ((bucket - (shift << PRECISION)) as u64) << shift | ((1 << shift) - 1)
}

fn percentiles(parts: &[&Histogram]) -> Option<Percentiles> {
    let in_bucket = |bucket: usize| parts.iter().map(|part| part.buckets[bucket]).sum::<u64>();
    let transactions: u64 = (0..BUCKETS).map(in_bucket).sum();
    let max = parts.iter().map(|part| part.max).max().filter(|_| transactions > 0)?;
    let at = |percent: u64| {
        let (rank, mut seen) = ((transactions * percent).div_ceil(100), 0);
        let bucket = (0..BUCKETS).find(|&bucket| {
            seen += in_bucket(bucket);
            seen >= rank
        });
        bucket.map_or(max, highest_in).min(max) as f64 / 1e3
    };
    Some(Percentiles { transactions, p50_ms: at(50), p90_ms: at(90), p99_ms: at(99), max_ms: max as f64 / 1e3 })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn percentiles_are_at_most_a_sixteenth_above_the_exact_ones(
            mut values in prop::collection::vec((any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), 1..200)
        ) {
            let mut latencies = Latencies::default();
            values.iter().for_each(|&micros| latencies.record(micros));
            values.sort_unstable();
            let got = latencies.view().since_start.unwrap();
            for (percent, got) in [(50, got.p50_ms), (90, got.p90_ms), (99, got.p99_ms), (100, got.max_ms)] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1] as f64 / 1e3;
                prop_assert!(exact <= got && got <= exact * 1.0626, "p{percent} is {got}, not {exact}");
            }
        }
    }

    #[test]
    fn recent_figures_forget_an_old_backlog() {
        let (mut latencies, start) = (Latencies::default(), Instant::now());
        latencies.age(start);
        latencies.record(9_000_000);
        latencies.age(start + WINDOW);
        latencies.record(2000);
        assert_eq!(latencies.view().recent.unwrap().max_ms, 9000.0);
        latencies.age(start + 2 * WINDOW);
        assert_eq!(latencies.view().recent.unwrap().max_ms, 2.0);
        assert_eq!(latencies.view().since_start.unwrap().max_ms, 9000.0);
    }
}
