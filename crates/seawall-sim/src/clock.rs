//! The time of a scenario, in seconds from when its fault begins.

use std::time::Duration;

use tokio::time::Instant;

/// How a scenario is scaled.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// Multiplies the rate of calls, and the server's capacity with it.
    pub rate: f64,
    /// Multiplies every latency, deadline and period. Rates fall to match, so the load is the same.
    pub time: f64,
}

impl Default for Conditions {
    fn default() -> Self {
        Self { rate: 1.0, time: 1.0 }
    }
}

/// Converts between tokio's clock and the seconds of the unscaled scenario.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    began: Instant,
    /// The scenario's time when it began.
    start: f64,
    conditions: Conditions,
}

impl Clock {
    pub(crate) fn starting_at(start: f64, conditions: Conditions) -> Self {
        Self { began: Instant::now(), start, conditions }
    }

    pub(crate) fn now(self) -> f64 {
        self.start + self.began.elapsed().as_secs_f64() / self.conditions.time
    }

    /// Rounds to microseconds. tokio rounds its timers up, so the least floating-point error would
    /// otherwise add a whole millisecond.
    pub(crate) fn span(self, seconds: f64) -> Duration {
        Duration::from_micros((seconds * self.conditions.time * 1e6).round() as u64)
    }

    pub(crate) async fn sleep_until(self, time: f64) {
        let instant = self.began + self.span(time - self.start);
        if instant > Instant::now() {
            tokio::time::sleep_until(instant).await;
        }
    }

    /// What every rate and capacity is multiplied by.
    pub(crate) fn volume(self) -> f64 {
        self.conditions.rate
    }

    /// Scales a number of workers or calls by the volume.
    pub(crate) fn count(self, unscaled: u32) -> u32 {
        (f64::from(unscaled) * self.volume()).round().max(1.0) as u32
    }
}
