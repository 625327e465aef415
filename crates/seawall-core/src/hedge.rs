//! How long a call waits before it is hedged.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::time::{nanos, scale};

/// The calls that must have been seen before the estimate is used.
const WARM_UP: u32 = 20;

/// The estimate moves in steps of this much over the number of calls seen, down to the least step.
const EAGERNESS: f64 = 40.0;
const STEP_RANGE: (f64, f64) = (0.02, 0.5);

/// A running estimate of one quantile of a key's latency.
///
/// It steps up on a slower call and down on a faster one, in the ratio that balances at the
/// quantile. Concurrent updates may overwrite each other, which an estimate can bear.
#[derive(Debug, Default)]
pub struct Quantile {
    nanos: AtomicU64,
    calls: AtomicU32,
}

impl Quantile {
    /// Takes in a call's latency, or the time after which it lost to its hedge.
    pub fn observe(&self, latency: Duration, quantile: f64) {
        let calls = self.calls.load(Relaxed).saturating_add(1);
        self.calls.store(calls, Relaxed);
        let estimate = Duration::from_nanos(self.nanos.load(Relaxed));
        let step = (EAGERNESS / f64::from(calls)).clamp(STEP_RANGE.0, STEP_RANGE.1);
        let next = if estimate.is_zero() {
            latency
        } else if latency > estimate {
            scale(estimate, (step * quantile).exp()).min(latency)
        } else {
            scale(estimate, (step * (quantile - 1.0)).exp())
        };
        self.nanos.store(nanos(next), Relaxed);
    }

    /// The estimate, once enough calls have been seen.
    pub fn get(&self) -> Option<Duration> {
        (self.calls.load(Relaxed) >= WARM_UP)
            .then(|| Duration::from_nanos(self.nanos.load(Relaxed)))
    }
}
