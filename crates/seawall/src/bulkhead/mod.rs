//! The bulkhead layer.

mod stage;

use seawall_core::settings::Limit;

pub(crate) use self::stage::BulkheadStage;
use crate::engine::{StageLayer, StageService};
use crate::protocol::Sealed;

/// Bounds the calls in flight to each origin, so that a slow one cannot take every resource.
///
/// A call holds its slot until its response body ends or is dropped. Others wait their turn in a
/// bounded queue, for as long as their deadline allows.
///
/// ```
/// use seawall::BulkheadLayer;
///
/// let no_waiting = BulkheadLayer::http(64).configure(|settings| settings.bulkhead.queue = 0)?;
/// # Ok::<(), seawall::SettingsError>(())
/// ```
pub type BulkheadLayer<P> = StageLayer<BulkheadStage, P>;

/// The service that [`BulkheadLayer`] makes.
pub type Bulkhead<P, S> = StageService<BulkheadStage, P, S>;

impl<P: Sealed> BulkheadLayer<P> {
    /// Allows `limit` calls in flight. With zero, every call fails as misconfigured.
    pub fn new(protocol: P, limit: u32) -> Self {
        Self::alone(
            BulkheadStage,
            protocol,
            &["bulkhead.", "observe_only", "max_keys"],
            |settings| settings.bulkhead.limit = Some(Limit::Of(limit)),
        )
    }
}
