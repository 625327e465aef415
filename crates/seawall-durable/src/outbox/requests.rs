//! HTTP requests in the outbox.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Request, Response, StatusCode, Uri};
use seawall::http::Http;
use seawall::{Body, BoxError, DeadlineLayer, Effect, Error, Options, Report, Rung};
use serde::{Deserialize, Serialize};
use tower::{Layer, Service, ServiceExt};

use super::worker::Failure;
use super::{Draft, Letter, Outbox, OutboxError};
use crate::wire::{Headers, IDEMPOTENCY_KEY, has_content_type};

/// The headers that say what a write means.
const ALWAYS_STORED: [&str; 9] = [
    "accept",
    "content-encoding",
    "content-language",
    "content-range",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
];

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
struct StoredRequest<'a> {
    method: &'a str,
    uri: &'a str,
    headers: Headers,
    body: &'a [u8],
    operation: Option<&'a str>,
    /// The dependency is known to honour the letter's key.
    is_keyed: bool,
}

impl Outbox {
    /// A rung that stores a write which has failed, and then answers 202.
    ///
    /// The response is marked as degraded by `deferred`, and its JSON body gives the letter's `id`
    /// and `state`. A write that may have been applied, and is not safe to repeat, is stored for
    /// review. If the write cannot be stored, the rung fails.
    pub fn rung<B>(&self) -> Rung<Http, Request<B>>
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let outbox = self.clone();
        let defer = move |request: Request<B>, failure: Error| {
            let (outbox, request) = (outbox.clone(), request.map(Body::new));
            async move {
                let Letter { id, state, .. } =
                    outbox.store(outbox.draft(request, &failure).await?).await?;
                let body =
                    serde_json::json!({ "deferred": true, "id": id, "state": state }).to_string();
                Ok(Response::builder()
                    .status(StatusCode::ACCEPTED)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body)?)
            }
        };
        Rung::function("deferred", defer).when(|failure| !failure.is_read())
    }

    /// Sends stored requests to `client` until `shutdown`, and then finishes those that it holds.
    ///
    /// `client` is the dependency's own stack without this outbox's rung, and adds the credentials.
    pub async fn deliver_requests<S, B>(&self, client: S, shutdown: impl Future<Output = ()>)
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let client = DeadlineLayer::http(self.settings.timeout).layer(client);
        let deliver = move |letter: Letter| {
            let sending = decode_request(&letter).map(|request| client.clone().oneshot(request));
            async move { judge(&sending.map_err(Failure::unsendable)?.await?) }
        };
        self.work(deliver, shutdown).await;
    }

    async fn draft(&self, request: Request<Body>, failure: &Error) -> Result<Draft, OutboxError> {
        let unstorable = |problem: &str| OutboxError::Unstorable(problem.into());
        let (parts, mut body) = request.into_parts();
        if has_content_type(&parts.headers, "application/grpc") {
            return Err(unstorable("gRPC has no answer that means deferred"));
        }
        let mut parameters = parts
            .uri
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split('=').next());
        if parameters.any(|name| {
            !name.is_empty() && !self.settings.query.iter().any(|allowed| allowed == name)
        }) {
            return Err(unstorable(
                "its query may hold a credential; list its parameters in the outbox's `query`",
            ));
        }
        let body = body
            .peek(self.settings.max_payload)
            .await
            .map_err(|error| OutboxError::Unstorable(error.into()))?;
        let is_stored = |name: &HeaderName| {
            ALWAYS_STORED.contains(&name.as_str()) || self.settings.headers.contains(name)
        };
        let stored = StoredRequest {
            method: parts.method.as_str(),
            uri: &without_userinfo(&parts.uri),
            headers: Headers::of(&parts.headers, is_stored),
            body: &body.ok_or(OutboxError::TooLarge)?,
            operation: failure.operation(),
            is_keyed: failure.idempotency_key().is_some(),
        };
        Ok(Draft {
            key: failure
                .idempotency_key()
                .map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned),
            payload: postcard::to_stdvec(&stored)
                .map_err(|error| OutboxError::Unstorable(error.into()))?,
            is_repeatable: failure.is_repeatable(),
            effect: failure.effect(),
            cause: failure.to_string(),
            wait: failure.retry_after().unwrap_or_default().min(self.settings.backoff.max),
        })
    }
}

fn without_userinfo(uri: &Uri) -> String {
    match uri.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
        Some((userinfo, _)) => uri.to_string().replacen(&format!("{userinfo}@"), "", 1),
        None => uri.to_string(),
    }
}

/// The request that a letter holds, as it will be delivered.
///
/// # Errors
/// If it holds a message.
pub fn decode_request(letter: &Letter) -> Result<Request<Body>, BoxError> {
    let StoredRequest { method, uri, headers, body, operation, is_keyed } =
        postcard::from_bytes(&letter.payload)?;
    let headers = headers.restore()?;
    let mut options = operation
        .into_iter()
        .fold(Options::new(), |options, name| options.operation(name.to_owned()));
    if let Some(key) = headers.get(&IDEMPOTENCY_KEY).filter(|_| is_keyed) {
        options = options.idempotency_key(key.to_str()?);
    } else if letter.is_repeatable {
        options = options.idempotent();
    }
    let mut request = Request::builder()
        .method(method)
        .uri(uri)
        .extension(options)
        .body(Bytes::copy_from_slice(body).into())?;
    *request.headers_mut() = headers;
    Ok(request)
}

fn judge(response: &Response<Body>) -> Result<(), Failure> {
    let (status, report) = (response.status(), Report::of(response.extensions()));
    if let Some(degraded) = &report.degraded {
        let cause = format!("the fallback {:?} answered in the dependency's place", degraded.rung);
        return Err(Failure { effect: report.effect, is_final: false, retry_after: None, cause });
    }
    // A redirect may mean either, so it is left to an operator. A 303 follows a write that was done.
    if status.is_success() || status == StatusCode::SEE_OTHER {
        return Ok(());
    }
    let cause = format!("the answer was HTTP status {}", status.as_u16());
    Err(Failure {
        effect: report.effect,
        is_final: report.effect == Effect::Applied,
        retry_after: report.retry_after,
        cause,
    })
}
