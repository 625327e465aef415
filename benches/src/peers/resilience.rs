//! tower-resilience.

use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::retry::{RetryBudgetBuilder, RetryLayer};
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::{LIMIT, Peer, TIMEOUT};
use crate::work::{Failed, Work};

pub fn stack<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    fallback(timeout(retry(breaker(bulkhead(inner))), TIMEOUT))
}

pub fn fallback<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    FallbackLayer::<W, _, Failed>::value_fn(W::answer).layer(inner).map_err(|_| Failed)
}

pub fn timeout<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
    limit: Duration,
) -> impl Peer<W, W::Response, Error = Failed> {
    TimeLimiterLayer::builder().timeout_duration(limit).build().layer(inner).map_err(|_| Failed)
}

pub fn retry<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    let budget = RetryBudgetBuilder::new().token_bucket().build().unwrap();
    RetryLayer::<W, _, Failed>::builder()
        .retry_on_response(W::is_failure)
        .budget(budget)
        .build()
        .layer(inner)
}

pub fn breaker<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    CircuitBreakerLayer::builder().build().unwrap().layer(inner).map_err(|_| Failed)
}

pub fn bulkhead<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    BulkheadLayer::builder()
        .max_concurrent_calls(LIMIT)
        .build()
        .unwrap()
        .layer(inner)
        .map_err(|_| Failed)
}
