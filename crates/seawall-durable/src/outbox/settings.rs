//! The times and limits of an outbox.

use std::time::Duration;

use http::HeaderName;
use seawall::SettingsError;
use seawall::settings::Backoff;

/// The times and limits of an outbox.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OutboxSettings {
    /// The most letters held, dead ones included. The default is 100,000.
    ///
    /// Each process counts the queue about once a second, so it can be passed by what others store
    /// in that time.
    pub capacity: u32,
    /// The longest body or message. The default is 1 MiB.
    pub max_payload: usize,
    /// The age from which a letter that fails is dead. The default is 72 hours.
    pub max_age: Duration,
    /// The deliveries after which a letter is dead, whatever its age. By default there is no limit.
    pub deliveries: u32,
    /// The waits between them. By default they double from 1 s to 15 minutes, with jitter.
    pub backoff: Backoff,
    /// The time for one delivery. The default is 60 s. A letter whose worker has died is taken up
    /// again after twice this, and at least 2 s more than it.
    pub timeout: Duration,
    /// The most deliveries that one worker makes to one destination at once. The default is 16.
    pub concurrency: u32,
    /// The most that it makes to all destinations, unless `concurrency` is more. The default is 256.
    pub max_in_flight: u32,
    /// How often an idle worker looks for letters that other processes have stored, or that have
    /// become due. The default is 500 ms.
    pub poll: Duration,
    /// Request headers to store, beyond those that describe the body.
    pub headers: Vec<HeaderName>,
    /// Request headers that the worker's client adds, such as `authorization`, and that are
    /// therefore left out. A request with a header that is in neither list is not stored.
    pub worker_headers: Vec<HeaderName>,
    /// The query parameters that may be stored. A request with any other is not stored.
    pub query: Vec<String>,
}

impl Default for OutboxSettings {
    fn default() -> Self {
        let mut backoff = Backoff::default();
        (backoff.base, backoff.max) = (Duration::from_secs(1), Duration::from_secs(15 * 60));
        Self {
            capacity: 100_000,
            max_payload: 1 << 20,
            max_age: Duration::from_secs(72 * 60 * 60),
            deliveries: u32::MAX,
            backoff,
            timeout: Duration::from_secs(60),
            concurrency: 16,
            max_in_flight: 256,
            poll: Duration::from_millis(500),
            headers: Vec::new(),
            worker_headers: Vec::new(),
            query: Vec::new(),
        }
    }
}

impl OutboxSettings {
    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        self.backoff.validate()?;
        if self.headers.iter().any(|name| self.worker_headers.contains(name)) {
            return Err(SettingsError::new("worker_headers", "must not repeat one of `headers`"));
        }
        let zeros = [
            ("capacity", self.capacity == 0),
            ("max_age", self.max_age.is_zero()),
            ("deliveries", self.deliveries == 0),
            ("timeout", self.timeout.is_zero()),
            ("concurrency", self.concurrency == 0),
            ("max_in_flight", self.max_in_flight == 0),
            ("poll", self.poll.is_zero()),
        ];
        match zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            Some((field, _)) => Err(SettingsError::new(field, "must be above zero")),
            None => Ok(()),
        }
    }

    /// How much longer than `timeout` a lease is. Half of it is for a letter to be started in, and
    /// half for its delivery to be recorded.
    pub(super) fn lease_margin(&self) -> Duration {
        self.timeout.max(Duration::from_secs(2))
    }
}
