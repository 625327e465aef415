//! What a ledger asks of its store.

use std::fmt;

use async_trait::async_trait;
use serde::Serialize;

use crate::store::named_states;
use crate::{Millis, Page, StoreError};

/// Where a key stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyState {
    /// Its handler is running, and is renewing its lease.
    Running,
    /// Its handler has finished.
    Completed,
    /// It failed and was not applied, so it may run again.
    NotApplied,
    /// It may have been applied. It does not run again until someone resolves it.
    Unknown,
    /// It completed long ago, and only a tombstone is left.
    Expired,
}

named_states!(KeyState {
    Running = "running",
    Completed = "completed",
    NotApplied = "not-applied",
    Unknown = "unknown",
    Expired = "expired",
});

/// What a ledger holds on one key.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Record {
    /// A digest of the scope and the key. The scope itself is never stored.
    pub id: String,
    /// The key.
    pub key: String,
    /// What was asked, for an operator to read: a method and a path.
    pub label: String,
    /// A digest of the request.
    pub fingerprint: String,
    /// Where it stands. A running key whose lease has lapsed reads as unknown.
    pub state: KeyState,
    /// When it was first claimed.
    pub created_at: Millis,
    /// The result of a completed key, unless it was too long to keep.
    #[serde(skip)]
    pub result: Option<Vec<u8>>,
}

/// A bid to run a key.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The record to make, which is running.
    pub record: Record,
    /// A random number that only this bidder knows.
    pub owner: i64,
    /// When it becomes unknown, unless it is renewed.
    pub lease_until: Millis,
    /// When it may be swept.
    pub retain_until: Millis,
}

/// How a key ended.
#[derive(Clone, PartialEq, Eq)]
pub enum Settlement {
    /// It was applied. Repeats get this result, or are told that there is none.
    Completed(Option<Vec<u8>>),
    /// It was not, and may run again.
    NotApplied,
    /// It may have been.
    Unknown,
}

impl Settlement {
    /// The state that it leaves the key in.
    #[must_use]
    pub fn state(&self) -> KeyState {
        match self {
            Self::Completed(_) => KeyState::Completed,
            Self::NotApplied => KeyState::NotApplied,
            Self::Unknown => KeyState::Unknown,
        }
    }

    /// The result to record.
    #[must_use]
    pub fn result(&self) -> Option<&[u8]> {
        if let Self::Completed(result) = self { result.as_deref() } else { None }
    }
}

/// Where a ledger is kept. Each method must be atomic, and durable before it returns.
#[async_trait]
pub trait LedgerStore: Send + Sync + 'static {
    /// Gives the key to the bidder if it is new, or was not applied and has the same fingerprint.
    /// Of any number of bidders at once, exactly one is told `true`.
    async fn claim(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Extends the lease, if `owner` still has the key.
    async fn renew(&self, id: &str, owner: i64, lease_until: Millis) -> Result<(), StoreError>;

    /// Ends the run, if `owner` still has the key. It does until the key is settled or resolved,
    /// even past its lease.
    async fn settle(
        &self,
        id: &str,
        owner: i64,
        settlement: &Settlement,
    ) -> Result<bool, StoreError>;

    /// Settles a key that is unknown at `now`, and takes it from its owner. `false` if it is not.
    async fn resolve(
        &self,
        id: &str,
        settlement: &Settlement,
        now: Millis,
        retain_until: Millis,
    ) -> Result<bool, StoreError>;

    /// One record, as it stands at `now`.
    async fn record(&self, id: &str, now: Millis) -> Result<Option<Record>, StoreError>;

    /// Records as they stand at `now`, without their results.
    async fn records(
        &self,
        page: Page<'_, KeyState>,
        now: Millis,
    ) -> Result<Vec<Record>, StoreError>;

    /// Of the keys retained until before `now`, turns some completed ones into tombstones, and
    /// deletes some tombstones and keys that were not applied. Returns how many it changed.
    async fn sweep(&self, now: Millis, tombstone_until: Millis) -> Result<u64, StoreError>;
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("id", &self.id)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Settlement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state().fmt(f)
    }
}
