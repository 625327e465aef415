//! Why a handler was not run, and how a caller is told.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use seawall::{Body, Effect};

/// Why a keyed request got neither a result from its handler nor a recorded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// 400.
    #[error("This request needs an Idempotency-Key.")]
    MissingKey,
    /// 400.
    #[error("An Idempotency-Key must be given once, with 1 to 255 printable ASCII characters.")]
    BadKey,
    /// 400.
    #[error("A request with an Idempotency-Key must say who its caller is.")]
    MissingScope,
    /// 400.
    #[error("The request body could not be read.")]
    BrokenBody,
    /// 413.
    #[error("The body is too long for a request with an Idempotency-Key.")]
    TooLarge,
    /// 422.
    #[error("This Idempotency-Key was used for a different request.")]
    Mismatch,
    /// 409, with `Retry-After`.
    #[error("A request with this Idempotency-Key is still running.")]
    Running,
    /// 409, with `Retry-After`. The key is unknown, and another try may recover it.
    #[error("A request with this Idempotency-Key was interrupted. Send it again to finish it.")]
    Interrupted,
    /// 409.
    #[error(
        "A request with this Idempotency-Key may have been applied, and must be resolved first."
    )]
    Unknown,
    /// 410.
    #[error("A request with this Idempotency-Key has completed, and its result is not kept.")]
    Gone,
    /// 503, with `Retry-After`.
    #[error("The request cannot be recorded for now, so it was not run.")]
    Unavailable,
    /// 500. A layer inside another has a setting that only the outer one can apply.
    #[error("The service is misconfigured.")]
    Misconfigured,
}

/// A refusal, and what is known of the key's effect.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refused {
    pub(super) refusal: Refusal,
    pub(super) effect: Effect,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        // The effect speaks for the key, which an earlier request may have run. Only a request that
        // has no usable key is sure to have no such past.
        let has_no_key = matches!(refusal, Refusal::MissingKey | Refusal::BadKey);
        Self { refusal, effect: if has_no_key { Effect::NotApplied } else { Effect::Unknown } }
    }
}

impl Refusal {
    /// Its HTTP status, its gRPC code and its name in metrics.
    fn codes(self) -> (StatusCode, u16, &'static str) {
        const INVALID_ARGUMENT: u16 = 3;
        const ALREADY_EXISTS: u16 = 6;
        const FAILED_PRECONDITION: u16 = 9;
        const ABORTED: u16 = 10;
        const INTERNAL: u16 = 13;
        const UNAVAILABLE: u16 = 14;
        match self {
            Self::MissingKey | Self::BadKey | Self::MissingScope | Self::BrokenBody => {
                (StatusCode::BAD_REQUEST, INVALID_ARGUMENT, "invalid")
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, INVALID_ARGUMENT, "invalid"),
            Self::Mismatch => (StatusCode::UNPROCESSABLE_ENTITY, INVALID_ARGUMENT, "mismatch"),
            Self::Running => (StatusCode::CONFLICT, ABORTED, "running"),
            Self::Interrupted => (StatusCode::CONFLICT, ABORTED, "unknown"),
            Self::Unknown => (StatusCode::CONFLICT, FAILED_PRECONDITION, "unknown"),
            Self::Gone => (StatusCode::GONE, ALREADY_EXISTS, "gone"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, UNAVAILABLE, "unavailable"),
            Self::Misconfigured => (StatusCode::INTERNAL_SERVER_ERROR, INTERNAL, "misconfigured"),
        }
    }

    pub(super) fn label(self) -> &'static str {
        self.codes().2
    }
}

impl Refused {
    pub(super) fn response(self, is_grpc: bool) -> Response<Body> {
        let Self { refusal, effect } = self;
        let (status, code, _) = refusal.codes();
        let will_pass =
            matches!(refusal, Refusal::Running | Refusal::Interrupted | Refusal::Unavailable);
        if is_grpc {
            let response = Response::builder()
                .header(CONTENT_TYPE, "application/grpc")
                .header("grpc-status", code)
                .header("grpc-message", refusal.to_string())
                .header("grpc-retry-pushback-ms", if will_pass { 1000 } else { -1 })
                .body(Body::empty());
            // Every part is one of our own constants, so building it cannot fail.
            let mut response = response.unwrap_or_default();
            seawall::http::state_effect(response.headers_mut(), effect);
            return response;
        }
        let mut response = seawall::http::problem(status, &refusal.to_string(), effect);
        if will_pass {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}
