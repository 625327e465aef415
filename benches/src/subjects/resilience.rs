//! tower-resilience's retry, circuit breaker and bulkhead.

use seawall_sim::{Endpoint, Needs, Subject};
use tower::{Layer, ServiceExt};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;

use super::attempt::{Attempts, Head, Outcome, attempts, endpoint, shedding_server};
use crate::work::{Failed, Work};

pub struct Resilience {
    /// A breaker reads the system's clock, so a subject that has one must run in real time.
    pub breaker: Option<Breaker>,
    pub limit: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Breaker {
    Default,
    /// Its preset for opening early and probing soon.
    FastFail,
}

impl Subject for Resilience {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let mut inner = attempts(inner, needs);
        if let Some(limit) = self.limit {
            inner = Attempts::new(bulkhead(limit).layer(inner).map_err(|_| Failed));
        }
        if let Some(breaker) = self.breaker {
            let preset = match breaker {
                Breaker::Default => CircuitBreakerLayer::builder(),
                Breaker::FastFail => CircuitBreakerLayer::fast_fail(),
            };
            let breaker = preset.failure_classifier(|result: &Result<Outcome, Failed>| {
                result.as_ref().is_ok_and(|outcome| outcome.is_unhealthy)
            });
            inner = Attempts::new(breaker.build().unwrap().layer(inner).map_err(|_| Failed));
        }
        // By default its retry has no budget.
        let retry = RetryLayer::<Head, _, Failed>::builder().retry_on_response(Head::is_failure);
        endpoint(retry.build().layer(inner))
    }

    fn server(&self, inner: Endpoint, _: Needs) -> Endpoint {
        let Some(limit) = self.limit else { return inner };
        shedding_server(bulkhead(limit).layer(inner).map_err(|_| Failed))
    }
}

fn bulkhead(limit: usize) -> BulkheadLayer {
    BulkheadLayer::builder().max_concurrent_calls(limit).reject_when_full().build().unwrap()
}
