//! Runs each idempotency key once.

mod layer;
mod once;
mod refusal;
mod run;
mod store;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use seawall::SettingsError;
use tokio::sync::Semaphore;

pub use self::layer::{Idempotency, IdempotencyLayer};
pub use self::once::{Once, OnceError};
pub use self::refusal::Refusal;
pub use self::run::Receipt;
pub use self::store::{Claim, KeyState, LedgerStore, Record, Settlement};
use crate::store::{bounded, digest};
pub use crate::wire::decode_response;
use crate::{Millis, Page, StoreError};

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
            retention: DAY,
            tombstone: 30 * DAY,
            max_running: 10_000,
            max_request: 16 << 20,
            max_result: 1 << 20,
        }
    }
}

/// A record of which keys have run, and with what result. Clones share it.
#[derive(Clone)]
pub struct Ledger {
    store: Arc<dyn LedgerStore>,
    settings: LedgerSettings,
    running: Arc<Semaphore>,
    next_sweep: Arc<AtomicI64>,
}

impl Ledger {
    /// A ledger in `store`, with the default settings.
    pub fn new(store: impl LedgerStore) -> Self {
        Self::with(Arc::new(store), LedgerSettings::default())
    }

    /// Changes its settings.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn configure(
        self,
        change: impl FnOnce(&mut LedgerSettings),
    ) -> Result<Self, SettingsError> {
        let mut settings = self.settings;
        change(&mut settings);
        let checks = [
            (settings.lease >= Duration::from_millis(10), "lease", "must be at least 10 ms"),
            (!settings.retention.is_zero(), "retention", "must be above zero"),
            (!settings.tombstone.is_zero(), "tombstone", "must be above zero"),
            (
                (1..=1_000_000).contains(&settings.max_running),
                "max_running",
                "must be from 1 to 1000000",
            ),
        ];
        match checks.into_iter().find(|(holds, ..)| !holds) {
            Some((_, field, problem)) => Err(SettingsError::new(field, problem)),
            None => Ok(Self::with(self.store, settings)),
        }
    }

    fn with(store: Arc<dyn LedgerStore>, settings: LedgerSettings) -> Self {
        let running = Arc::new(Semaphore::new(settings.max_running as usize));
        Self { store, settings, running, next_sweep: Arc::default() }
    }

    /// The id of the record for one caller's key.
    #[must_use]
    pub fn id(scope: &str, key: &str) -> String {
        digest(&[scope.as_bytes(), key.as_bytes()])
    }

    /// One record.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn record(&self, id: &str) -> Result<Option<Record>, StoreError> {
        bounded(self.store.record(id, Millis::now())).await
    }

    /// A page of records.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn records(&self, page: Page<'_, KeyState>) -> Result<Vec<Record>, StoreError> {
        self.store.records(page, Millis::now()).await
    }

    /// Says what became of an unknown key. `false` if it is not unknown.
    ///
    /// Before saying that it was not applied, make sure that its handler can no longer be running.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn resolve(&self, id: &str, settlement: &Settlement) -> Result<bool, StoreError> {
        let now = Millis::now();
        bounded(self.store.resolve(id, settlement, now, now.after(self.settings.retention))).await
    }

    /// Expires what is past its time. A ledger in use does this itself, once a minute.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn sweep(&self) -> Result<(), StoreError> {
        let now = Millis::now();
        while bounded(self.store.sweep(now, now.after(self.settings.tombstone))).await? > 0 {}
        Ok(())
    }

    /// Resolves once no handler is running. Handlers outlive their callers, so await this before
    /// the process exits.
    pub async fn idle(&self) {
        drop(self.running.acquire_many(self.settings.max_running).await);
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("settings", &self.settings).finish_non_exhaustive()
    }
}
