//! Recognises a refusal that the call's own earlier attempt may have caused.
//!
//! Suppose that a `PUT` with `If-None-Match: *` is stored, and its reply is lost. The retry then gets
//! 412. Passed on as it is, that would tell the caller that somebody else got there first.

use http::{Method, Response};
use seawall_core::{Health, Verdict};

use super::headers::retry;
use super::{response, status};
use crate::http::grpc;
use crate::request::Safety;
use crate::{Body, Error, ErrorKind};

/// Classifies `response` again, given that an earlier attempt of the write may have been applied.
/// Returns `None` if the usual verdict stands.
pub(super) fn reconsider(
    response: &Response<Body>,
    method: &Method,
    safety: Safety,
) -> Option<Result<Verdict, Error>> {
    let kind = response::failure_kind(response);
    if safety == Safety::Keyed {
        // The server knows the key, so it answers with the first attempt's own result, unless that
        // attempt is still running.
        let is_running =
            matches!(kind, ErrorKind::HttpStatus(409) | ErrorKind::GrpcStatus(grpc::ABORTED))
                && !response.headers().contains_key("idempotent-replayed");
        let mut verdict = status::TRY_AGAIN;
        verdict.spent = retry::should_retry(response.headers()) == Some(false);
        return is_running.then_some(Ok(verdict));
    }
    let is_in_doubt = match kind {
        ErrorKind::HttpStatus(409 | 412) => true,
        // A PUT never removes its own target.
        ErrorKind::HttpStatus(404 | 410) => method != Method::PUT,
        ErrorKind::GrpcStatus(code) => grpc::is_conflict(code),
        _ => false,
    };
    is_in_doubt.then(|| {
        let cause = Error::after_attempt(kind, Verdict::NEUTRAL);
        let mut error = Error::new(cause, Verdict::PERMANENT.with_health(Health::Neutral));
        error.0.kind = ErrorKind::OutcomeUnknown;
        Err(error)
    })
}
