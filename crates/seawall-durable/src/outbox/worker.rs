//! Takes letters that are due, and records how each delivery went.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use seawall::{Effect, Error};
use tokio::task::JoinSet;

use super::{Lease, Letter, LetterState, Outbox, storable};
use crate::Millis;
use crate::store::{bounded, insist};

/// A delivery that did not succeed.
pub(super) struct Failure {
    pub(super) effect: Effect,
    /// Another delivery would get the same answer.
    pub(super) is_final: bool,
    pub(super) retry_after: Option<Duration>,
    pub(super) cause: String,
}

impl Failure {
    pub(super) fn unsendable(cause: impl ToString) -> Self {
        Self {
            effect: Effect::NotApplied,
            is_final: true,
            retry_after: None,
            cause: cause.to_string(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            effect: error.effect(),
            is_final: false,
            retry_after: error.retry_after(),
            cause: error.to_string(),
        }
    }
}

impl Outbox {
    /// Delivers letters until `shutdown`, and then finishes those that it holds.
    pub(super) async fn work<F>(
        &self,
        mut deliver: impl FnMut(Letter) -> F,
        shutdown: impl Future<Output = ()>,
    ) where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (mut shutdown, mut deliveries) = (pin!(shutdown), JoinSet::new());
        loop {
            while deliveries.try_join_next().is_some() {}
            let (now, room) = (Millis::now(), self.settings.concurrency - deliveries.len() as u32);
            let lease = Lease {
                owner: rand::random(),
                until: now.after(self.settings.timeout.saturating_mul(2)),
            };
            let taken = if room == 0 {
                Ok(Vec::new())
            } else {
                bounded(self.store.take(&self.queue, lease, room, now)).await
            };
            let taken = taken.inspect_err(
                |error| tracing::warn!(target: "seawall", %error, "the outbox cannot be read"),
            );
            for letter in taken.unwrap_or_default() {
                let head = Letter { payload: Vec::new(), ..letter.clone() };
                // Only deliveries that never reported can have gone past the limit.
                let delivery =
                    (letter.deliveries <= self.settings.deliveries).then(|| deliver(letter));
                deliveries.spawn(self.clone().see_through(head, lease, delivery));
            }
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Some(_) = deliveries.join_next() => {}
                () = tokio::time::sleep(self.settings.poll) => {}
            }
        }
        while deliveries.join_next().await.is_some() {}
    }

    async fn see_through(
        self,
        letter: Letter,
        lease: Lease,
        delivery: Option<impl Future<Output = Result<(), Failure>>>,
    ) {
        let lost = |cause: &str| Failure {
            effect: Effect::Unknown,
            is_final: false,
            retry_after: None,
            cause: cause.to_owned(),
        };
        let result = match delivery {
            Some(delivery) => AssertUnwindSafe(delivery)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Err(lost("the delivery panicked"))),
            None => Err(lost("its workers stopped without reporting")),
        };
        let id = &letter.id;
        let recorded = match result {
            Ok(()) => insist(|| self.store.complete(id, lease.owner)).await,
            Err(failure) => {
                let (state, cause) =
                    (self.state_after(&letter, &failure), storable(&failure.cause));
                if state != LetterState::Pending {
                    tracing::warn!(target: "seawall", id, state = state.as_str(), "a letter was parked");
                }
                let backoff = self.settings.backoff;
                let hint = failure.retry_after.unwrap_or_default().min(backoff.max);
                let due = Millis::now().after(
                    backoff.delay(letter.deliveries, Duration::ZERO, rand::random()).max(hint),
                );
                insist(|| self.store.fail(id, lease.owner, state, &cause, due)).await
            }
        };
        if let Err(error) = recorded {
            tracing::error!(target: "seawall", id, %error, "a delivery could not be recorded");
        }
    }

    fn state_after(&self, letter: &Letter, failure: &Failure) -> LetterState {
        if failure.is_final {
            LetterState::Dead
        } else if !letter.is_repeatable && failure.effect != Effect::NotApplied {
            LetterState::Review
        } else if letter.deliveries >= self.settings.deliveries {
            LetterState::Dead
        } else {
            LetterState::Pending
        }
    }
}
