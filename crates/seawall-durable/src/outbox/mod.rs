//! Stores work, and delivers it later.

mod capacity;
mod failure;
mod handler;
mod intake;
mod messages;
mod requests;
mod schedule;
mod settings;
mod store;
mod stored_request;
mod wake;
mod worker;

use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use seawall::{BoxError, SettingsError};

use self::capacity::{Capacity, Estimate};
pub use self::failure::Failure;
use self::intake::Intake;
pub use self::messages::{Deferring, Handled, Message, OutboxLayer, Success};
pub use self::settings::OutboxSettings;
pub use self::store::{
    Attempt, Letter, LetterState, NewLetter, Order, OutboxStore, Setback, Taken,
};
pub use self::stored_request::{Destination, decode_request};
use self::wake::Wake;
use crate::text::storable;
use crate::{Count, Page, StoreError};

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
    /// The request has a header that would be missing from its delivery.
    #[error(
        "the header `{0}` would be lost; list it in the outbox's `headers` to store it, or in \
         `worker_headers` if the worker's client adds it"
    )]
    LostHeader(HeaderName),
    /// The work cannot be written down safely.
    #[error("the work cannot be stored: {0}")]
    Unstorable(BoxError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A named queue of work to deliver later. Clones share it, and callers who share it share commits.
#[derive(Clone)]
pub struct Outbox {
    shared: Arc<Shared>,
    settings: Arc<OutboxSettings>,
}

struct Shared {
    store: Box<dyn OutboxStore>,
    queue: String,
    intake: Intake,
    size: Estimate,
    wake: Arc<Wake>,
}

impl Outbox {
    /// The queue called `queue` in `store`. Give each kind of work its own.
    pub fn new(store: impl OutboxStore, queue: &str) -> Self {
        let shared = Shared {
            store: Box::new(store),
            queue: storable(queue),
            intake: Intake::default(),
            size: Estimate::default(),
            wake: Wake::of(queue),
        };
        Self { shared: Arc::new(shared), settings: Arc::default() }
    }

    /// Changes its settings.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn configure(
        mut self,
        change: impl FnOnce(&mut OutboxSettings),
    ) -> Result<Self, SettingsError> {
        change(Arc::make_mut(&mut self.settings));
        self.settings.validate().map(|()| self)
    }

    /// The name of its queue.
    #[must_use]
    pub fn queue(&self) -> &str {
        &self.shared.queue
    }

    /// How many of its letters are in each state.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn count(&self) -> Result<Vec<Count<LetterState>>, StoreError> {
        let mut page = Page::default();
        page.filter.queue = Some(self.queue());
        self.store().count_letters(page).await
    }

    pub(crate) fn store(&self) -> &dyn OutboxStore {
        &*self.shared.store
    }

    pub(crate) fn settings(&self) -> &OutboxSettings {
        &self.settings
    }

    pub(crate) fn capacity(&self) -> Capacity<'_> {
        Capacity { size: &self.shared.size, limit: self.settings.capacity }
    }

    /// Tells this process's workers that a letter is in a transaction that is about to commit.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn expect_commit(&self) {
        self.shared.wake.uncommitted();
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("queue", &self.queue()).finish_non_exhaustive()
    }
}
