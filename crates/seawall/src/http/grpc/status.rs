//! Verdicts on gRPC statuses.

use std::time::Duration;

use http::{HeaderMap, HeaderName, Response};
use seawall_core::{Health, Verdict};

use super::timeout::digits;

pub(super) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(super) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

const CANCELLED: u8 = 1;
const UNKNOWN: u8 = 2;
pub(super) const DEADLINE_EXCEEDED: u8 = 4;
const NOT_FOUND: u8 = 5;
const ALREADY_EXISTS: u8 = 6;
const PERMISSION_DENIED: u8 = 7;
pub(super) const RESOURCE_EXHAUSTED: u8 = 8;
const FAILED_PRECONDITION: u8 = 9;
pub(crate) const ABORTED: u8 = 10;
const UNIMPLEMENTED: u8 = 12;
pub(super) const INTERNAL: u8 = 13;
pub(super) const UNAVAILABLE: u8 = 14;
const DATA_LOSS: u8 = 15;
const UNAUTHENTICATED: u8 = 16;

/// The code in a response head or in trailers. One that is not defined reads as UNKNOWN.
pub(crate) fn status_code(headers: &HeaderMap) -> Option<u8> {
    let code = digits(headers.get(&STATUS)?.as_bytes()).and_then(|code| u8::try_from(code).ok());
    Some(code.filter(|&code| code <= UNAUTHENTICATED).unwrap_or(UNKNOWN))
}

/// Whether the method that was called exists, if the head of its response shows that.
pub(crate) fn method_exists<B>(response: &Response<B>) -> Option<bool> {
    match (status_code(response.headers()), response.status().as_u16()) {
        (Some(UNIMPLEMENTED), _) | (None, 404 | 405 | 415 | 501) => Some(false),
        // Authentication usually comes before the method is looked up.
        (Some(UNAUTHENTICATED | PERMISSION_DENIED), _) => None,
        (_, status) => (status == 200).then_some(true),
    }
}

/// `None` if there is no status yet.
pub(crate) fn verdict(headers: &HeaderMap) -> Option<Verdict> {
    let code = status_code(headers)?;
    let mut verdict = match code {
        UNAVAILABLE | DEADLINE_EXCEEDED => Verdict::TRANSIENT,
        UNKNOWN | INTERNAL | DATA_LOSS => Verdict::PERMANENT,
        RESOURCE_EXHAUSTED => Verdict::PERMANENT.with_health(Health::Neutral),
        CANCELLED => Verdict::NEUTRAL,
        // With a wait, it says that the same idempotency key is still running.
        ABORTED if pushback(headers).is_some() => Verdict::NEUTRAL,
        _ => return Some(Verdict::SUCCESS),
    };
    // A tonic server reports its own timer as CANCELLED.
    verdict.expired = matches!(code, DEADLINE_EXCEEDED | CANCELLED);
    verdict.throttled = code == RESOURCE_EXHAUSTED;
    if headers.contains_key(&PUSHBACK) {
        verdict.hint = pushback(headers);
        verdict.spent = verdict.hint.is_none();
        verdict.transient |= verdict.throttled || code == ABORTED;
    } else if let Some(delay) = retry_info(headers) {
        verdict.hint = Some(delay);
        verdict.transient |= verdict.throttled;
    }
    Some(verdict)
}

/// Whether the status is one that a write gets when it has already been applied.
pub(crate) fn is_conflict(code: u8) -> bool {
    matches!(code, NOT_FOUND | ALREADY_EXISTS | FAILED_PRECONDITION | ABORTED)
}

/// The delay in a `google.rpc.RetryInfo` detail. tonic's own reader panics on bad base64.
#[cfg(feature = "tonic")]
fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    use base64::Engine as _;
    use prost::Message as _;
    use tonic_types::RpcStatusExt as _;

    let encoded = headers.get("grpc-status-details-bin")?.to_str().ok()?.trim_end_matches('=');
    let details = base64::prelude::BASE64_STANDARD_NO_PAD.decode(encoded).ok()?;
    tonic_types::Status::decode(&*details).ok()?.get_details_retry_info()?.retry_delay
}

#[cfg(not(feature = "tonic"))]
fn retry_info(_: &HeaderMap) -> Option<Duration> {
    None
}

/// Unlike `Retry-After`, a value that is negative, unreadable or repeated forbids a retry.
fn pushback(headers: &HeaderMap) -> Option<Duration> {
    let mut values = headers.get_all(&PUSHBACK).iter();
    let only = values.next().filter(|_| values.next().is_none())?;
    digits(only.as_bytes()).map(Duration::from_millis)
}
