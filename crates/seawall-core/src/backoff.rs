//! How long to wait between attempts.

use std::time::Duration;

use crate::settings::{Backoff, Jitter};
use crate::time::scale;

impl Backoff {
    /// The wait before retry number `retry`, counted from 1. It never exceeds `max`.
    ///
    /// `previous` is the last wait, or zero before the first. `random` is uniform in `[0, 1)`.
    #[must_use]
    pub fn delay(&self, retry: u32, previous: Duration, random: f64) -> Duration {
        let growth = self.factor.powf(f64::from(retry.saturating_sub(1)));
        let computed =
            self.schedule.map_or(scale(self.base, growth), |schedule| (schedule.0)(retry));
        let ceiling = computed.min(self.max);
        // Jitter is drawn below the cap, not cut by it, so waits stay spread once they reach it.
        let delay = match self.jitter {
            Jitter::None => ceiling,
            Jitter::Full => scale(ceiling, random),
            Jitter::Fraction(fraction) => scale(ceiling, 1.0 - fraction * random),
            Jitter::Decorrelated => {
                let high = previous.max(self.base).saturating_mul(3).min(self.max);
                self.base.saturating_add(scale(high.saturating_sub(self.base), random))
            }
        };
        delay.min(self.max)
    }
}
