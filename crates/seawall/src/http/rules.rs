//! The built-in rules for reading HTTP and gRPC messages, for middleware that must agree with them.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use seawall_core::Verdict;

use super::headers::harmless;
use super::status;
use crate::http::grpc;

/// Whether a request with this method and these headers is a gRPC call. gRPC-Web is not.
#[inline]
#[must_use]
pub fn is_grpc(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::POST
        && headers.get(CONTENT_TYPE).is_some_and(|value| grpc::is_content_type(value.as_bytes()))
}

/// The built-in verdict on a response. For gRPC, pass the trailers if it has any.
///
/// ```
/// use http::{HeaderMap, StatusCode};
///
/// assert!(seawall::http::verdict(StatusCode::SERVICE_UNAVAILABLE, &HeaderMap::new()).transient);
/// ```
#[must_use]
pub fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    grpc::verdict(headers).unwrap_or_else(|| status::verdict(status, headers))
}

/// The built-in verdict on an error of hyper, h2, tonic or a socket, however deeply it is wrapped.
#[must_use]
pub fn verdict_on_error(error: &(dyn std::error::Error + 'static)) -> Verdict {
    crate::transport::classify(error).unwrap_or(Verdict::PERMANENT)
}

/// Whether a request header is known not to identify the caller, as those for content
/// negotiation, tracing and deadlines do not.
#[must_use]
pub fn is_harmless_header(name: &HeaderName) -> bool {
    harmless::is_harmless(name)
}

/// Marks a response that the client reached by following a redirect. It is a response extension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redirected {
    /// Every redirect was a 307 or a 308, so the last server got the same method and body.
    pub kept_request: bool,
}
