//! The fallback layer.

mod descent;
mod keeper;
mod ladder;
mod reconcile;
mod rung;
mod stage;
#[cfg(feature = "stale")]
mod stale_cache;

use seawall_core::settings::Limit;

pub(crate) use self::keeper::{Keeper, StaleStage};
pub use self::ladder::Ladder;
pub use self::reconcile::Reconciled;
pub use self::rung::Rung;
#[cfg(feature = "stale")]
pub use self::stale_cache::StaleCache;
#[cfg(feature = "stale")]
pub(crate) use self::stale_cache::bounded;
use crate::engine::{StageLayer, StageService};
use crate::protocol::{Markable, Protocol, Sealed};

/// Answers from a [`Ladder`] when the call beneath it fails, and marks the answer as degraded.
///
/// It steps in when the dependency is down, slow, throttling or refused. It never hides a real
/// answer, such as a 404.
///
/// ```
/// use http::{Request, Response};
/// use seawall::{Body, FallbackLayer, Ladder, Rung};
///
/// let ladder = Ladder::<_, Request<Body>>::new()
///     .rung(Rung::value("no-suggestions", Response::new("[]".to_owned())));
/// let fallback = FallbackLayer::http(ladder);
/// ```
pub type FallbackLayer<P, Req> = StageLayer<Ladder<P, Req>, P>;

/// The service that [`FallbackLayer`] makes.
pub type Fallback<P, Req, S> = StageService<Ladder<P, Req>, P, S>;

impl<P: Protocol<Req> + Sealed, Req> FallbackLayer<P, Req> {
    /// Falls back on `ladder`, with no time limit of its own until `fallback.total` is set.
    ///
    /// With a [`Custom`](crate::Custom) protocol, responses become
    /// [`Reported`](crate::Reported), so that a degraded one can say so.
    pub fn new(protocol: impl Markable<Marked = P>, ladder: Ladder<P, Req>) -> Self {
        Self::alone(ladder, protocol.marked(), &["fallback.", "retry.max_body"], |settings| {
            settings.fallback.total = Some(Limit::Unlimited)
        })
    }
}
