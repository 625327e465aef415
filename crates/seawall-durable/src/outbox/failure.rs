//! How a delivery failed, and what that makes of its letter.

use std::time::Duration;

use seawall::{BoxError, Effect, Error};

use super::{LetterState, OutboxSettings, Setback};
use crate::text::{explain, storable};

/// A letter that was not tried waits for at least this share of its age, since it has no count of
/// deliveries for its waits to grow with.
const WAIT_PER_AGE: u32 = 8;

/// A message handler's own account of why it failed, which the outbox believes.
///
/// Any other error means that the message may have been applied in part.
///
/// ```
/// use seawall_durable::{Failure, Message};
///
/// async fn send_mail(message: Message<String>) -> Result<(), Failure> {
///     if !message.body.contains('@') {
///         return Err(Failure::rejected("that is not an address"));
///     }
///     Err(Failure::not_applied("the mail server refuses connections"))
/// }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
#[must_use]
pub struct Failure {
    effect: Effect,
    /// Another delivery would end the same way.
    is_final: bool,
    /// The letter itself was put to the test, and was not stopped by something on our own side.
    is_delivery: bool,
    retry_after: Option<Duration>,
    cause: String,
}

impl Failure {
    /// Nothing was done, and a later try may succeed. The message is delivered again.
    pub fn not_applied(cause: impl Into<BoxError>) -> Self {
        Self::new(Effect::NotApplied, explain(&*cause.into()))
    }

    /// It may have been done. The message is delivered again if it is idempotent, and otherwise
    /// goes to review.
    pub fn unknown(cause: impl Into<BoxError>) -> Self {
        Self::new(Effect::Unknown, explain(&*cause.into()))
    }

    /// Nothing was done, and no later try can succeed. The letter is dead.
    pub fn rejected(cause: impl Into<BoxError>) -> Self {
        Self::not_applied(cause).finally()
    }

    /// The handler did nothing but make the call that failed with `error`, so what that says of the
    /// call holds for the message.
    pub fn of_call(error: Error) -> Self {
        let failure = Self::new(error.effect(), explain(&error));
        Self {
            is_delivery: !(error.kind().is_refusal() && error.effect() == Effect::NotApplied),
            retry_after: error.retry_after(),
            ..failure
        }
    }

    /// Asks for at least this wait before the next delivery, up to the outbox's `backoff.max`.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(super) fn new(effect: Effect, cause: String) -> Self {
        Self { effect, is_final: false, is_delivery: true, retry_after: None, cause }
    }

    /// The fault is on our own side, so it does not count against the letter.
    pub(super) fn not_tried(cause: String) -> Self {
        Self { is_delivery: false, ..Self::new(Effect::NotApplied, cause) }
    }

    pub(super) fn finally(self) -> Self {
        Self { is_final: true, ..self }
    }

    /// What becomes of a letter that has failed this way after `deliveries`, this one included.
    pub(super) fn setback(
        &self,
        is_repeatable: bool,
        deliveries: u32,
        age: Duration,
        settings: &OutboxSettings,
    ) -> Setback {
        let is_used_up = self.is_delivery && deliveries >= settings.deliveries;
        let (state, preface) = if !is_repeatable && self.effect != Effect::NotApplied {
            (LetterState::Review, "")
        } else if self.is_final {
            (LetterState::Dead, "")
        } else if is_used_up {
            (LetterState::Dead, "gave up at the limit of `deliveries`: ")
        } else if age >= settings.max_age {
            (LetterState::Dead, "gave up at `max_age`: ")
        } else {
            (LetterState::Pending, "")
        };
        let backoff = settings.backoff;
        let by_age = if self.is_delivery { Duration::ZERO } else { age / WAIT_PER_AGE };
        let least = self.retry_after.unwrap_or_default().max(by_age).min(backoff.max);
        Setback {
            state,
            cause: storable(&format!("{preface}{}", self.cause)),
            wait: backoff.delay(deliveries, Duration::ZERO, rand::random()).max(least),
            is_delivery: self.is_delivery,
        }
    }
}
