//! Errors as gRPC statuses.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::status::{
    DEADLINE_EXCEEDED, INTERNAL, PUSHBACK, RESOURCE_EXHAUSTED, STATUS, UNAVAILABLE,
};
use crate::{Body, Effect, Error, ErrorKind};

static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

fn code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::BulkheadFull | ErrorKind::RateLimited => RESOURCE_EXHAUSTED,
        ErrorKind::Misconfigured => INTERNAL,
        ErrorKind::GrpcStatus(code) => code,
        _ if error.verdict().expired => DEADLINE_EXCEEDED,
        _ => UNAVAILABLE,
    }
}

/// A trailers-only response, which is the only kind that a gRPC client may retry.
pub(crate) fn refusal(error: &Error) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.headers_mut() = status_headers(error);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    crate::http::state_effect(response.headers_mut(), error.effect().min(Effect::Unknown));
    response
}

pub(crate) fn status_headers(error: &Error) -> HeaderMap {
    let mut headers = pushback(error);
    headers.insert(&STATUS, u16::from(code(error)).into());
    headers.insert(&MESSAGE, HeaderValue::from_static(error.public_message()));
    headers
}

fn pushback(error: &Error) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if error.verdict().spent {
        forbid_retry(&mut headers);
    } else if let Some(wait) = error.wait_to_pass_on() {
        let millis = i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
        headers.insert(&PUSHBACK, millis.into());
    }
    headers
}

pub(crate) fn forbid_retry(headers: &mut HeaderMap) {
    let _ = headers.try_insert(&PUSHBACK, HeaderValue::from_static("-1"));
}

/// Gives the error the `Status` that tonic looks for among its causes. An error that says
/// nothing of the dependency's availability is left to tonic's own mapping.
#[cfg(feature = "tonic")]
pub(crate) fn with_status(mut error: Error) -> Error {
    if error.kind() != ErrorKind::Failed || error.verdict().transient {
        let mut status = tonic::Status::new(i32::from(code(&error)).into(), error.to_string());
        if let Some(cause) = error.0.cause.clone() {
            status.set_source(cause);
        }
        error.0.facade = Some(std::sync::Arc::new(status));
    }
    error
}

#[cfg(not(feature = "tonic"))]
pub(crate) fn with_status(error: Error) -> Error {
    error
}

/// What a handler answers when a call that it made has failed.
#[cfg(feature = "tonic")]
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let metadata = tonic::metadata::MetadataMap::from_headers(pushback(&error));
        let mut status =
            Self::with_metadata(i32::from(code(&error)).into(), error.public_message(), metadata);
        status.set_source(std::sync::Arc::new(error));
        status
    }
}
