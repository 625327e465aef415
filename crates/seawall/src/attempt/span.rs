//! The tracing span around each attempt. Its field names are OpenTelemetry's.

use tracing::field::Empty;
use tracing::{Level, Span};

use crate::ErrorKind;
use crate::call::{Call, Outcome};
use crate::protocol::Protocol;

#[inline(always)]
pub(super) fn open<P: Protocol<Req>, Req>(request: &Req, call: &Call<P, Req>) -> Option<Box<Span>> {
    tracing::span_enabled!(target: "seawall::attempt", Level::INFO).then(|| new(request, call))
}

#[cold]
fn new<P: Protocol<Req>, Req>(request: &Req, call: &Call<P, Req>) -> Box<Span> {
    let (names, resends) = (call.state().names(), call.report.attempts);
    let span = tracing::info_span!(
        target: "seawall::attempt",
        "attempt",
        otel.kind = "client",
        otel.status_code = Empty,
        peer.service = names.dependency.as_deref(),
        seawall.operation = names.operation.as_deref(),
        server.address = names.address.as_ref().map(|(host, _)| &**host),
        server.port = names.address.as_ref().map(|(_, port)| *port),
        http.request.method = Empty,
        http.request.resend_count = (resends > 0).then_some(resends),
        http.response.status_code = Empty,
        rpc.grpc.status_code = Empty,
        "error.type" = Empty,
    );
    call.protocol.describe(request, &span);
    Box::new(span)
}

#[cold]
pub(super) fn record<P: Protocol<Req>, Req>(
    span: &Span,
    outcome: &Outcome<P::Response>,
    call: &Call<P, Req>,
) {
    let kind = call.kind_of(outcome);
    match kind {
        ErrorKind::HttpStatus(status) => span.record("http.response.status_code", status),
        ErrorKind::GrpcStatus(code) => span.record("rpc.grpc.status_code", code),
        _ => span,
    };
    if !outcome.verdict.is_final_answer() {
        span.record("error.type", kind.as_str()).record("otel.status_code", "ERROR");
    }
}
