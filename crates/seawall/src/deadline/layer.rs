//! The deadline layer.

use std::time::Duration;

use super::{ALONE, DeadlineStage};
use crate::engine::{StageLayer, StageService};
use crate::protocol::Sealed;

/// Limits how long a call may take, its response body included, and tells the dependency.
///
/// Outside a [`RetryLayer`](crate::RetryLayer) it covers all attempts, and inside one it covers
/// each. A deadline that the call inherits can only shorten it.
///
/// ```
/// use std::time::Duration;
/// use seawall::{DeadlineLayer, RetryLayer};
///
/// let layers = tower::ServiceBuilder::new()
///     .layer(DeadlineLayer::http(Duration::from_secs(2)))
///     .layer(RetryLayer::http())
///     .layer(DeadlineLayer::http(Duration::from_millis(500)));
/// ```
pub type DeadlineLayer<P> = StageLayer<DeadlineStage<ALONE>, P>;

/// The service that [`DeadlineLayer`] makes.
pub type Timed<P, S> = StageService<DeadlineStage<ALONE>, P, S>;

impl<P: Sealed> DeadlineLayer<P> {
    /// Allows each call `timeout`. With zero, every call fails as misconfigured.
    pub fn new(protocol: P, timeout: Duration) -> Self {
        Self::alone(
            DeadlineStage(timeout.into()),
            protocol,
            &["deadline.", "streaming"],
            |settings| (settings.deadline.total, settings.explicit.total) = (timeout.into(), true),
        )
    }
}
