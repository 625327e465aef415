//! The ledger in front of HTTP and gRPC handlers.

use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, MapOk};
use futures_util::{FutureExt, TryFutureExt};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use seawall::{Body, BoxError, Effect, Reconciled};
use tower::Service;

use super::fingerprint::{self, original_uri};
use super::key::read_key;
use super::layer::Reconcile;
use super::outcome::Conclusion;
use super::receipt::Outcome;
use super::refusal::Refused;
use super::run::{Keyed, Ran, count_answer};
use super::{IdempotencyLayer, KeyState, Ledger, Receipt, Refusal};
use crate::text::explain;
use crate::wire::{self, IDEMPOTENCY_KEY};

/// The most of a method and path that is kept for operators.
const MAX_LABEL: usize = 200;

/// The service that [`IdempotencyLayer`] makes. It gives its inner service a `Request<Body>`.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    pub(super) layer: IdempotencyLayer,
    pub(super) inner: S,
}

impl<S, ReqBody, B> Service<Request<ReqBody>> for Idempotency<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    ReqBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<
        MapOk<S::Future, fn(Response<B>) -> Response<Body>>,
        BoxFuture<'static, Result<Response<Body>, S::Error>>,
    >;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let request = request.map(Body::new);
        let into_body: fn(Response<B>) -> Response<Body> = |response| response.map(Body::new);
        let is_concerned =
            self.layer.is_required || request.headers().contains_key(&IDEMPOTENCY_KEY);
        if !is_concerned || request.method().is_safe() {
            return Either::Left(self.inner.call(request).map_ok(into_body));
        }
        // The instance that was made ready is the one that must be called.
        let unready = self.inner.clone();
        let (mut inner, layer) = (mem::replace(&mut self.inner, unready), self.layer.clone());
        let handler = move |request| inner.call(request).map_ok(into_body);
        Either::Right(layer.respond(request, handler).boxed())
    }
}

impl IdempotencyLayer {
    async fn respond<F, E>(
        self,
        request: Request<Body>,
        handler: impl FnOnce(Request<Body>) -> F + Send + 'static,
    ) -> Result<Response<Body>, E>
    where
        F: Future<Output = Result<Response<Body>, E>> + Send,
        E: Send + 'static,
    {
        let is_grpc = seawall::http::is_grpc(request.method(), request.headers());
        if let Some(receipt) = request.extensions().get::<Receipt>().cloned() {
            return match self.add_to_outer_layer(&receipt).await {
                Ok(()) => handler(request).await,
                Err(refusal) => Ok(Refused::from(refusal).response(is_grpc)),
            };
        }
        let answer = self.run(request, handler).await;
        count_answer(&answer);
        let refused = match answer {
            Ok(Ran::Now(result, KeyState::Unknown)) => return result.map(mark_in_doubt),
            Ok(Ran::Now(result, _)) => return result,
            Ok(Ran::Before(recorded)) => match wire::decode_response(&recorded) {
                Ok(response) => return Ok(mark_replayed(response)),
                Err(_) => Refusal::Gone.into(),
            },
            Err(refused) => refused,
        };
        Ok(refused.response(is_grpc))
    }

    /// Applies this layer's settings to a request whose key an outer layer has claimed.
    async fn add_to_outer_layer(&self, receipt: &Receipt) -> Result<(), Refusal> {
        if self.reconcile.is_some() || !self.fingerprint.is_default() {
            tracing::error!(target: "seawall", "an IdempotencyLayer inside another has `reconcile` or a fingerprint; move that to the outer one");
            receipt.not_applied();
            return Err(Refusal::Misconfigured);
        }
        if self.is_resumable {
            receipt.resumable().await;
        }
        Ok(())
    }

    async fn run<F, E>(
        self,
        request: Request<Body>,
        handler: impl FnOnce(Request<Body>) -> F + Send + 'static,
    ) -> Result<Ran<Result<Response<Body>, E>>, Refused>
    where
        F: Future<Output = Result<Response<Body>, E>> + Send,
        E: Send + 'static,
    {
        let (mut head, mut body) = request.into_parts();
        let key = read_key(&head.headers)?;
        let scope =
            (self.scope)(&head).filter(|scope| !scope.is_empty()).ok_or(Refusal::MissingScope)?;
        let (place, settings) = (self.ledger.admit()?, self.ledger.settings);
        let whole = body.peek(settings.max_request).await.map_err(|_| Refusal::BrokenBody)?;
        let whole = whole.ok_or(Refusal::TooLarge)?;
        let label = format!("{} {}", head.method, original_uri(&head).path());
        let keyed = Keyed {
            id: Ledger::id(&scope, &key),
            key,
            label: label.chars().take(MAX_LABEL).collect(),
            fingerprint: self.fingerprint.of(&head, &whole),
            format_1_fingerprint: Some(Box::new(fingerprint::of_format_1(&head, whole.clone()))),
            is_resumable: self.is_resumable,
            can_reconcile: self.reconcile.is_some(),
        };
        let Self { ledger, reconcile, is_resumable, .. } = self;
        let attempt = move |receipt: Receipt| async move {
            head.extensions.insert(receipt.clone());
            if let Some(find_out) = reconcile
                && receipt.is_resumed()
                && !receipt.claim().is_resumable
            {
                let finding =
                    reconciled(find_out, head.clone(), whole, &receipt, settings.max_result);
                if let ControlFlow::Break((conclusion, response)) = finding.await {
                    return (conclusion, Ok(response));
                }
                receipt.start_afresh();
                if is_resumable {
                    receipt.resumable().await;
                }
            }
            let mut result = handler(Request::from_parts(head, body)).await;
            let declared = || receipt.said().outcome;
            let conclusion = match result.as_mut().ok() {
                Some(response) => {
                    Conclusion::of_response(response, declared, settings.max_result).await
                }
                None => Conclusion::of_failure(declared(), "the handler returned an error"),
            };
            (conclusion, result)
        };
        ledger.run(place, keyed, attempt).await
    }
}

/// Asks what an interrupted run did. It continues if that run never started.
async fn reconciled(
    find_out: Arc<Reconcile>,
    head: Parts,
    body: Bytes,
    receipt: &Receipt,
    max_result: usize,
) -> ControlFlow<(Conclusion, Response<Body>)> {
    let is_grpc = seawall::http::is_grpc(&head.method, &head.headers);
    let cause = match find_out(Request::from_parts(head, body.into()), receipt.clone()).await {
        Ok(Reconciled::Completed(mut response)) => {
            let declared = || Some(Outcome::Completed);
            let conclusion = Conclusion::of_response(&mut response, declared, max_result).await;
            return ControlFlow::Break((conclusion, mark_replayed(response)));
        }
        Ok(Reconciled::NotStarted) => return ControlFlow::Continue(()),
        Ok(_) => "a run was interrupted, and reconciling could not tell what it did".to_owned(),
        Err(error) => {
            format!("a run was interrupted, and reconciling failed: {}", explain(&*error))
        }
    };
    let response = Refused::from(Refusal::Interrupted).response(is_grpc);
    ControlFlow::Break((Conclusion::unknown(cause), response))
}

/// A refusal such as a 429 would otherwise tell the caller that its key has had no effect.
fn mark_in_doubt(mut response: Response<Body>) -> Response<Body> {
    if !response.status().is_success() || response.headers().contains_key("grpc-status") {
        seawall::http::state_effect(response.headers_mut(), Effect::Unknown);
    }
    response
}

fn mark_replayed(mut response: Response<Body>) -> Response<Body> {
    let is_error = response.status().as_u16() >= 400;
    // A response that has no room for another header is still the right response.
    let mut mark = |name, value| {
        drop(response.headers_mut().try_insert(name, HeaderValue::from_static(value)))
    };
    mark("idempotent-replayed", "true");
    if is_error {
        // Another try would only get the same error again.
        mark("x-should-retry", "false");
    }
    response
}
