//! Why a handler was not run, and how a caller is told.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use seawall::{Body, Effect};

/// Why a keyed request got neither a run of its handler nor a recorded result.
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
}

impl Refusal {
    /// Its HTTP status and its gRPC code.
    fn codes(self) -> (StatusCode, u16) {
        const INVALID_ARGUMENT: u16 = 3;
        const ALREADY_EXISTS: u16 = 6;
        const FAILED_PRECONDITION: u16 = 9;
        const ABORTED: u16 = 10;
        const UNAVAILABLE: u16 = 14;
        match self {
            Self::MissingKey | Self::BadKey | Self::MissingScope | Self::BrokenBody => {
                (StatusCode::BAD_REQUEST, INVALID_ARGUMENT)
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, INVALID_ARGUMENT),
            Self::Mismatch => (StatusCode::UNPROCESSABLE_ENTITY, INVALID_ARGUMENT),
            Self::Running => (StatusCode::CONFLICT, ABORTED),
            Self::Unknown => (StatusCode::CONFLICT, FAILED_PRECONDITION),
            Self::Gone => (StatusCode::GONE, ALREADY_EXISTS),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, UNAVAILABLE),
        }
    }

    pub(super) fn response(self, is_grpc: bool) -> Response<Body> {
        let (status, code) = self.codes();
        let will_pass = matches!(self, Self::Running | Self::Unavailable);
        let response = if is_grpc {
            Response::builder()
                .header(CONTENT_TYPE, "application/grpc")
                .header("grpc-status", code)
                .header("grpc-message", self.to_string())
                .header("grpc-retry-pushback-ms", if will_pass { 1000 } else { -1 })
                .body(Body::empty())
        } else {
            let effect = match self {
                Self::Running | Self::Unknown | Self::Unavailable => Effect::Unknown,
                Self::Gone => Effect::Applied,
                _ => Effect::NotApplied,
            };
            let problem = serde_json::json!({
                "type": "about:blank",
                "title": status.canonical_reason(),
                "status": status.as_u16(),
                "detail": self.to_string(),
                "effect": effect.as_str(),
            });
            let advice =
                if will_pass { (RETRY_AFTER.as_str(), "1") } else { ("x-should-retry", "false") };
            Response::builder()
                .status(status)
                .header(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"))
                .header(advice.0, advice.1)
                .body(problem.to_string().into())
        };
        // Every part is one of our own constants.
        response.unwrap_or_default()
    }
}

/// Both the IETF draft's keys and Stripe's.
pub(super) fn check_key(key: &str) -> Result<(), Refusal> {
    let is_valid =
        (1..=255).contains(&key.len()) && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_valid { Ok(()) } else { Err(Refusal::BadKey) }
}
