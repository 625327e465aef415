//! What a handler knows of its key, and what it can say about its run.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall::BoxError;

use super::store::key_for;
use super::{Claim, Ledger, Progress};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
use super::{Ending, Settlement};
use crate::StoreError;
use crate::store::with_timeout;
use crate::text::storable;

/// A handler's hold on its idempotency key. On HTTP and gRPC it is a request extension.
///
/// The default one belongs to no ledger, and is for calling a handler in a test.
#[derive(Clone, Default)]
pub struct Receipt(Arc<Run>);

#[derive(Default)]
struct Run {
    ledger: Option<Ledger>,
    claim: Claim,
    said: Mutex<Said>,
}

/// What is known of a run, and changes while it lasts.
#[derive(Clone, Default)]
pub(super) struct Said {
    pub(super) progress: Progress,
    pub(super) outcome: Option<Outcome>,
    /// An earlier run of the key may have been applied, in whole or in part.
    pub(super) follows_interruption: bool,
    /// The key's result has been written in a transaction of the user's, which may yet roll back.
    pub(super) is_in_transaction: bool,
}

/// What a handler says its answer means, in place of what the answer itself suggests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Completed,
    NotApplied,
    Unknown,
}

/// Why a key was not completed in a transaction, which must then be rolled back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompletionError {
    /// This run does not hold the key.
    #[error(
        "this run does not hold its key: it has been completed, resolved or taken over, or the \
         transaction is not in the ledger's database"
    )]
    NotHeld,
    /// The result cannot be written down.
    #[error("the result cannot be recorded: {0}")]
    Unrecordable(BoxError),
    /// The statement failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Receipt {
    pub(super) fn new(ledger: Ledger, claim: Claim, said: Said) -> Self {
        Self(Arc::new(Run { ledger: Some(ledger), claim, said: Mutex::new(said) }))
    }

    /// An idempotency key for one of the handler's own calls to a provider.
    ///
    /// It is the same on every run of this key and differs for each `step`, caller and request, so a
    /// provider that honours keys applies the step once however often the handler runs. It has 32
    /// hexadecimal digits.
    #[must_use]
    pub fn key_for(&self, step: &str) -> String {
        key_for(&self.0.claim.id, &self.0.claim.fingerprint, step)
    }

    /// Declares that the handler is safe to run again from its start, whatever it has done so far.
    /// If this run ends in doubt, the caller's next try then runs it again.
    ///
    /// That is so if each of its effects is keyed with [`key_for`](Self::key_for) or commits
    /// together with the key. If the process dies before this is stored, the key stays unknown;
    /// [`IdempotencyLayer::resumable`](super::IdempotencyLayer::resumable) leaves no such gap.
    pub async fn resumable(&self) {
        if !std::mem::replace(&mut self.0.said.lock().progress.is_resumable, true) {
            self.renew().await;
        }
    }

    /// Whether an earlier run of this key was interrupted, and may have done some of the work.
    #[must_use]
    pub fn is_resumed(&self) -> bool {
        self.0.said.lock().follows_interruption
    }

    /// Stores a note of up to 1,000 characters for an operator, such as the provider's reference,
    /// in place of the last. It is written at once, and again at the end in case the store was down.
    pub async fn note(&self, note: impl AsRef<str>) {
        self.0.said.lock().progress.note = storable(note.as_ref());
        self.renew().await;
    }

    /// The last note, which may be from an earlier run. It is empty if there is none.
    #[must_use]
    pub fn last_note(&self) -> String {
        self.0.said.lock().progress.note.clone()
    }

    /// Declares that this run applied nothing, so the same key may run again.
    pub fn not_applied(&self) {
        self.0.said.lock().outcome = Some(Outcome::NotApplied);
    }

    /// Declares that this run may have been applied, whatever the handler answers.
    pub fn unknown(&self) {
        self.0.said.lock().outcome = Some(Outcome::Unknown);
    }

    /// Declares that the handler's answer is final and is to be replayed, even if it is a 500 or a 403.
    pub fn completed(&self) {
        self.0.said.lock().outcome = Some(Outcome::Completed);
    }

    pub(super) fn claim(&self) -> &Claim {
        &self.0.claim
    }

    pub(super) fn said(&self) -> Said {
        self.0.said.lock().clone()
    }

    /// Notes that the earlier runs are now known to have applied nothing.
    pub(super) fn start_afresh(&self) {
        let mut said = self.0.said.lock();
        (said.follows_interruption, said.outcome) = (false, None);
    }

    /// Extends the lease, and stores what the handler has said.
    pub(super) async fn renew(&self) {
        let Said { progress, is_in_transaction, .. } = self.said();
        // The user's transaction has locked the key's row, so a renewal would only wait for it.
        let Some(ledger) = self.0.ledger.as_ref().filter(|_| !is_in_transaction) else { return };
        if let Err(error) = with_timeout(ledger.store.renew(&self.0.claim, &progress)).await {
            let id = &self.0.claim.id;
            tracing::warn!(target: "seawall", id, %error, "a running key's lease cannot be renewed");
        }
    }
}

/// The two forms that a recorded result has.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResultKind {
    Response,
    Value,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Receipt {
    pub(crate) fn max_result(&self) -> usize {
        self.0.ledger.as_ref().map_or(usize::MAX, |ledger| ledger.settings.max_result)
    }

    /// What the user's transaction must write to complete the key.
    pub(crate) fn leave_to_transaction(
        &self,
        kind: ResultKind,
        settlement: Settlement,
    ) -> Result<(&Claim, Ending), CompletionError> {
        let claim = &self.0.claim;
        if (claim.label == super::store::MESSAGE_LABEL) != (kind == ResultKind::Value) {
            let problem =
                "`complete_value_in` is for `Ledger::once`, and the others are for requests";
            return Err(CompletionError::Unrecordable(problem.into()));
        }
        let mut said = self.0.said.lock();
        said.is_in_transaction = true;
        Ok((claim, Ending { settlement, cause: String::new(), progress: said.progress.clone() }))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("id", &self.0.claim.id).finish_non_exhaustive()
    }
}
