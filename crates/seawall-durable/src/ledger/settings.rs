//! The times and limits of a ledger.

use std::time::Duration;

use seawall::SettingsError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The times and limits of a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LedgerSettings {
    /// How soon after its process dies a running key becomes unknown. The default is 30 s.
    pub lease: Duration,
    /// How long a lease is renewed for. A handler that runs longer is left to finish, but its key
    /// is listed as unknown meanwhile. The default is 10 minutes.
    pub max_run: Duration,
    /// How long a repeat of a running key waits for the result before it is told to try again. The
    /// default is 5 s. It stops sooner if its own deadline is nearer.
    pub wait: Duration,
    /// How long results are replayed for, at the least. The default is 24 hours.
    pub retention: Duration,
    /// How long after that a key still refuses to run. The default is 30 days.
    pub tombstone: Duration,
    /// The most keyed requests in progress in this process. The default is 10,000.
    pub max_running: u32,
    /// The longest body of a keyed request. The default is 16 MiB.
    pub max_request: usize,
    /// The longest result that is recorded. The default is 1 MiB.
    pub max_result: usize,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            max_run: Duration::from_secs(10 * 60),
            wait: Duration::from_secs(5),
            retention: DAY,
            tombstone: 30 * DAY,
            max_running: 10_000,
            max_request: 16 << 20,
            max_result: 1 << 20,
        }
    }
}

impl LedgerSettings {
    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let checks = [
            (self.lease >= Duration::from_millis(10), "lease", "must be at least 10 ms"),
            (!self.retention.is_zero(), "retention", "must be above zero"),
            (!self.tombstone.is_zero(), "tombstone", "must be above zero"),
            (
                (1..=1_000_000).contains(&self.max_running),
                "max_running",
                "must be from 1 to 1000000",
            ),
        ];
        match checks.into_iter().find(|(holds, ..)| !holds) {
            Some((_, field, problem)) => Err(SettingsError::new(field, problem)),
            None => Ok(()),
        }
    }
}
