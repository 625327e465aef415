//! One attempt, in a form that every peer can clone and classify.

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use seawall::{Body, BoxError};
use seawall_sim::{Endpoint, Needs, is_repeatable, is_transient, was_not_applied};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::peers::Peer;
use crate::work::{Failed, Work};

/// A service whose only errors are a peer's own refusals, which are always safe to retry.
pub type Attempts = BoxCloneSyncService<Head, Outcome, Failed>;

type Answer = Result<Response<Body>, BoxError>;

/// A request, whose body is always empty.
#[derive(Clone)]
pub struct Head(pub http::request::Parts);

/// How an attempt that was sent ended.
#[derive(Clone)]
pub struct Outcome {
    answer: Arc<Mutex<Option<Answer>>>,
    /// Another attempt might succeed.
    pub is_transient: bool,
    /// Another attempt cannot apply a write twice.
    pub is_safe_to_repeat: bool,
    /// A circuit breaker should count it. A 429 is transient, but shows that the server is up.
    pub is_unhealthy: bool,
}

impl Outcome {
    fn new(answer: Answer, is_repeatable: bool) -> Self {
        Self {
            is_transient: is_transient(&answer),
            is_safe_to_repeat: is_repeatable || was_not_applied(&answer),
            is_unhealthy: answer
                .as_ref()
                .map_or(true, |response| response.status().is_server_error()),
            answer: Arc::new(Mutex::new(Some(answer))),
        }
    }
}

impl Work for Head {
    type Response = Outcome;

    fn answer() -> Outcome {
        Outcome::new(Ok(Response::default()), true)
    }

    /// This is what the peers' retries ask.
    fn is_failure(outcome: &Outcome) -> bool {
        outcome.is_transient && outcome.is_safe_to_repeat
    }
}

/// Sends each attempt to `inner`. The timeout is applied here, beneath any breaker, so that it is
/// the same for every peer and a breaker sees a hang as a failure.
pub fn attempts(inner: Endpoint, needs: Needs) -> Attempts {
    Attempts::new(tower::service_fn(move |Head(head)| {
        let is_repeatable = is_repeatable(&head);
        let call = inner.clone().oneshot(Request::from_parts(head, Body::empty()));
        async move {
            let answer = tokio::time::timeout(needs.timeout(), call).await;
            Ok(Outcome::new(answer.unwrap_or_else(|late| Err(late.into())), is_repeatable))
        }
    }))
}

/// Gives a peer's stack the types that callers use.
pub fn endpoint(peer: impl Peer<Head, Outcome, Error = Failed>) -> Endpoint {
    let answer = |result: Result<Outcome, Failed>| result?.answer.lock().unwrap().take().unwrap();
    Endpoint::new(
        peer.map_request(|request: Request<Body>| Head(request.into_parts().0)).map_result(answer),
    )
}

/// A server that answers 503 for any error, such as its limiter's refusal.
pub fn shedding_server(
    limited: impl Peer<Request<Body>, Response<Body>, Error = Failed>,
) -> Endpoint {
    Endpoint::new(limited.map_result(|result: Result<_, Failed>| -> Answer {
        result.or_else(|_| Ok(Response::builder().status(503).body(Body::empty())?))
    }))
}
