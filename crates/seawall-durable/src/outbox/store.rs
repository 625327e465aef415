//! What an outbox asks of its store.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use crate::store::named_states;
use crate::{Count, Millis, Page, StoreError};

/// Where a letter stands. One that has been delivered is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LetterState {
    /// It waits for its next delivery.
    #[default]
    Pending,
    /// A worker has it.
    Delivering,
    /// It was rejected, or it was given up on.
    Dead,
    /// It may have been applied, and is not safe to repeat.
    Review,
}

named_states!(LetterState { Pending = "pending", Delivering = "delivering", Dead = "dead", Review = "review" });

/// One piece of stored work: a message, as other outboxes call it.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
#[doc(alias = "outbox message", alias = "job")]
#[non_exhaustive]
pub struct Letter {
    /// A digest of its queue, key and payload.
    pub id: String,
    /// The outbox that it is in.
    pub queue: String,
    /// Its idempotency key, or a random one.
    pub key: String,
    /// Where it is going. Each destination has its own share of a worker.
    pub destination: String,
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

/// A letter on its way into the store. Its fields are those of [`Letter`].
#[derive(Clone, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "`Letter` describes them")]
pub struct NewLetter {
    pub id: String,
    pub key: String,
    pub destination: String,
    /// Any but delivering.
    pub state: LetterState,
    pub is_repeatable: bool,
    pub cause: String,
    pub payload: Vec<u8>,
    /// How long from now it is due.
    pub wait: Duration,
}

/// A worker's request for letters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Order {
    /// A random number that only this order has.
    pub owner: i64,
    /// How long from now the letters count as abandoned.
    pub lease: Duration,
    /// The most letters to take.
    pub limit: u32,
    /// No more letters are taken once their payloads add up to this.
    pub max_bytes: usize,
    /// The destinations whose letters are to be left.
    pub skipped: Vec<String>,
    /// An abandoned letter that is older than this is dead.
    pub max_age: Duration,
}

/// A letter as a worker gets it. Its fields are those of [`Letter`].
#[derive(Clone, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "`Letter` describes them")]
pub struct Taken {
    pub id: String,
    pub destination: String,
    /// Delivering, unless it had been abandoned and has now been parked.
    pub state: LetterState,
    pub is_repeatable: bool,
    pub deliveries: u32,
    pub payload: Vec<u8>,
    /// The time since it was stored or last requeued.
    pub age: Duration,
}

/// What a worker did with a letter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Attempt {
    /// The letter.
    pub id: String,
    /// The [`Order::owner`] that it was taken under.
    pub owner: i64,
    /// What becomes of it. `None` if it was delivered, and is to be deleted.
    pub setback: Option<Setback>,
}

/// What becomes of a letter that was not delivered.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Setback {
    /// Pending, dead or review.
    pub state: LetterState,
    /// Why. If it is empty, the letter keeps the cause that it has.
    pub cause: String,
    /// How long from now a pending letter is due.
    pub wait: Duration,
    /// Whether the delivery that was counted when the letter was taken stays counted.
    pub is_delivery: bool,
}

/// Where an outbox is kept.
///
/// Each method must be atomic, and durable before it returns. Every time must be read from one
/// clock, the store's own, since the clocks of its callers may disagree.
#[async_trait]
pub trait OutboxStore: Send + Sync + 'static {
    /// Stores letters, and returns the state of each.
    ///
    /// If an id is there already, that letter stays. A dead one takes the new state, and so does a
    /// pending one if the new state is review.
    async fn put(&self, queue: &str, letters: &[NewLetter])
    -> Result<Vec<LetterState>, StoreError>;

    /// The number of letters in a queue, in any state.
    async fn size(&self, queue: &str) -> Result<u64, StoreError>;

    /// Takes the letters that have been due the longest, and counts a delivery for each. No two
    /// orders get the same one.
    ///
    /// An abandoned letter is due again. It goes to review instead if it is not repeatable, and is
    /// dead if it is too old; either way it is returned, and keeps its owner.
    async fn take(&self, queue: &str, order: &Order) -> Result<Vec<Taken>, StoreError>;

    /// Undoes the order of `owner`, whose answer never reached its worker.
    async fn release(&self, queue: &str, owner: i64) -> Result<(), StoreError>;

    /// Deletes or hands back each letter that still has the attempt's owner. One that is handed back
    /// loses its owner, so that reporting twice does no harm.
    async fn report(&self, attempts: &[Attempt]) -> Result<(), StoreError>;

    /// Makes those of `ids` that are in `state` due, with no deliveries and no age, if that state
    /// is dead or review. Returns how many they were.
    async fn requeue(&self, ids: &[&str], state: LetterState) -> Result<u64, StoreError>;

    /// Deletes those of `ids` that are in `state`, unless that is delivering. Returns how many they
    /// were.
    async fn discard(&self, ids: &[&str], state: LetterState) -> Result<u64, StoreError>;

    /// One letter.
    async fn letter(&self, id: &str) -> Result<Option<Letter>, StoreError>;

    /// Letters without their payloads.
    async fn letters(&self, page: Page<'_, LetterState>) -> Result<Vec<Letter>, StoreError>;

    /// How many of the letters that `page` selects are in each queue and state.
    async fn count_letters(
        &self,
        page: Page<'_, LetterState>,
    ) -> Result<Vec<Count<LetterState>>, StoreError>;
}

/// Keeps payloads, which are the user's data, out of logs.
macro_rules! debug_without_payload {
    ($($type:ident),*) => {$(
        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type))
                    .field("id", &self.id)
                    .field("state", &self.state)
                    .finish_non_exhaustive()
            }
        }
    )*};
}

debug_without_payload!(Letter, NewLetter, Taken);
