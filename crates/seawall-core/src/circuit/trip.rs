//! When a closed circuit opens.

use std::time::Duration;

use super::window::Tally;
use super::{Moment, Sample};
use crate::{Health, Time};

/// A run opens the circuit when it would be this unlikely at the recent failure rate.
const CHANCE: f64 = 1e-6;

/// The rates that a run is judged against. They make the run 10 to 62 failures long.
const RATE_RANGE: (f64, f64) = (0.25, 0.8);

/// The share of the failure rate that survives each call.
const MEMORY: f64 = 1.0 - 1.0 / 32.0;

/// A rate below this is forgotten, which lets healthy calls skip the circuit's lock.
const NEGLIGIBLE_RATE: f64 = 0.01;

/// From this rate, a key is in trouble even while its circuit is closed.
const TROUBLING_RATE: f64 = 0.1;

/// After a false alarm, and for this long, a run must also last a while. A busy server that is
/// merely full turns calls away in bunches, which are long runs but brief ones.
const WARY_FOR: Duration = Duration::from_secs(60);
const LASTING_RUN: Duration = Duration::from_millis(100);

/// The failures that a closed circuit remembers.
#[derive(Debug, Default)]
pub(super) struct Trip {
    /// Failures since the last call that succeeded to its end.
    run: u32,
    /// Failures since the last response that began well.
    run_since_good_head: u32,
    /// The recent failure rate, leaving out the current run.
    rate: f64,
    run_began: Option<Time>,
    wary_until: Option<Time>,
    window: Tally,
}

impl Trip {
    pub(super) fn is_clean(&self) -> bool {
        self.run == 0 && self.rate == 0.0
    }

    pub(super) fn is_calm(&self) -> bool {
        self.run < 2 && self.rate < TROUBLING_RATE
    }

    /// Forgets the run and the window. The rate stays, as an outage is no part of it.
    pub(super) fn start_afresh(&mut self) {
        *self = Self { rate: self.rate, wary_until: self.wary_until, ..Self::default() };
    }

    /// Notes that it opened on a dependency whose very first probes succeeded.
    pub(super) fn false_alarm(&mut self, now: Time) {
        self.wary_until = Some(now + WARY_FOR);
    }

    pub(super) fn good_head(&mut self) {
        self.run_since_good_head = 0;
    }

    /// Counts a call, and says whether the circuit must open.
    pub(super) fn count(&mut self, sample: Sample, moment: Moment<'_>) -> bool {
        match sample.health {
            Health::Neutral => return false,
            Health::Success => self.end_run(),
            Health::Failure => self.extend_run(sample.after_good_head, moment.now),
        }
        let settings = moment.settings;
        let by_window = settings.has_window() && self.window.count(sample, moment);
        let by_run = match settings.consecutive_failures {
            Some(threshold) => self.run_since_good_head >= threshold,
            None => {
                !settings.has_window()
                    && self.run_is_beyond_chance()
                    && self.run_has_lasted(moment.now)
            }
        };
        by_window || by_run
    }

    fn extend_run(&mut self, after_good_head: bool, now: Time) {
        if self.run_since_good_head == 0 {
            self.run_began = Some(now);
        }
        self.run = self.run.saturating_add(1);
        // A body that fails takes back what good heads had promised.
        self.run_since_good_head =
            if after_good_head { self.run } else { self.run_since_good_head.saturating_add(1) };
    }

    fn end_run(&mut self) {
        let with_run = 1.0 - (1.0 - self.rate) * MEMORY.powf(f64::from(self.run));
        let rate = with_run * MEMORY;
        self.rate = if rate < NEGLIGIBLE_RATE { 0.0 } else { rate };
        self.run = 0;
        self.run_since_good_head = 0;
    }

    fn run_has_lasted(&self, now: Time) -> bool {
        self.wary_until < Some(now)
            || self.run_began.is_some_and(|began| now.since(began) >= LASTING_RUN)
    }

    fn run_is_beyond_chance(&self) -> bool {
        let rate = self.rate.clamp(RATE_RANGE.0, RATE_RANGE.1);
        rate.powf(f64::from(self.run_since_good_head)) < CHANCE
    }
}
