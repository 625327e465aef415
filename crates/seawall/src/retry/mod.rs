//! The retry layer.

mod stage;

pub(crate) use self::stage::RetryStage;
use crate::engine::{StageLayer, StageService};
use crate::protocol::Sealed;

/// Repeats a call that failed, when that is safe and may help.
///
/// A call is retried only if the failure is transient, repeating it is safe, its body can be sent
/// again, time remains, and the circuit and the budget allow it. `Retry-After` is obeyed. When
/// retrying stops, the caller gets the last real response or error.
///
/// ```
/// use seawall::RetryLayer;
///
/// let retry = RetryLayer::http().configure(|settings| settings.retry.attempts = 4)?;
/// # Ok::<(), seawall::SettingsError>(())
/// ```
pub type RetryLayer<P> = StageLayer<RetryStage, P>;

/// The service that [`RetryLayer`] makes.
pub type Retry<P, S> = StageService<RetryStage, P, S>;

impl<P: Sealed> RetryLayer<P> {
    /// Retries under the default settings.
    pub fn new(protocol: P) -> Self {
        Self::alone(
            RetryStage,
            protocol,
            &["retry.", "idempotency_keys", "buffer_response", "max_keys"],
            |_| {},
        )
    }
}
