//! Errors as HTTP responses.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Response, StatusCode};
use seawall_core::{Effect, Verdict};

use super::headers::retry;
use crate::{Body, Error, ErrorKind};

/// An extension on a response that was made from an error, so that outer layers can classify the
/// error.
#[derive(Clone)]
struct Rendered {
    error: Error,
    /// The status that it was given. If that has changed, other code has replaced the answer and
    /// the error no longer applies.
    status: StatusCode,
}

impl Error {
    /// The wait that a server asks of its own caller.
    pub(crate) fn wait_to_pass_on(&self) -> Option<Duration> {
        self.retry_after().or(self.kind().is_refusal().then_some(Duration::from_secs(1)))
    }

    /// What a server tells its caller. It is fixed text, so that no internal name or address leaks.
    pub(crate) fn public_message(&self) -> &'static str {
        match self.kind() {
            ErrorKind::BulkheadFull | ErrorKind::RateLimited => "The service is overloaded.",
            ErrorKind::CircuitOpen => "The service is unavailable for now.",
            ErrorKind::Timeout(_) => "The deadline has passed.",
            ErrorKind::Misconfigured => "The service is misconfigured.",
            _ => "A service that this one depends on has failed.",
        }
    }
}

/// The error as problem details (RFC 9457).
pub(super) fn problem(error: Error) -> Response<Body> {
    let status = match error.kind() {
        kind if kind.is_refusal() => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Timeout(_) => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::Misconfigured => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_GATEWAY,
    };
    let effect = error.effect().min(Effect::Unknown);
    let mut response = super::problem(status, error.public_message(), effect);
    let headers = response.headers_mut();
    headers.extend(error.wait_to_pass_on().map(|wait| (RETRY_AFTER, retry::retry_after(wait))));
    if error.verdict().spent {
        headers.insert(&retry::SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    remember(&mut response, error);
    response
}

pub(super) fn remember(response: &mut Response<Body>, error: Error) {
    let status = response.status();
    response.extensions_mut().insert(Rendered { error, status });
}

#[inline]
pub(super) fn error_behind(response: &Response<Body>) -> Option<&Error> {
    let rendered = response.extensions().get::<Rendered>()?;
    (rendered.status == response.status()).then_some(&rendered.error)
}

/// What a handler answers when a call that it made has failed: 502, 503 or 504.
impl From<Error> for Response<Body> {
    fn from(mut error: Error) -> Self {
        // Whatever became of that call, the handler had started.
        error.0.verdict.effect = Effect::Unknown;
        // An error status was a good answer from the dependency, but this 502 is not one from us.
        if error.0.verdict.is_final_answer() {
            error.0.verdict = Verdict::NEUTRAL;
        }
        problem(error)
    }
}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        Response::<Body>::from(self).map(axum::body::Body::new)
    }
}
