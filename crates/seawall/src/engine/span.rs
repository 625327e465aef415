//! The span around each attempt.

use tracing::field::Empty;
use tracing::{Level, Span};

use super::{Call, Outcome};
use crate::ErrorKind;
use crate::protocol::Protocol;

impl<P: Protocol<Req>, Req> Call<P, Req> {
    #[inline(always)]
    pub(super) fn open_span(&mut self, request: &Req) {
        if tracing::span_enabled!(target: "seawall::attempt", Level::INFO) {
            self.extras().span = Some(self.new_span(request));
        }
    }

    /// The field names are OpenTelemetry's.
    #[cold]
    fn new_span(&self, request: &Req) -> Span {
        let (names, resends) = (self.held.lane.names(), self.report.attempts);
        let origin = self.held.lane.origin();
        let span = tracing::info_span!(
            target: "seawall::attempt",
            "attempt",
            otel.kind = "client",
            otel.status_code = Empty,
            peer.service = names.dependency.as_deref(),
            seawall.operation = names.operation.as_deref(),
            server.address = origin.map(|origin| &*origin.host),
            server.port = origin.map(|origin| origin.port),
            http.request.method = Empty,
            http.request.resend_count = (resends > 0).then_some(resends),
            http.response.status_code = Empty,
            rpc.grpc.status_code = Empty,
            "error.type" = Empty,
        );
        self.protocol.describe(request, &span);
        span
    }

    #[inline(always)]
    pub(super) fn close_span(&mut self, outcome: &Outcome<P::Response>) {
        if let Some(span) = self.take_extra(|extras| &mut extras.span) {
            self.record_outcome(&span, outcome);
        }
    }

    #[cold]
    fn record_outcome(&self, span: &Span, outcome: &Outcome<P::Response>) {
        let kind = outcome.kind(&self.protocol);
        match kind {
            ErrorKind::HttpStatus(status) => span.record("http.response.status_code", status),
            ErrorKind::GrpcStatus(code) => span.record("rpc.grpc.status_code", code),
            _ => span,
        };
        if !outcome.verdict.is_final_answer() {
            span.record("error.type", kind.as_str()).record("otel.status_code", "ERROR");
        }
    }
}
