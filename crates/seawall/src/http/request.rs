//! What clients and servers both read from a request.

use std::borrow::Cow;

use http::{Method, Request};

use crate::Options;
use crate::http::grpc;
use crate::request::{Existence, Intent, RequestLine, Safety, Target};

/// The request's target and intent, and whether it is gRPC.
#[inline(always)]
pub(super) fn inspect<B>(request: &Request<B>) -> (Target<'_>, Intent, bool) {
    let (headers, path) = (request.headers(), request.uri().path());
    let options = request.extensions().get::<Options>();
    let mut key = options.map(Options::key).unwrap_or_default();
    let mut intent = options.map(|options| options.intent.clone()).unwrap_or_default();

    let line = key.operation.is_none().then(|| RequestLine { method: request.method(), path });
    let is_grpc = super::is_grpc(request.method(), headers);
    let mut existence = Existence::Certain;
    if is_grpc
        && key.operation.is_none()
        && let Some(method) = grpc::method(path)
    {
        key.operation = Some(Cow::Borrowed(method));
        existence = Existence::Assumed;
    }
    intent.implied = safety(request.method());
    (Target { key, line, existence }, intent, is_grpc)
}

/// RFC 9110, section 9.2.
#[inline]
fn safety(method: &Method) -> Safety {
    if method.is_safe() {
        Safety::Read
    } else if method.is_idempotent() {
        Safety::Idempotent
    } else {
        Safety::Write
    }
}

#[inline]
pub(super) fn is_event_stream(media_type: &[u8]) -> bool {
    const EVENT_STREAM: &[u8] = b"text/event-stream";
    let start = media_type.trim_ascii_start().get(..EVENT_STREAM.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(EVENT_STREAM))
}
