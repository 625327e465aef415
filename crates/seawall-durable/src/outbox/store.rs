//! What an outbox asks of its store.

use std::fmt;

use async_trait::async_trait;
use serde::Serialize;

use crate::store::named_states;
use crate::{Millis, Page, StoreError};

/// Where a letter stands. One that has been delivered is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LetterState {
    /// It waits for its next delivery.
    Pending,
    /// A worker has it.
    Delivering,
    /// It was rejected, or its deliveries are used up.
    Dead,
    /// It may have been applied, and is not safe to repeat.
    Review,
}

named_states!(LetterState { Pending = "pending", Delivering = "delivering", Dead = "dead", Review = "review" });

/// One piece of stored work.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Letter {
    /// A digest of its queue, key and payload.
    pub id: String,
    /// The outbox that it is in.
    pub queue: String,
    /// Its idempotency key, or a random one.
    pub key: String,
    /// Where it stands.
    pub state: LetterState,
    /// Delivering it twice does no harm.
    pub is_repeatable: bool,
    /// The deliveries that have been started.
    pub deliveries: u32,
    /// Why it last failed.
    pub cause: String,
    /// When it was stored.
    pub created_at: Millis,
    /// The work itself.
    #[serde(skip)]
    pub payload: Vec<u8>,
}

impl Letter {
    /// Whether it waits for an operator.
    #[must_use]
    pub fn is_parked(&self) -> bool {
        matches!(self.state, LetterState::Dead | LetterState::Review)
    }
}

/// A worker's hold on the letters that it takes.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// A random number that only this worker knows.
    pub owner: i64,
    /// When they count as abandoned.
    pub until: Millis,
}

/// Where an outbox is kept. Each method must be atomic, and durable before it returns.
#[async_trait]
pub trait OutboxStore: Send + Sync + 'static {
    /// Stores a letter that is due at `due`, and returns its state. `None` if its queue holds
    /// `capacity` letters, in any state.
    ///
    /// If its id is there already, that letter stays. A dead one takes the new state, and so does
    /// a pending one if the new state is review.
    async fn put(
        &self,
        letter: &Letter,
        due: Millis,
        capacity: u32,
    ) -> Result<Option<LetterState>, StoreError>;

    /// Takes up to `limit` letters that are due, and counts a delivery for each. No two workers
    /// get the same one. An abandoned letter is due if it is repeatable, and goes to review if not.
    async fn take(
        &self,
        queue: &str,
        lease: Lease,
        limit: u32,
        now: Millis,
    ) -> Result<Vec<Letter>, StoreError>;

    /// Deletes a letter that `owner` has delivered.
    async fn complete(&self, id: &str, owner: i64) -> Result<(), StoreError>;

    /// Hands back a letter that `owner` has failed to deliver.
    async fn fail(
        &self,
        id: &str,
        owner: i64,
        state: LetterState,
        cause: &str,
        due: Millis,
    ) -> Result<(), StoreError>;

    /// Makes a letter that is dead or in review due, with no deliveries. `false` if there is none.
    async fn requeue(&self, id: &str, now: Millis) -> Result<bool, StoreError>;

    /// Deletes a letter that no worker has. `false` if there is none.
    async fn discard(&self, id: &str) -> Result<bool, StoreError>;

    /// One letter.
    async fn letter(&self, id: &str) -> Result<Option<Letter>, StoreError>;

    /// The letters of every queue, without their payloads.
    async fn letters(&self, page: Page<'_, LetterState>) -> Result<Vec<Letter>, StoreError>;
}

impl fmt::Debug for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter")
            .field("id", &self.id)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}
