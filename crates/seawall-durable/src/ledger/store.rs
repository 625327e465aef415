//! What a ledger asks of its store.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use crate::store::named_states;
use crate::text::digest;
use crate::{Count, Millis, Page, StoreError};

/// Where a key stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KeyState {
    /// Its handler is running, and is renewing its lease.
    #[default]
    Running,
    /// Its handler has finished.
    Completed,
    /// It failed and was not applied, so it may run again.
    NotApplied,
    /// It may have been applied. It runs again only if it is resumed, reconciled or resolved.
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
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// A digest of the scope and the key. The scope itself is never stored.
    pub id: String,
    /// The key.
    pub key: String,
    /// What was asked, for an operator to read: a method and a path, or `message`.
    pub label: String,
    /// A digest of the request.
    pub fingerprint: String,
    /// Where it stands. A running key whose lease has lapsed reads as unknown.
    pub state: KeyState,
    /// When it was claimed.
    pub created_at: Millis,
    /// Its handler has said that it is safe to run again.
    pub is_resumable: bool,
    /// It is known to have taken effect.
    pub is_applied: bool,
    /// Why it is unknown or was not applied.
    pub cause: String,
    /// What its handler left with [`Receipt::note`](crate::Receipt::note).
    pub note: String,
    /// The result of a completed key, unless it was too long to keep.
    #[serde(skip)]
    pub result: Option<Vec<u8>>,
}

impl Record {
    /// What [`Receipt::key_for`](crate::Receipt::key_for) gave its handler for `step`.
    #[must_use]
    pub fn key_for(&self, step: &str) -> String {
        key_for(&self.id, &self.fingerprint, step)
    }

    /// Whether it belongs to [`Ledger::once`](crate::Ledger::once), so that its result is JSON and
    /// not a response.
    #[must_use]
    pub fn is_message(&self) -> bool {
        self.label == MESSAGE_LABEL
    }
}

pub(super) const MESSAGE_LABEL: &str = "message";

/// Providers keep these keys, so the way that they are made must never change.
pub(super) fn key_for(id: &str, fingerprint: &str, step: &str) -> String {
    let mut key = digest(&[id.as_bytes(), fingerprint.as_bytes(), step.as_bytes()]);
    // Some providers take no key that is longer than a UUID.
    key.truncate(32);
    key
}

/// A request to run a key.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Claim {
    /// The record's [`id`](Record::id).
    pub id: String,
    /// Its [`key`](Record::key).
    pub key: String,
    /// Its [`label`](Record::label).
    pub label: String,
    /// Its [`fingerprint`](Record::fingerprint).
    pub fingerprint: String,
    /// Its [`is_resumable`](Record::is_resumable).
    pub is_resumable: bool,
    /// A random number that only this run knows.
    pub owner: i64,
    /// How long after it is claimed or renewed the key becomes unknown.
    pub lease: Duration,
    /// How long after it is settled the key may be swept.
    pub retention: Duration,
}

/// What a handler has said of its run so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The record's [`is_resumable`](Record::is_resumable).
    pub is_resumable: bool,
    /// Its [`note`](Record::note).
    pub note: String,
}

/// How a key ended.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// It was applied. Repeats get this result, or are told that there is none.
    Completed(Option<Vec<u8>>),
    /// The same, but the result does not show that it was applied, as a 402 does not.
    Answered(Option<Vec<u8>>),
    /// It was not applied, and may run again.
    NotApplied,
    /// It may have been.
    #[default]
    Unknown,
}

impl Settlement {
    /// The state that it leaves the key in.
    #[must_use]
    pub fn state(&self) -> KeyState {
        match self {
            Self::Completed(_) | Self::Answered(_) => KeyState::Completed,
            Self::NotApplied => KeyState::NotApplied,
            Self::Unknown => KeyState::Unknown,
        }
    }

    /// The result to record.
    #[must_use]
    pub fn result(&self) -> Option<&[u8]> {
        match self {
            Self::Completed(result) | Self::Answered(result) => result.as_deref(),
            Self::NotApplied | Self::Unknown => None,
        }
    }

    /// Whether the key is known to have taken effect.
    #[must_use]
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Completed(_))
    }
}

/// All that is recorded when a run ends.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ending {
    /// How it ended.
    pub settlement: Settlement,
    /// The record's [`cause`](Record::cause).
    pub cause: String,
    /// What the handler had said by then.
    pub progress: Progress,
}

/// Where a ledger is kept.
///
/// Each method must be atomic, and durable before it returns. Every time must be read from one
/// clock, the store's own, since the clocks of its callers may disagree.
#[async_trait]
pub trait LedgerStore: Send + Sync + 'static {
    /// Makes the key running for the claim's owner, if it is new or was not applied. Of any number
    /// of claims at once, exactly one is told `true`.
    async fn claim(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Undoes a claim that got no answer, whether it has been committed, is being committed or has
    /// yet to arrive. It leaves a key that has another owner alone.
    async fn withdraw(&self, claim: &Claim) -> Result<(), StoreError>;

    /// Makes an unknown key running for the claim's owner, if its fingerprint and `is_resumable`
    /// are the claim's. Of any number of claims at once, at most one is told `true`.
    async fn take_over(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Extends the lease and records the progress, if the claim's owner still has the key.
    async fn renew(&self, claim: &Claim, progress: &Progress) -> Result<(), StoreError>;

    /// Ends the run, if the claim's owner still has the key. It has until the key is settled,
    /// resolved or taken over, even past its lease.
    async fn settle(&self, claim: &Claim, ending: &Ending) -> Result<bool, StoreError>;

    /// Settles those of `ids` that are unknown, and returns how many they were.
    async fn resolve(
        &self,
        ids: &[&str],
        settlement: &Settlement,
        retention: Duration,
    ) -> Result<u64, StoreError>;

    /// One record.
    async fn record(&self, id: &str) -> Result<Option<Record>, StoreError>;

    /// Records without their results.
    async fn records(&self, page: Page<'_, KeyState>) -> Result<Vec<Record>, StoreError>;

    /// How many of the keys that `page` selects are in each state.
    async fn count_keys(
        &self,
        page: Page<'_, KeyState>,
    ) -> Result<Vec<Count<KeyState>>, StoreError>;

    /// Of the keys that are past their time, turns some completed ones into tombstones, and deletes
    /// some tombstones and keys that were not applied. Returns how many it changed.
    async fn sweep(&self, tombstone: Duration) -> Result<u64, StoreError>;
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
