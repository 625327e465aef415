//! Whether a call that ran out of time says anything about the dependency.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Nanos;

/// Latencies below this are all alike, which spares fast calls a shared write.
const RESOLUTION: Nanos = Nanos(10_000_000);

/// How many times its usual latency a call must run before that counts as hanging.
const WELL_PAST: u32 = 4;

/// The slow end of a key's recent successful calls.
///
/// It rises at once and falls slowly, so that slow calls mixed with fast ones still count as
/// usual. Concurrent updates may overwrite each other, which an estimate can bear.
#[derive(Debug, Default)]
pub struct UsualLatency(AtomicU64);

impl UsualLatency {
    /// Takes in the latency of a call that succeeded.
    #[inline]
    pub fn observe(&self, latency: Nanos) {
        let sample = latency.max(RESOLUTION).0;
        let usual = self.0.load(Relaxed);
        let updated = sample.max(usual - usual / 256);
        if updated != usual {
            self.0.store(updated, Relaxed);
        }
    }

    /// The estimate. `None` until a call has succeeded.
    pub fn get(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.0.load(Relaxed))).filter(|usual| !usual.is_zero())
    }

    /// The time after which a call is well past the usual. `None` until one has succeeded.
    pub fn well_past(&self) -> Option<Duration> {
        self.get().map(|usual| usual.saturating_mul(WELL_PAST))
    }
}

/// Whether a call that ran for `ran` had the whole of `timeout`, give or take the time to send it.
#[must_use]
pub fn had_full_timeout(ran: Nanos, timeout: Nanos) -> bool {
    ran.0 >= timeout.0 - timeout.0 / 10
}
