//! Readings taken once a second, for rates and charts.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;

use super::{Counts, Sample};

const CHART_SAMPLES: usize = 600;
const RATE_SAMPLES: usize = 10;

pub struct History {
    samples: VecDeque<Sample>,
    taken: Instant,
    messages: u64,
}

impl History {
    pub fn new(now: Instant) -> Self {
        Self { samples: VecDeque::new(), taken: now, messages: 0 }
    }

    /// Seconds since the last reading.
    pub fn elapsed(&self, now: Instant) -> f64 {
        now.duration_since(self.taken).as_secs_f64().max(1e-3)
    }

    pub fn sample(&mut self, now: Instant, messages: u64, lag_seconds: f64) {
        if self.samples.len() == CHART_SAMPLES {
            self.samples.pop_front();
        }
        let messages_per_second = (messages - self.messages) as f64 / self.elapsed(now);
        self.samples.push_back(Sample { at_ms: Timestamp::now().as_millisecond(), messages_per_second, lag_seconds });
        (self.taken, self.messages) = (now, messages);
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.samples.iter().copied().collect()
    }
}

/// Messages and bytes a second, over the last few readings.
#[derive(Default)]
pub struct Rate {
    /// Seconds, and the messages and bytes in them.
    steps: VecDeque<(f64, u64, u64)>,
    last: (u64, u64),
}

impl Rate {
    pub fn sample(&mut self, seconds: f64, counts: &Counts) {
        if self.steps.len() == RATE_SAMPLES {
            self.steps.pop_front();
        }
        self.steps.push_back((seconds, counts.messages - self.last.0, counts.bytes - self.last.1));
        self.last = (counts.messages, counts.bytes);
    }

    pub fn per_second(&self) -> (f64, f64) {
        let (seconds, messages, bytes) =
            self.steps.iter().fold((0.0, 0, 0), |sum, step| (sum.0 + step.0, sum.1 + step.1, sum.2 + step.2));
        if seconds > 0.0 { (messages as f64 / seconds, bytes as f64 / seconds) } else { (0.0, 0.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_falls_to_zero_after_the_traffic_ends() {
        let (mut rate, counts) = (Rate::default(), Counts { messages: 100, bytes: 1000, ..Counts::default() });
        (0..RATE_SAMPLES).for_each(|_| rate.sample(1.0, &counts));
        assert_eq!(rate.per_second(), (10.0, 100.0));
        rate.sample(1.0, &counts);
        assert_eq!(rate.per_second(), (0.0, 0.0));
    }
}
