//! Claims a key, runs its handler and records the result, whatever becomes of the caller.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{Claim, KeyState, Ledger, Record, Refusal, Settlement};
use crate::Millis;
use crate::store::{bounded, insist};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Lets a handler say what its failure means. On HTTP and gRPC it is a request extension.
#[derive(Clone, Debug, Default)]
pub struct Receipt(Arc<Mutex<Option<Settlement>>>);

impl Receipt {
    /// Declares that nothing was applied, so the same key may run again.
    pub fn not_applied(&self) {
        *self.0.lock() = Some(Settlement::NotApplied);
    }

    /// Declares that it may have been, so the key must be resolved.
    pub fn unknown(&self) {
        *self.0.lock() = Some(Settlement::Unknown);
    }
}

/// One request under one key.
pub(super) struct Identity {
    pub(super) id: String,
    pub(super) key: String,
    pub(super) label: String,
    pub(super) fingerprint: String,
}

pub(super) enum Ran<T> {
    Now(T),
    /// With this recorded result.
    Before(Vec<u8>),
}

/// A place among the requests in progress.
pub(super) struct Admission(
    #[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit,
);

impl Ledger {
    pub(super) fn admit(&self) -> Result<Admission, Refusal> {
        self.running.clone().try_acquire_owned().map(Admission).map_err(|_| Refusal::Unavailable)
    }

    pub(super) async fn run<T, F>(
        &self,
        admission: Admission,
        identity: Identity,
        handler: impl FnOnce(Receipt) -> F + Send + 'static,
    ) -> Result<Ran<T>, Refusal>
    where
        F: Future<Output = (Settlement, T)> + Send,
        T: Send + 'static,
    {
        self.sweep_if_due();
        let (ledger, (sender, answer)) = (self.clone(), oneshot::channel());
        // Its own task, so that neither the caller's leaving nor its deadline stops it halfway.
        let task = async move {
            let claim = ledger.bid(identity);
            let claimed = bounded(ledger.store.claim(&claim)).await;
            let ran = match &claimed {
                Ok(true) => ledger.execute(&claim, handler).await,
                Ok(false) => ledger.look_up(&claim.record).await,
                Err(error) => {
                    tracing::warn!(target: "seawall", %error, "the ledger cannot claim a key");
                    Err(Refusal::Unavailable)
                }
            };
            let _ = sender.send(ran);
            if claimed.is_err() {
                // The claim may have been committed all the same, and would become unknown.
                ledger.settle(&claim, &Settlement::NotApplied).await;
            }
            drop(admission);
        };
        tokio::spawn(task.in_current_span());
        answer.await.unwrap_or(Err(Refusal::Unknown))
    }

    fn bid(&self, Identity { id, key, label, fingerprint }: Identity) -> Claim {
        let now = Millis::now();
        Claim {
            record: Record {
                id,
                key,
                label,
                fingerprint,
                state: KeyState::Running,
                created_at: now,
                result: None,
            },
            owner: rand::random(),
            lease_until: now.after(self.settings.lease),
            retain_until: now.after(self.settings.retention),
        }
    }

    async fn execute<T, F>(
        &self,
        claim: &Claim,
        handler: impl FnOnce(Receipt) -> F,
    ) -> Result<Ran<T>, Refusal>
    where
        F: Future<Output = (Settlement, T)>,
    {
        let work = async {
            let receipt = Receipt::default();
            let ended =
                AssertUnwindSafe(async { handler(receipt.clone()).await }).catch_unwind().await;
            let (settlement, value) = match ended {
                Ok((settlement, value)) => {
                    (receipt.0.lock().take().unwrap_or(settlement), Some(value))
                }
                Err(_) => (Settlement::Unknown, None),
            };
            self.settle(claim, &settlement).await;
            value.map(Ran::Now).ok_or(Refusal::Unknown)
        };
        tokio::select! {
            ran = work => ran,
            never = self.keep_lease(claim) => match never {},
        }
    }

    async fn keep_lease(&self, claim: &Claim) -> Infallible {
        let (began, lease) = (Instant::now(), self.settings.lease);
        while began.elapsed() < self.settings.max_run {
            sleep(lease / 3).await;
            // A renewal that is missed makes the key look unknown for a while, which is safe.
            let _ = bounded(self.store.renew(
                &claim.record.id,
                claim.owner,
                Millis::now().after(lease),
            ))
            .await;
        }
        std::future::pending().await
    }

    async fn settle(&self, claim: &Claim, settlement: &Settlement) {
        let id = &claim.record.id;
        match insist(|| self.store.settle(id, claim.owner, settlement)).await {
            Ok(true) if *settlement == Settlement::Unknown => {
                tracing::warn!(target: "seawall", id, "a key's outcome is unknown; resolve it");
            }
            Ok(false) if *settlement != Settlement::NotApplied => {
                tracing::warn!(target: "seawall", id, "a key was already settled when its handler finished");
            }
            Ok(_) => {}
            Err(error) => {
                tracing::error!(target: "seawall", id, %error, "a key's outcome could not be recorded")
            }
        }
    }

    async fn look_up<T>(&self, wanted: &Record) -> Result<Ran<T>, Refusal> {
        let found = self.record(&wanted.id).await.ok().flatten().ok_or(Refusal::Unavailable)?;
        match found.state {
            KeyState::Expired => Err(Refusal::Gone),
            _ if found.fingerprint != wanted.fingerprint => Err(Refusal::Mismatch),
            // One that was not applied has been released since our bid, so the next will win it.
            KeyState::Running | KeyState::NotApplied => Err(Refusal::Running),
            KeyState::Unknown => Err(Refusal::Unknown),
            KeyState::Completed => found.result.map(Ran::Before).ok_or(Refusal::Gone),
        }
    }

    fn sweep_if_due(&self) {
        let now = Millis::now();
        let postpone = |due| (now.0 >= due).then(|| now.after(SWEEP_INTERVAL).0);
        if self.next_sweep.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
            let ledger = self.clone();
            tokio::spawn(async move {
                if let Err(error) = ledger.sweep().await {
                    tracing::warn!(target: "seawall", %error, "the ledger cannot be swept");
                }
            });
        }
    }
}
