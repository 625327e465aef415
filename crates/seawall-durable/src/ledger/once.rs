//! The ledger in front of a message handler.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::refusal::check_key;
use super::run::{Identity, Ran};
use super::{Ledger, Receipt, Refusal, Settlement};
use crate::store::digest;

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
    /// The handler did not run, or panicked.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Ledger {
    /// Runs `handler` unless `key` has run for `scope`, in which case its result is returned.
    ///
    /// `message` is compared with the first one's. The result is recorded as JSON. Once started,
    /// the handler finishes even if this future is dropped.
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
        let (id, fingerprint) = (Self::id(scope, key), digest(&[message]));
        let identity =
            Identity { id, key: key.to_owned(), label: "message".to_owned(), fingerprint };
        let max_result = self.settings.max_result;
        let handler = move |receipt| async move {
            let result = handler(receipt).await;
            let recorded =
                |value| serde_json::to_vec(value).ok().filter(|json| json.len() <= max_result);
            (
                result
                    .as_ref()
                    .map_or(Settlement::Unknown, |value| Settlement::Completed(recorded(value))),
                result,
            )
        };
        match self.run(self.admit()?, identity, handler).await? {
            Ran::Now(result) => {
                result.map(|value| Once { value, is_replayed: false }).map_err(OnceError::Handler)
            }
            Ran::Before(json) => Ok(Once {
                value: serde_json::from_slice(&json).map_err(|_| Refusal::Gone)?,
                is_replayed: true,
            }),
        }
    }
}
