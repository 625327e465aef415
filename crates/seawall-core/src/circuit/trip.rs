//! When a closed circuit opens.

use super::window::Tally;
use super::{Moment, Sample};
use crate::Health;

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

/// The failures that a closed circuit remembers.
#[derive(Debug, Default)]
pub(super) struct Trip {
    /// Failures since the last call that succeeded to its end.
    run: u32,
    /// Failures since the last response that began well.
    run_since_good_head: u32,
    /// The recent failure rate, leaving out the current run.
    rate: f64,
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
        *self = Self { rate: self.rate, ..Self::default() };
    }

    pub(super) fn good_head(&mut self) {
        self.run_since_good_head = 0;
    }

    /// Counts a call, and says whether the circuit must open.
    pub(super) fn count(&mut self, sample: Sample, moment: Moment<'_>) -> bool {
        match sample.health {
            Health::Neutral => return false,
            Health::Success => self.end_run(),
            Health::Failure => self.extend_run(sample.after_good_head),
        }
        let settings = moment.settings;
        let by_window = settings.has_window() && self.window.count(sample, moment);
        let by_run = match settings.consecutive_failures {
            Some(threshold) => self.run_since_good_head >= threshold,
            None => !settings.has_window() && self.run_is_beyond_chance(),
        };
        by_window || by_run
    }

    fn extend_run(&mut self, after_good_head: bool) {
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

    fn run_is_beyond_chance(&self) -> bool {
        let rate = self.rate.clamp(RATE_RANGE.0, RATE_RANGE.1);
        rate.powf(f64::from(self.run_since_good_head)) < CHANCE
    }
}
