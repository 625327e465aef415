//! Claims a key, runs its handler and records the result, whatever becomes of the caller.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use seawall::Effect;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::outcome::Conclusion;
use super::receipt::Said;
use super::refusal::Refused;
use super::{Claim, Ending, KeyState, Ledger, Progress, Receipt, Record, Refusal, Settlement};
use crate::StoreError;
use crate::store::{until_answered, with_timeout};
use crate::text::storable;

/// The first and the longest pause between two looks at a key that is running elsewhere.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// How long a caller's answer is held back for a store that is down. After that the caller is
/// better served by the real answer, which is still recorded when the store returns.
const MAX_ANSWER_DELAY: Duration = Duration::from_secs(15);

/// One request under one key.
pub(super) struct Keyed {
    pub(super) id: String,
    pub(super) key: String,
    pub(super) label: String,
    pub(super) fingerprint: String,
    pub(super) format_1_fingerprint: Option<Box<dyn Fn() -> String + Send + Sync>>,
    /// The handler is declared safe to run again.
    pub(super) is_resumable: bool,
    /// The handler first finds out what an interrupted run did, so it may take over any unknown key.
    pub(super) can_reconcile: bool,
}

impl Keyed {
    fn made(&self, record: &Record) -> bool {
        record.fingerprint == self.fingerprint
            || self.format_1_fingerprint.as_ref().is_some_and(|old| old() == record.fingerprint)
    }
}

pub(super) enum Ran<T> {
    /// The handler gave this, and left the key in this state.
    Now(T, KeyState),
    /// An earlier run recorded this result.
    Before(Vec<u8>),
}

/// How asking for a key ended.
enum Turn {
    Ours(Receipt),
    Replay(Vec<u8>),
    Refused(Refused),
    /// The store gave no answer to this claim, and may have committed it.
    Unanswered(Claim),
}

/// A place among the requests in progress, for as long as it is held.
pub(super) type RunPermit = OwnedSemaphorePermit;

type Reply<T> = oneshot::Sender<Result<Ran<T>, Refused>>;

impl Ledger {
    pub(super) fn admit(&self) -> Result<RunPermit, Refusal> {
        self.places.clone().try_acquire_owned().map_err(|_| Refusal::Unavailable)
    }

    pub(super) async fn run<T, F>(
        &self,
        place: RunPermit,
        request: Keyed,
        handler: impl FnOnce(Receipt) -> F + Send + 'static,
    ) -> Result<Ran<T>, Refused>
    where
        F: Future<Output = (Conclusion, T)> + Send,
        T: Send + 'static,
    {
        self.sweep_if_due();
        // A tenth of the caller's time is left for the refusal to reach it.
        let allowed = seawall::deadline::remaining().map_or(Duration::MAX, |left| left - left / 10);
        let wait = self.settings.wait.min(allowed);
        let (ledger, (reply, answer)) = (self.clone(), oneshot::channel());
        let held = (place, seawall::ops::hold_shutdown());
        // It has its own task, so that neither the caller's leaving nor its deadline stops it halfway.
        let task = async move {
            match ledger.ask_for_key(&request, wait, &reply).await {
                Turn::Ours(receipt) => ledger.execute(&request, receipt, handler, reply).await,
                Turn::Replay(result) => drop(reply.send(Ok(Ran::Before(result)))),
                Turn::Refused(refused) => drop(reply.send(Err(refused))),
                Turn::Unanswered(claim) => {
                    let _ = reply.send(Err(Refusal::Unavailable.into()));
                    // It fails only if the store has been closed, and then nothing can be done.
                    let _ = until_answered(|| ledger.store.withdraw(&claim)).await;
                }
            }
            drop(held);
        };
        self.runs.spawn(task.in_current_span());
        answer.await.unwrap_or_else(|_| Err(Refusal::Unknown.into()))
    }

    /// Gets the key or its result, and waits for up to `wait` while another run has it.
    async fn ask_for_key<T>(&self, request: &Keyed, wait: Duration, reply: &Reply<T>) -> Turn {
        let claim = Claim {
            id: request.id.clone(),
            key: request.key.clone(),
            label: request.label.clone(),
            fingerprint: request.fingerprint.clone(),
            is_resumable: request.is_resumable,
            owner: rand::random(),
            lease: self.settings.lease,
            retention: self.settings.retention,
        };
        let (began, mut pause, mut may_be_free) = (Instant::now(), FIRST_PAUSE, true);
        loop {
            if may_be_free {
                match with_timeout(self.store.claim(&claim)).await {
                    Ok(true) => return self.begin(claim, None),
                    Ok(false) => {}
                    Err(error) if error.may_have_happened() => {
                        unavailable(&error);
                        return Turn::Unanswered(claim);
                    }
                    Err(error) => return unavailable(&error),
                }
            }
            let found = match self.record(&claim.id).await {
                Ok(found) => found.filter(|record| record.state != KeyState::NotApplied),
                Err(error) => return unavailable(&error),
            };
            may_be_free = found.is_none();
            if let Some(record) = found
                && let Some(turn) = self.meet(request, &claim, record).await
            {
                return turn;
            }
            let left = wait.saturating_sub(began.elapsed());
            if left.is_zero() || reply.is_closed() {
                return Turn::Refused(Refusal::Running.into());
            }
            sleep(pause.min(left)).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// What a request gets when its key has a record already. `None` while another run has the key.
    async fn meet(&self, request: &Keyed, claim: &Claim, record: Record) -> Option<Turn> {
        let effect = if record.is_applied { Effect::Applied } else { Effect::Unknown };
        let gone = Turn::Refused(Refused { refusal: Refusal::Gone, effect });
        match record.state {
            KeyState::Expired => Some(gone),
            _ if !request.made(&record) => Some(Turn::Refused(Refusal::Mismatch.into())),
            KeyState::Running | KeyState::NotApplied => None,
            KeyState::Completed => Some(record.result.map_or(gone, Turn::Replay)),
            // Only the run that was interrupted can have said that it is safe to run again. A
            // handler that says so today may not have been safe when that run began.
            KeyState::Unknown if record.is_resumable || request.can_reconcile => {
                let Record { fingerprint, is_resumable, note, .. } = record;
                let claim = Claim { fingerprint, is_resumable, ..claim.clone() };
                // One that was committed without an answer lapses, and is unknown as before.
                match with_timeout(self.store.take_over(&claim)).await {
                    Ok(is_ours) => is_ours.then(|| self.begin(claim, Some(note))),
                    Err(error) => Some(unavailable(&error)),
                }
            }
            KeyState::Unknown => Some(Turn::Refused(Refusal::Unknown.into())),
        }
    }

    /// `earlier_note` is that of an interrupted run, if there was one.
    fn begin(&self, claim: Claim, earlier_note: Option<String>) -> Turn {
        let follows_interruption = earlier_note.is_some();
        let note = earlier_note.unwrap_or_default();
        let progress = Progress { is_resumable: claim.is_resumable, note };
        let said = Said { progress, follows_interruption, ..Said::default() };
        Turn::Ours(Receipt::new(self.clone(), claim, said))
    }

    async fn execute<T, F>(
        &self,
        request: &Keyed,
        receipt: Receipt,
        handler: impl FnOnce(Receipt) -> F,
        reply: Reply<T>,
    ) where
        F: Future<Output = (Conclusion, T)>,
    {
        let work = async {
            let running = AssertUnwindSafe(async { handler(receipt.clone()).await });
            let (conclusion, value) = match running.catch_unwind().await {
                Ok((conclusion, value)) => (conclusion, Some(value)),
                Err(_) => (Conclusion::unknown("the handler panicked"), None),
            };
            let said = receipt.said();
            let claims_success = conclusion.settlement.is_applied();
            let ending = ending(conclusion, &said);

            let mut recording = pin!(self.record_ending(receipt.claim(), &ending, &said));
            let recorded = timeout(MAX_ANSWER_DELAY, &mut recording).await;
            let state = recorded.as_ref().ok().copied().flatten();
            let was_rolled_back =
                said.is_in_transaction && state.is_some_and(|state| state != KeyState::Completed);
            let can_recover = said.progress.is_resumable || request.can_reconcile;
            let refusal = if can_recover { Refusal::Interrupted } else { Refusal::Unknown };
            let value = value.filter(|_| !(claims_success && was_rolled_back));
            let state = state.unwrap_or(ending.settlement.state());
            let _ = reply.send(value.map(|value| Ran::Now(value, state)).ok_or(refusal.into()));
            if recorded.is_err() {
                recording.await;
            }
        };
        tokio::select! {
            () = work => {}
            never = self.keep_lease(&receipt) => match never {},
        }
    }

    async fn keep_lease(&self, receipt: &Receipt) -> Infallible {
        let began = Instant::now();
        while began.elapsed() < self.settings.max_run {
            sleep(self.settings.lease / 3).await;
            receipt.renew().await;
        }
        std::future::pending().await
    }

    /// Records how a run ended, however long the store takes to return, and gives the state that
    /// the key is left in. `None` if the store has been closed.
    async fn record_ending(&self, claim: &Claim, ending: &Ending, said: &Said) -> Option<KeyState> {
        let id = &claim.id;
        let state = async || {
            let record = until_answered(|| self.store.record(id)).await?;
            Ok::<_, StoreError>(record.map_or(KeyState::Expired, |record| record.state))
        };
        let recording = async {
            if said.is_in_transaction && state().await? == KeyState::Completed {
                return Ok(KeyState::Completed);
            }
            // This waits for a transaction that is still committing, and then changes nothing.
            if until_answered(|| self.store.settle(claim, ending)).await? {
                return Ok(ending.settlement.state());
            }
            let found = state().await?;
            if found != ending.settlement.state() && !said.is_in_transaction {
                let (ended, state) = (ending.settlement.state().as_str(), found.as_str());
                tracing::warn!(target: "seawall", id, ended, state, "a key was resolved or taken over before its handler finished");
            }
            Ok(found)
        };
        let recorded: Result<_, StoreError> = recording.await;
        match &recorded {
            Ok(KeyState::Unknown) if !ending.progress.is_resumable => {
                tracing::warn!(target: "seawall", id, "a key's outcome is unknown; see `seawall ledger show`");
            }
            Ok(_) => {}
            Err(error) => {
                tracing::error!(target: "seawall", id, %error, "a key's outcome could not be recorded");
            }
        }
        recorded.ok()
    }
}

/// What to record for a run whose key is still running when its handler has finished.
fn ending(conclusion: Conclusion, said: &Said) -> Ending {
    let Conclusion { settlement, cause } = match conclusion.settlement {
        Settlement::NotApplied if said.follows_interruption => Conclusion::unknown(format!(
            "an earlier run was interrupted, and then {}",
            conclusion.cause
        )),
        Settlement::Completed(_) if said.is_in_transaction => {
            Conclusion::unknown("the handler succeeded, but its transaction did not commit")
        }
        _ => conclusion,
    };
    Ending { settlement, cause: storable(&cause), progress: said.progress.clone() }
}

fn unavailable(error: &StoreError) -> Turn {
    tracing::warn!(target: "seawall", %error, "the ledger cannot claim a key");
    Turn::Refused(Refusal::Unavailable.into())
}

/// Counts how a keyed request was answered.
pub(super) fn count_answer<T>(answer: &Result<Ran<T>, Refused>) {
    let (_outcome, _state) = match answer {
        Ok(Ran::Now(_, state)) => ("ran", state.as_str()),
        Ok(Ran::Before(_)) => ("replayed", KeyState::Completed.as_str()),
        Err(refused) => ("refused", refused.refusal.label()),
    };
    #[cfg(feature = "metrics")]
    crate::metrics::count_request(_outcome, _state);
}
