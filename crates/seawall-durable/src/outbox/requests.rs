//! HTTP requests in the outbox.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use seawall::http::{Http, Redirected};
use seawall::{Body, BoxError, DeadlineLayer, Effect, Error, Report, Rung};
use tower::{Layer, Service, ServiceExt};

use super::stored_request::decode;
use super::{Failure, Outbox, OutboxError, Taken};
use crate::text::quoting;
use crate::wire::was_turned_away;

/// The time that is kept back from a failing call, for its request to be stored in.
const TIME_TO_STORE: Duration = Duration::from_secs(1);

/// How long the start of an error's body is awaited, to be quoted in the letter's cause.
const TIME_TO_QUOTE: Duration = Duration::from_millis(250);

impl Outbox {
    /// A rung (one step of a fallback) that stores a write which has failed, and then answers 202.
    ///
    /// The response is marked as degraded by `deferred`, and its JSON body gives the letter's `id`
    /// and `state`. A write that may have been applied, and is not safe to repeat, is stored for
    /// review. If the write cannot be stored, the rung fails. It [reserves](Rung::reserve) a second,
    /// so that it still runs when the dependency hangs until the caller's deadline.
    pub fn rung<B>(&self) -> Rung<Http, Request<B>>
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let outbox = self.clone();
        let defer = move |request: Request<B>, failure: Error| {
            let (outbox, request) = (outbox.clone(), request.map(Body::new));
            async move {
                let storing = async {
                    outbox.put_one(outbox.letter_of_request(request, Some(&failure)).await?).await
                };
                // The caller gets the dependency's failure, which does not say why this one failed.
                let (id, state) = storing.await.inspect_err(|error| {
                    tracing::warn!(target: "seawall", queue = outbox.queue(), %error, "a write was not deferred");
                })?;
                let body =
                    serde_json::json!({ "deferred": true, "id": id, "state": state }).to_string();
                Ok(Response::builder()
                    .status(StatusCode::ACCEPTED)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body)?)
            }
        };
        Rung::function("deferred", defer).when(|failure| !failure.is_read()).reserve(TIME_TO_STORE)
    }

    /// Stores a request that has not been tried, and returns its letter's id once it is durable.
    ///
    /// It is safe to repeat if its method is idempotent, or if its [`Options`](seawall::Options)
    /// say so or give it an idempotency key.
    ///
    /// # Errors
    /// If it is not known to be stored, and so must not be acknowledged.
    pub async fn enqueue_request<B>(&self, request: Request<B>) -> Result<String, OutboxError>
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        Ok(self.put_one(self.letter_of_request(request.map(Body::new), None).await?).await?.0)
    }

    /// Sends stored requests to `client` until `shutdown`, and then finishes those that it has started.
    ///
    /// `client` is the dependency's own stack without this outbox's rung, and adds the credentials.
    /// It must follow no redirects, or mark them with [`Redirected`] as `seawall-reqwest` does.
    pub async fn deliver_requests<S, B>(&self, client: S, shutdown: impl Future<Output = ()>)
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let client = DeadlineLayer::http(self.settings.timeout).layer(client);
        let deliver = move |letter: &Taken| {
            let request = decode(&letter.payload, letter.is_repeatable).map_err(|error| {
                Failure::not_tried(format!("this worker cannot read the request: {error}"))
            });
            let sending = request.map(|request| client.clone().oneshot(request));
            async move { classify(sending?.await.map_err(Failure::of_call)?).await }
        };
        self.work(deliver, shutdown).await;
    }
}

/// Only the dependency's own success, in answer to the request itself, is a delivery.
async fn classify(mut response: Response<Body>) -> Result<(), Failure> {
    let (status, report) = (response.status(), Report::of(response.extensions()).clone());
    if let Some(degraded) = &report.degraded {
        let cause = format!("the fallback {:?} answered in the dependency's place", degraded.rung);
        return Err(Failure::new(report.effect, cause));
    }
    // A redirect may follow a write that was done, or lead to a login or maintenance page.
    let became_get = response.extensions().get::<Redirected>().is_some_and(|way| !way.kept_request);
    if became_get || status.is_redirection() {
        let cause = format!("the request was redirected, and ended in HTTP status {status}");
        return Err(Failure::new(Effect::Unknown, cause));
    }
    if status.is_success() && report.stop.is_none() && report.effect != Effect::NotApplied {
        return Ok(());
    }

    let mut cause = format!("the answer was HTTP status {status}");
    // The body of a refusal may repeat the credential that it refuses.
    if !matches!(status.as_u16(), 401 | 403 | 407) {
        let first = tokio::time::timeout(TIME_TO_QUOTE, response.body_mut().frame()).await;
        if let Ok(Some(Ok(frame))) = first {
            cause = quoting(cause, &frame.into_data().unwrap_or_default());
        }
    }
    let verdict = seawall::http::verdict(status, response.headers());
    let stated = seawall::http::stated_effect(response.headers());
    let is_shed = status.is_server_error() && stated == Some(Effect::NotApplied);
    let is_rejection = verdict.is_final_answer() && report.stop.is_none();
    let failure = match report.effect {
        // The credential is the worker's and not the letter's, and someone will renew it.
        _ if matches!(status.as_u16(), 401 | 407) && was_turned_away(&response) => {
            Failure::not_tried(cause)
        }
        _ if matches!(status.as_u16(), 401 | 407) => Failure::new(Effect::Unknown, cause),
        _ if is_shed && was_turned_away(&response) => Failure::new(Effect::NotApplied, cause),
        Effect::Applied if is_rejection && stated.is_none() => {
            Failure::new(Effect::NotApplied, cause).finally()
        }
        Effect::Applied | Effect::Unknown if is_rejection => {
            Failure::new(Effect::Unknown, cause).finally()
        }
        effect => Failure::new(effect, cause),
    };
    Err(failure.retry_after(report.retry_after.unwrap_or_default()))
}
