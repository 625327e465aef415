//! The ledger in front of HTTP and gRPC handlers.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use futures_util::future::{BoxFuture, Either, MapOk};
use futures_util::{FutureExt, TryFutureExt};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use seawall::{Body, BoxError, Effect, Report};
use tower::{Layer, Service};

use super::refusal::check_key;
use super::run::{Identity, Ran};
use super::{Ledger, Receipt, Refusal, Settlement};
use crate::store::digest;
use crate::wire::{self, IDEMPOTENCY_KEY, has_content_type};

/// The most of a method and path that is kept for operators.
const MAX_LABEL: usize = 200;

type Scope = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Runs each write that has an `Idempotency-Key` once, and replays its response to repeats.
///
/// Mount it inside authentication. Reads, and requests with no key, never touch the store. A
/// handler that fails without applying anything says so through its [`Receipt`].
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    ledger: Ledger,
    scope: Arc<Scope>,
    is_required: bool,
}

impl IdempotencyLayer {
    /// `scope` gives the stable identity of a request's caller, whose keys are theirs alone. A
    /// keyed write for which it gives none is refused.
    pub fn new(
        ledger: Ledger,
        scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { ledger, scope: Arc::new(scope), is_required: false }
    }

    /// Refuses a write that has no key. This may be mounted on one route, inside the plain layer.
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    async fn serve<S, B>(
        self,
        mut inner: S,
        request: Request<Body>,
    ) -> Result<Result<Response<Body>, S::Error>, Refusal>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Send, Future: Send>
            + Send
            + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let (mut parts, mut body) = request.into_parts();
        let key = key(&parts.headers)?;
        let scope =
            (self.scope)(&parts).filter(|scope| !scope.is_empty()).ok_or(Refusal::MissingScope)?;
        let (admission, settings) = (self.ledger.admit()?, self.ledger.settings);
        let whole = body.peek(settings.max_request).await.map_err(|_| Refusal::BrokenBody)?;
        let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
        let identity = Identity {
            id: Ledger::id(&scope, &key),
            fingerprint: digest(&[
                parts.method.as_str().as_bytes(),
                target.as_bytes(),
                &whole.ok_or(Refusal::TooLarge)?,
            ]),
            label: format!("{} {}", parts.method, parts.uri.path())
                .chars()
                .take(MAX_LABEL)
                .collect(),
            key,
        };
        let handler = move |receipt: Receipt| async move {
            parts.extensions.insert(receipt);
            let mut result = inner.call(Request::from_parts(parts, body)).await.map(into_body);
            let settlement = match &mut result {
                Ok(response) => settlement(response, settings.max_result).await,
                Err(_) => Settlement::Unknown,
            };
            (settlement, result)
        };
        match self.ledger.run(admission, identity, handler).await? {
            Ran::Now(result) => Ok(result),
            Ran::Before(recorded) => replay(&recorded).map(Ok),
        }
    }
}

/// A quoted key and the same key unquoted are one.
fn key(headers: &HeaderMap) -> Result<String, Refusal> {
    let mut values = headers.get_all(&IDEMPOTENCY_KEY).iter();
    let value = values.next().ok_or(Refusal::MissingKey)?;
    let text =
        value.to_str().ok().filter(|_| values.next().is_none()).ok_or(Refusal::BadKey)?.trim();
    let key = if text.starts_with('"') {
        let item: sfv::Item = sfv::Parser::new(text).parse().map_err(|_| Refusal::BadKey)?;
        item.bare_item.as_string().ok_or(Refusal::BadKey)?.as_str().to_owned()
    } else {
        text.to_owned()
    };
    check_key(&key).map(|()| key)
}

async fn settlement(response: &mut Response<Body>, max_result: usize) -> Settlement {
    if has_content_type(response.headers(), "text/event-stream") {
        return Settlement::Completed(None);
    }
    // These say that the handler itself lost track of something that it had started.
    let (status, effect) = (response.status().as_u16(), Report::of(response.extensions()).effect);
    let is_lost = matches!(status, 502 | 504)
        || (400..500).contains(&status) && effect == Effect::Unknown
        || response.headers().get("grpc-status").is_some_and(|code| code == "4" || code == "14");
    match response.body_mut().peek(max_result).await {
        Ok(body) if !is_lost => {
            Settlement::Completed(body.and_then(|body| wire::encode_response(response, &body)))
        }
        _ => Settlement::Unknown,
    }
}

fn replay(recorded: &[u8]) -> Result<Response<Body>, Refusal> {
    let mut response = wire::decode_response(recorded).map_err(|_| Refusal::Gone)?;
    let is_error = response.status().as_u16() >= 400;
    let mut mark = |name, value| {
        response.headers_mut().try_insert(name, HeaderValue::from_static(value)).map(drop)
    };
    // Another try would only get the same error again.
    let marked = mark("idempotent-replayed", "true").and(if is_error {
        mark("x-should-retry", "false")
    } else {
        Ok(())
    });
    marked.map(|()| response).map_err(|_| Refusal::Gone)
}

fn into_body<B: http_body::Body<Error: Into<BoxError>> + Send + 'static>(
    response: Response<B>,
) -> Response<Body> {
    response.map(Body::new)
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { layer: self.clone(), inner }
    }
}

/// The service that [`IdempotencyLayer`] makes. It gives its inner service a `Request<Body>`.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    layer: IdempotencyLayer,
    inner: S,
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
        let is_concerned =
            self.layer.is_required || request.headers().contains_key(&IDEMPOTENCY_KEY);
        if !is_concerned
            || request.method().is_safe()
            || request.extensions().get::<Receipt>().is_some()
        {
            return Either::Left(self.inner.call(request).map_ok(into_body));
        }
        let (fresh, is_grpc) =
            (self.inner.clone(), has_content_type(request.headers(), "application/grpc"));
        let served = self.layer.clone().serve(mem::replace(&mut self.inner, fresh), request);
        Either::Right(served.unwrap_or_else(move |refusal| Ok(refusal.response(is_grpc))).boxed())
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("is_required", &self.is_required)
            .finish_non_exhaustive()
    }
}
