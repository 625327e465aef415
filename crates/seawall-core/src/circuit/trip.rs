//! When a closed circuit opens.

use std::time::Duration;

use super::window::Tally;
use super::{Moment, Sample};
use crate::{Health, Time};

/// A run opens the circuit when it would be this unlikely for the key.
const CHANCE: f64 = 1e-6;

/// The failure rates that a run is judged against. They make it 10 to about 14,000 failures long.
const RATE_RANGE: (f64, f64) = (0.25, 0.999);

/// The weight of the latest run in the mean length of runs.
const WEIGHT: f64 = 1.0 / 16.0;

/// A mean below this is forgotten, which lets healthy calls skip the circuit's lock.
const NEGLIGIBLE: f64 = 0.01;

/// From this mean, a key is in trouble even while its circuit is closed.
const TROUBLING: f64 = 0.15;

/// Calls that were in flight together, and end this soon after one another, ended for one reason.
/// It is a quarter of their latency, within this range.
const SAME_EVENT: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(5));
const LONGEST_EVENT: Duration = Duration::from_millis(100);

/// Callers who gave up early are evidence only when nobody has been answered for this long.
const UNANSWERED: Duration = Duration::from_secs(5);

/// The failures that a closed circuit remembers.
#[derive(Debug, Default)]
pub(super) struct Trip {
    /// Failures since the last call that succeeded to its end.
    run: u32,
    /// Failures since the last response that began well.
    run_since_good_head: u32,
    /// Responses that began well since the last call that succeeded to its end.
    good_heads: u32,
    /// The mean number of failures between two successes, leaving out the current run.
    usual_run: f64,
    /// That mean before the latest failures, and when they began. It is what runs are judged against
    /// until a call that was sent after then succeeds. Older calls end well even in an outage.
    before: Option<(f64, Time)>,
    /// The first failure since the last response that began well.
    run_began: Option<Time>,
    /// The latest time at which a call that succeeded was sent. Older calls' failures are old news.
    last_known_good: Option<Time>,
    /// When the latest group of failures began, and when it last grew.
    event: Option<(Time, Time)>,
    window: Tally,
}

impl Trip {
    pub(super) fn is_clean(&self) -> bool {
        self.run == 0 && self.usual_run == 0.0 && self.before.is_none()
    }

    pub(super) fn is_calm(&self) -> bool {
        self.run < 2 && self.usual_run < TROUBLING
    }

    pub(super) fn run_began(&self) -> Option<Time> {
        self.run_began
    }

    /// Ends the run and empties the window. A run that opened the circuit counts like any other, so
    /// a key whose long runs keep ending by themselves needs ever longer ones.
    pub(super) fn start_afresh(&mut self) {
        self.usual_run = self.established_run();
        if self.run > 0 {
            self.end_run();
        }
        *self = Self { usual_run: self.usual_run, ..Self::default() };
    }

    pub(super) fn good_head(&mut self) {
        (self.run_since_good_head, self.run_began) = (0, None);
        self.good_heads = self.good_heads.saturating_add(1);
    }

    /// Counts a call, and says whether the circuit must open.
    pub(super) fn count(&mut self, sample: Sample, moment: Moment<'_>) -> bool {
        let Moment { settings, now, .. } = moment;
        match sample.health {
            Health::Neutral => return false,
            Health::Success => {
                self.last_known_good = self.last_known_good.max(Some(sample.sent(now)));
                self.before.take_if(|&mut (_, began)| sample.sent(now) >= began);
                self.end_run();
            }
            Health::Failure => {
                self.before.get_or_insert((self.usual_run, now));
                let began = *self.run_began.get_or_insert(now);
                let is_no_evidence = sample.is_hurried && now.since(began) < UNANSWERED;
                if !settings.has_own_rule() && (is_no_evidence || self.joins_event(sample, now)) {
                    return false;
                }
                self.extend_run(sample.after_good_head);
            }
        }
        if !settings.has_window() && settings.consecutive_failures.is_none() {
            return self.run_is_beyond_chance() && self.last_known_good <= Some(sample.sent(now));
        }
        let by_window = settings.has_window() && self.window.count(sample, moment);
        by_window || settings.consecutive_failures.is_some_and(|n| self.run_since_good_head >= n)
    }

    /// A reset, a pause or a closing connection ends many calls at once, and is one piece of evidence.
    fn joins_event(&mut self, sample: Sample, now: Time) -> bool {
        let joined = self.event.filter(|&(began, latest)| {
            sample.sent(now) < began
                && now.since(latest) <= (sample.latency / 4).clamp(SAME_EVENT.0, SAME_EVENT.1)
                && now.since(began) < LONGEST_EVENT
        });
        self.event = Some((joined.map_or(now, |(began, _)| began), now));
        joined.is_some()
    }

    fn extend_run(&mut self, after_good_head: bool) {
        self.run = self.run.saturating_add(1);
        // Failing bodies take back what good heads had promised, unless most are still flowing.
        let takes_back = after_good_head && self.run >= self.good_heads / 2;
        self.run_since_good_head =
            if takes_back { self.run } else { self.run_since_good_head.saturating_add(1) };
    }

    fn end_run(&mut self) {
        let mean = self.usual_run + WEIGHT * (f64::from(self.run) - self.usual_run);
        self.usual_run = if mean < NEGLIGIBLE { 0.0 } else { mean };
        (self.run, self.run_since_good_head, self.good_heads, self.run_began) = (0, 0, 0, None);
    }

    fn established_run(&self) -> f64 {
        self.before.map_or(self.usual_run, |(mean, _)| mean)
    }

    /// Real failures come in bunches, so a run is judged against the square root of the failure rate.
    fn run_is_beyond_chance(&self) -> bool {
        let rate = self.established_run() / (1.0 + self.established_run());
        let rate = rate.sqrt().clamp(RATE_RANGE.0, RATE_RANGE.1);
        rate.powf(f64::from(self.run_since_good_head)) < CHANCE
    }
}
