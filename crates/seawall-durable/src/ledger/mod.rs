//! Runs each idempotency key once.

mod fingerprint;
mod key;
mod layer;
mod once;
mod outcome;
mod receipt;
mod refusal;
mod run;
mod service;
mod settings;
mod store;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::SettingsError;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::layer::IdempotencyLayer;
pub use self::once::{Once, OnceError};
pub use self::receipt::{CompletionError, Receipt};
pub use self::refusal::Refusal;
pub use self::service::Idempotency;
pub use self::settings::LedgerSettings;
pub use self::store::{Claim, Ending, KeyState, LedgerStore, Progress, Record, Settlement};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::{outcome::recordable, receipt::ResultKind};
use crate::store::with_timeout;
use crate::text::digest;
pub use crate::wire::{decode_response, encode_response};
use crate::{Count, Page, StoreError};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A record of which keys have run, and with what result. Clones share it.
#[derive(Clone)]
pub struct Ledger {
    store: Arc<dyn LedgerStore>,
    settings: LedgerSettings,
    /// Its handlers are declared safe to run again.
    is_resumable: bool,
    /// One permit for each keyed request that may be in progress.
    places: Arc<Semaphore>,
    runs: TaskTracker,
    last_sweep: Arc<Mutex<Option<Instant>>>,
}

impl Ledger {
    /// A ledger in `store`, with the default settings.
    pub fn new(store: impl LedgerStore) -> Self {
        let (settings, runs) = (LedgerSettings::default(), TaskTracker::new());
        // A closed tracker still takes tasks, and waiting for it ends whenever it has none.
        runs.close();
        let places = Arc::new(Semaphore::new(settings.max_running as usize));
        Self {
            store: Arc::new(store),
            settings,
            is_resumable: false,
            places,
            runs,
            last_sweep: Arc::default(),
        }
    }

    /// Changes its settings.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn configure(
        mut self,
        change: impl FnOnce(&mut LedgerSettings),
    ) -> Result<Self, SettingsError> {
        change(&mut self.settings);
        self.settings.validate()?;
        self.places = Arc::new(Semaphore::new(self.settings.max_running as usize));
        Ok(self)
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
        with_timeout(self.store.record(id)).await
    }

    /// A page of records.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn records(&self, page: Page<'_, KeyState>) -> Result<Vec<Record>, StoreError> {
        self.store.records(page).await
    }

    /// How many of the keys that `page` selects are in each state.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn count(
        &self,
        page: Page<'_, KeyState>,
    ) -> Result<Vec<Count<KeyState>>, StoreError> {
        self.store.count_keys(page).await
    }

    /// Says what became of an unknown key. `false` if it is not unknown.
    ///
    /// Before saying that it was not applied, make sure that its handler can no longer be running.
    /// To attach a response for repeats to get, see [`encode_response`].
    ///
    /// # Errors
    /// If the store fails.
    pub async fn resolve(&self, id: &str, settlement: &Settlement) -> Result<bool, StoreError> {
        Ok(self.resolve_all(&[id], settlement).await? == 1)
    }

    /// The same for many keys at once. Returns how many of them were unknown.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn resolve_all(
        &self,
        ids: &[&str],
        settlement: &Settlement,
    ) -> Result<u64, StoreError> {
        with_timeout(self.store.resolve(ids, settlement, self.settings.retention)).await
    }

    /// Expires what is past its time. A ledger in use does this itself, once a minute.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn sweep(&self) -> Result<(), StoreError> {
        while with_timeout(self.store.sweep(self.settings.tombstone)).await? > 0 {}
        Ok(())
    }

    /// Resolves once no handler is running and every outcome has been recorded.
    /// [`Shutdown::drain`](seawall::ops::Shutdown::drain) waits for that by itself.
    pub async fn idle(&self) {
        self.runs.wait().await;
    }

    fn sweep_if_due(&self) {
        let mut last_sweep = self.last_sweep.lock();
        if last_sweep.is_some_and(|last| last.elapsed() < SWEEP_INTERVAL) {
            return;
        }
        *last_sweep = Some(Instant::now());
        let ledger = self.clone();
        tokio::spawn(async move {
            if let Err(error) = ledger.sweep().await {
                tracing::warn!(target: "seawall", %error, "the ledger cannot be swept");
            }
        });
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("settings", &self.settings).finish_non_exhaustive()
    }
}
