//! The request headers that cannot identify a caller.

use http::HeaderName;

/// Whether the header is one of those for content negotiation, tracing and deadlines.
pub(crate) fn is_harmless(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "accept"
            | "accept-charset"
            | "accept-encoding"
            | "accept-language"
            | "b3"
            | "cache-control"
            | "connect-timeout-ms"
            | "content-length"
            | "grpc-timeout"
            | "pragma"
            | "seawall-deadline"
            | "te"
            | "traceparent"
            | "tracestate"
            | "user-agent"
            | "x-b3-flags"
            | "x-b3-parentspanid"
            | "x-b3-sampled"
            | "x-b3-spanid"
            | "x-b3-traceid"
            | "x-envoy-expected-rq-timeout-ms"
            | "x-request-id"
    )
}

/// Whether another provider may be given this header. It gets the harmless ones, and those that
/// describe the content or a precondition.
pub(crate) fn is_portable(name: &HeaderName) -> bool {
    is_harmless(name)
        || matches!(
            name.as_str(),
            "content-encoding"
                | "content-language"
                | "content-range"
                | "content-type"
                | "grpc-accept-encoding"
                | "grpc-encoding"
                | "if-match"
                | "if-modified-since"
                | "if-none-match"
                | "if-range"
                | "if-unmodified-since"
                | "range"
        )
}
