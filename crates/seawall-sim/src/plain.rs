//! The retry loop that people write by hand, as a subject.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use seawall::{Body, BoxError, Effect, Error};
use tower::ServiceExt;

use crate::traffic::IDEMPOTENCY_KEY;
use crate::{Endpoint, Needs, Subject};

/// The longest wait before each retry, in seconds.
const WAITS: [f64; 3] = [1.0, 2.0, 4.0];

/// Four attempts, with waits that double from 1 s under full jitter, and nothing else.
///
/// It repeats only what is safe to repeat, so that it gains no success by applying a write twice.
#[derive(Clone, Copy, Debug)]
pub struct PlainRetries;

impl Subject for PlainRetries {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let jitter = Arc::new(Mutex::new(SmallRng::seed_from_u64(needs.seed)));
        Endpoint::new(tower::service_fn(move |request: Request<Body>| {
            let (inner, jitter) = (inner.clone(), jitter.clone());
            async move {
                let head = request.into_parts().0;
                for longest in WAITS {
                    let copy = Request::from_parts(head.clone(), Body::empty());
                    let result = inner.clone().oneshot(copy).await;
                    let is_safe = is_repeatable(&head) || was_not_applied(&result);
                    if !(is_transient(&result) && is_safe) {
                        return result;
                    }
                    drop(result);
                    let wait = jitter.lock().random_range(0.0..longest);
                    tokio::time::sleep(Duration::from_secs_f64(wait)).await;
                }
                inner.oneshot(Request::from_parts(head, Body::empty())).await
            }
        }))
    }
}

/// Whether applying the request twice is the same as once, by its method or its idempotency key.
#[must_use]
pub fn is_repeatable(request: &http::request::Parts) -> bool {
    request.method.is_idempotent() || request.headers.contains_key(IDEMPOTENCY_KEY)
}

/// Whether another attempt might succeed: after a transport error, a 5xx or a 429.
#[must_use]
pub fn is_transient(result: &Result<Response<Body>, BoxError>) -> bool {
    let status = result.as_ref().map(Response::status);
    status.map_or(true, |status| status.is_server_error() || status == 429)
}

/// Whether the result proves that the request had no effect: a refused connection or a 429.
#[must_use]
pub fn was_not_applied(result: &Result<Response<Body>, BoxError>) -> bool {
    match result {
        Ok(response) => response.status() == 429,
        Err(error) => {
            error.downcast_ref::<Error>().is_some_and(|error| error.effect() == Effect::NotApplied)
        }
    }
}
