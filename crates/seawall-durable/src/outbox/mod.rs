//! Stores work that failed, and delivers it later.

mod messages;
mod requests;
mod store;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use seawall::settings::Backoff;
use seawall::{BoxError, Effect, SettingsError};

pub use self::messages::{Deferring, Handled, Message, OutboxLayer};
pub use self::requests::decode_request;
pub use self::store::{Lease, Letter, LetterState, OutboxStore};
use crate::store::{bounded, digest};
use crate::{Millis, StoreError};

/// The most of a cause that is stored.
const MAX_CAUSE: usize = 1000;

/// The times and limits of an outbox.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OutboxSettings {
    /// The most letters held, dead ones included. The default is 100,000.
    pub capacity: u32,
    /// The longest body or message. The default is 1 MiB.
    pub max_payload: usize,
    /// The deliveries after which a letter is dead. The default is 30.
    pub deliveries: u32,
    /// The waits between them. By default they double from 1 s to 15 minutes, with jitter.
    pub backoff: Backoff,
    /// The time for one delivery. The default is 60 s. A letter whose worker has died is taken up
    /// again after twice this.
    pub timeout: Duration,
    /// The most deliveries that one worker makes at once. The default is 16.
    pub concurrency: u32,
    /// How often an idle worker looks for letters. The default is 500 ms.
    pub poll: Duration,
    /// Request headers to store, beyond those that describe the body. Any other is left out, as it
    /// may be a credential.
    pub headers: Vec<HeaderName>,
    /// The query parameters that may be stored. A request with any other is not deferred.
    pub query: Vec<String>,
}

impl Default for OutboxSettings {
    fn default() -> Self {
        let mut backoff = Backoff::default();
        (backoff.base, backoff.max) = (Duration::from_secs(1), Duration::from_secs(15 * 60));
        Self {
            capacity: 100_000,
            max_payload: 1 << 20,
            deliveries: 30,
            backoff,
            timeout: Duration::from_secs(60),
            concurrency: 16,
            poll: Duration::from_millis(500),
            headers: Vec::new(),
            query: Vec::new(),
        }
    }
}

/// Why work was not stored. Its caller gets the failure, so nothing is lost unawares.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutboxError {
    /// It holds as many letters as it may.
    #[error("the outbox is full; deliver or drop its letters, or raise `capacity`")]
    Full,
    /// The work is too long.
    #[error("the work is longer than the outbox's `max_payload`")]
    TooLarge,
    /// The work cannot be written down safely.
    #[error("the work cannot be stored: {0}")]
    Unstorable(BoxError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A named queue of work to deliver later. Clones share it.
#[derive(Clone)]
pub struct Outbox {
    store: Arc<dyn OutboxStore>,
    queue: Arc<str>,
    settings: Arc<OutboxSettings>,
}

/// Work on its way into the store.
struct Draft {
    key: String,
    payload: Vec<u8>,
    is_repeatable: bool,
    /// Of all that has been tried so far.
    effect: Effect,
    cause: String,
    wait: Duration,
}

impl Outbox {
    /// The queue called `queue` in `store`. Give each kind of work and each destination its own.
    pub fn new(store: impl OutboxStore, queue: &str) -> Self {
        Self { store: Arc::new(store), queue: queue.into(), settings: Arc::default() }
    }

    /// Changes its settings.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn configure(
        mut self,
        change: impl FnOnce(&mut OutboxSettings),
    ) -> Result<Self, SettingsError> {
        let settings = Arc::make_mut(&mut self.settings);
        change(settings);
        settings.backoff.validate()?;
        let zeros = [
            ("capacity", settings.capacity == 0),
            ("deliveries", settings.deliveries == 0),
            ("timeout", settings.timeout.is_zero()),
            ("concurrency", settings.concurrency == 0),
            ("poll", settings.poll.is_zero()),
        ];
        match zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            Some((field, _)) => Err(SettingsError::new(field, "must be above zero")),
            None => Ok(self),
        }
    }

    /// Returns once the work is durable.
    async fn store(&self, draft: Draft) -> Result<Letter, OutboxError> {
        let Draft { key, payload, is_repeatable, effect, cause, wait } = draft;
        let now = Millis::now();
        let letter = Letter {
            id: digest(&[self.queue.as_bytes(), key.as_bytes(), &payload]),
            queue: self.queue.to_string(),
            key: storable(&key),
            state: if is_repeatable || effect == Effect::NotApplied {
                LetterState::Pending
            } else {
                LetterState::Review
            },
            is_repeatable,
            deliveries: 0,
            cause: storable(&cause),
            created_at: now,
            payload,
        };
        let state =
            bounded(self.store.put(&letter, now.after(wait), self.settings.capacity)).await?;
        Ok(Letter { state: state.ok_or(OutboxError::Full)?, ..letter })
    }
}

/// PostgreSQL's text cannot hold a zero byte.
fn storable(text: &str) -> String {
    text.chars()
        .take(MAX_CAUSE)
        .map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("queue", &self.queue).finish_non_exhaustive()
    }
}
