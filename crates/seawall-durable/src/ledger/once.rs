//! The ledger in front of a message handler.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::check_key;
use super::outcome::Conclusion;
use super::receipt::Outcome;
use super::run::{Keyed, Ran, count_answer};
use super::store::MESSAGE_LABEL;
use super::{Ledger, Receipt, Refusal, Settlement};
use crate::text::digest;

/// The result of [`Ledger::once`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Once<T> {
    /// What the handler returned, now or before.
    pub value: T,
    /// It was before.
    pub is_replayed: bool,
}

/// Why [`Ledger::once`] has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OnceError<E> {
    /// The handler ran and failed. Unless it told its [`Receipt`] otherwise, the key is now unknown.
    #[error(transparent)]
    Handler(E),
    /// The handler did not run, panicked, or did not commit the transaction that held its result.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Ledger {
    /// Runs `handler` unless `key` has run for `scope`, in which case its result is returned.
    ///
    /// `message` is compared with the first one's. The result is recorded as JSON. Once started,
    /// the handler finishes even if this future is dropped. A handler that is safe to run again says
    /// so with [`Receipt::resumable`].
    ///
    /// ```no_run
    /// # async fn consume(ledger: seawall_durable::Ledger, id: &str, body: &[u8]) -> Result<(), seawall::BoxError> {
    /// let sent = ledger.once("orders", id, body, |_receipt| async { std::io::Result::Ok("sent".to_owned()) }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The handler's own, or why it was not run.
    pub async fn once<T, E, F>(
        &self,
        scope: &str,
        key: &str,
        message: &[u8],
        handler: impl FnOnce(Receipt) -> F + Send + 'static,
    ) -> Result<Once<T>, OnceError<E>>
    where
        F: Future<Output = Result<T, E>> + Send,
        T: Serialize + DeserializeOwned + Send + 'static,
        E: Send + 'static,
    {
        check_key(key)?;
        let keyed = Keyed {
            id: Self::id(scope, key),
            key: key.to_owned(),
            label: MESSAGE_LABEL.to_owned(),
            fingerprint: digest(&[message]),
            format_1_fingerprint: None,
            is_resumable: self.is_resumable,
            can_reconcile: false,
        };
        let max_result = self.settings.max_result;
        let attempt = move |receipt: Receipt| async move {
            let result = handler(receipt.clone()).await;
            let declared = receipt.said().outcome;
            let conclusion = match &result {
                Ok(value) => {
                    let json =
                        serde_json::to_vec(value).ok().filter(|json| json.len() <= max_result);
                    let outcome = declared.unwrap_or(Outcome::Completed);
                    let cause = || "the handler said so".to_owned();
                    Conclusion::of_answer(outcome, Settlement::Completed(json), cause)
                }
                Err(_) => Conclusion::of_failure(declared, "the handler returned an error"),
            };
            (conclusion, result)
        };
        let answer = match self.admit() {
            Ok(place) => self.run(place, keyed, attempt).await,
            Err(refusal) => Err(refusal.into()),
        };
        count_answer(&answer);
        match answer.map_err(|refused| refused.refusal)? {
            Ran::Now(result, _) => {
                result.map(|value| Once { value, is_replayed: false }).map_err(OnceError::Handler)
            }
            Ran::Before(json) => Ok(Once {
                value: serde_json::from_slice(&json).map_err(|_| Refusal::Gone)?,
                is_replayed: true,
            }),
        }
    }

    /// The same ledger, with every handler that it runs from now on declared safe to run again, as
    /// [`Receipt::resumable`] does for one.
    #[must_use]
    pub fn resumable(self) -> Self {
        Self { is_resumable: true, ..self }
    }
}
