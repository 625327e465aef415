//! Failure and slow-call rates over a sliding window.

use std::collections::VecDeque;

use super::{Moment, Sample};
use crate::settings::Window;
use crate::{Health, Time};

/// A window of time slides in this many steps, which bounds its memory at any call rate.
const STEPS: u32 = 20;

/// The calls in the window: one bucket a call, or one a step of time.
#[derive(Debug, Default)]
pub(super) struct Tally {
    buckets: VecDeque<(Time, Counts)>,
    total: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    calls: u64,
    failed: u64,
    slow: u64,
}

impl Counts {
    fn combine(&mut self, other: Self, with: fn(u64, u64) -> u64) {
        self.calls = with(self.calls, other.calls);
        self.failed = with(self.failed, other.failed);
        self.slow = with(self.slow, other.slow);
    }
}

impl Tally {
    /// Counts a call, and says whether either rate has been reached.
    pub(super) fn count(
        &mut self,
        sample: Sample,
        Moment { settings, now, .. }: Moment<'_>,
    ) -> bool {
        let call = Counts {
            calls: 1,
            failed: u64::from(sample.health == Health::Failure),
            slow: u64::from(settings.is_slow(sample.latency)),
        };
        self.add(call, settings.window, now);
        self.slide(settings.window, now);

        let Counts { calls, failed, slow } = self.total;
        let reached = |count: u64, rate: Option<f64>| {
            rate.is_some_and(|rate| count as f64 / calls as f64 >= rate)
        };
        calls >= u64::from(settings.min_calls)
            && (reached(failed, settings.failure_rate) || reached(slow, settings.slow_call_rate))
    }

    fn add(&mut self, call: Counts, window: Window, now: Time) {
        self.total.combine(call, u64::saturating_add);
        match (window, self.buckets.back_mut()) {
            (Window::Time(span), Some((start, counts))) if now.since(*start) < span / STEPS => {
                counts.combine(call, u64::saturating_add);
            }
            _ => self.buckets.push_back((now, call)),
        }
    }

    fn slide(&mut self, window: Window, now: Time) {
        while let Some(&(start, counts)) = self.buckets.front() {
            let inside = match window {
                Window::Calls(calls) => self.total.calls <= u64::from(calls),
                Window::Time(span) => now.since(start) < span,
            };
            if inside {
                return;
            }
            self.total.combine(counts, u64::saturating_sub);
            self.buckets.pop_front();
        }
    }
}
