//! Sizes the producer's queue by the rate at which the brokers take messages. Pure.
//!
//! A commit waits for all that is queued, and the brokers abort a transaction that takes too long. So the queue holds
//! no more than the brokers have taken in the last few seconds. With fast brokers it doubles at each round trip, and
//! has its full size within milliseconds. Under a quota or on a slow link it stays small, and so do the transactions.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// About one batch of the reader's, which is the least that a transaction can hold.
const SMALLEST: usize = 512 << 10;
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub struct Window {
    span: Duration,
    /// The weight that the brokers had taken at each of these times, oldest first.
    samples: VecDeque<(Instant, usize)>,
    /// It keeps its smallest size until then.
    grows_from: Instant,
}

impl Window {
    pub fn new(span: Duration, grows_from: Instant) -> Self {
        Self { span, samples: VecDeque::new(), grows_from }
    }

    /// `taken` is the weight of all the messages that the brokers have taken so far.
    pub fn size(&mut self, taken: usize, now: Instant) -> usize {
        while self.samples.front().is_some_and(|&(at, _)| now - at > self.span) {
            self.samples.pop_front();
        }
        if self.samples.back().is_none_or(|&(at, _)| now - at >= SAMPLE_EVERY) {
            self.samples.push_back((now, taken));
        }
        SMALLEST + if now < self.grows_from { 0 } else { taken - self.samples[0].1 }
    }

    /// As `size`, but it reckons from the rate while less than a span has been seen, and so grows faster.
    pub fn forecast(&mut self, taken: usize, now: Instant) -> usize {
        let recent = self.size(taken, now) - SMALLEST;
        let seen = (now - self.samples[0].0).max(self.span / 4).max(SAMPLE_EVERY);
        SMALLEST + (recent as f64 * self.span.div_duration_f64(seen).max(1.0)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_secs(5);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn with_fast_brokers_it_doubles_at_each_round_trip() {
        let start = Instant::now();
        let (mut window, mut taken) = (Window::new(SPAN, start), 0);
        let sizes = [0, 1, 2, 3, 4, 5].map(|millis| {
            let size = window.size(taken, start + Duration::from_millis(millis));
            taken += size;
            size / SMALLEST
        });
        assert_eq!(sizes, [1, 2, 4, 8, 16, 32]);
    }

    #[test]
    fn it_shrinks_to_what_slow_brokers_take_in_its_span() {
        let start = Instant::now();
        let mut window = Window::new(SPAN, start);
        window.size(0, start);
        let sizes =
            [1, 2, 3, 4, 5, 6].map(|second| window.size((1 << 30) + second * 1000, start + SECOND * second as u32));
        assert!(sizes[4] > 1 << 30);
        assert_eq!(sizes[5], SMALLEST + 5000);
        assert_eq!(window.size(2 << 30, start + SPAN * 9), SMALLEST);
    }

    #[test]
    fn a_forecast_is_what_the_brokers_would_take_in_a_span_and_at_most_four_times_what_they_took() {
        let start = Instant::now();
        let mut window = Window::new(SPAN, start);
        let forecasts = [0, 1, 2, 5].map(|second| window.forecast(second * 1000, start + SECOND * second as u32));
        assert_eq!(forecasts.map(|size| size - SMALLEST), [0, 4000, 5000, 5000]);
    }

    #[test]
    fn it_can_be_kept_small_for_a_time() {
        let start = Instant::now();
        let mut window = Window::new(SPAN, start + SECOND * 2);
        let sizes = [0, 1, 2].map(|second| window.size(second * SMALLEST, start + SECOND * second as u32) / SMALLEST);
        assert_eq!(sizes, [1, 1, 3]);
    }
}
