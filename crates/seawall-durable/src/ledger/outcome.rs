//! What a handler's answer means for its key.

use http::{HeaderMap, Response};
use seawall::{Body, Effect, Error, Report};

use super::receipt::Outcome;
use super::{Settlement, encode_response};
use crate::text::{explain, quoting};
use crate::wire::{has_content_type, was_turned_away};

/// How a run ended, and why if it has no result.
pub(super) struct Conclusion {
    pub(super) settlement: Settlement,
    pub(super) cause: String,
}

impl Conclusion {
    pub(super) fn unknown(cause: impl Into<String>) -> Self {
        Self { settlement: Settlement::Unknown, cause: cause.into() }
    }

    /// For a handler that gave no answer to record. Only its own word can settle its key.
    pub(super) fn of_failure(declared: Option<Outcome>, cause: impl Into<String>) -> Self {
        let settlement = match declared {
            Some(Outcome::Completed) => Settlement::Answered(None),
            Some(Outcome::NotApplied) => Settlement::NotApplied,
            Some(Outcome::Unknown) | None => Settlement::Unknown,
        };
        Self { settlement, cause: cause.into() }
    }

    /// For a handler whose answer would be recorded as `result`.
    pub(super) fn of_answer(
        outcome: Outcome,
        result: Settlement,
        cause: impl Fn() -> String,
    ) -> Self {
        match outcome {
            Outcome::Completed => Self { settlement: result, cause: String::new() },
            Outcome::NotApplied | Outcome::Unknown => Self::of_failure(Some(outcome), cause()),
        }
    }

    pub(super) async fn of_response(
        response: &mut Response<Body>,
        declared: impl Fn() -> Option<Outcome>,
        max_result: usize,
    ) -> Self {
        let body = match read(response, max_result).await {
            Ok(body) => body,
            Err(error) => {
                let cause = format!("the handler's response broke off: {}", explain(&error));
                return Self::of_failure(declared(), cause);
            }
        };
        let (result, body) = (result_of(response, body.as_deref()), body.unwrap_or_default());
        let outcome = declared().unwrap_or_else(|| classify(response, &body));
        Self::of_answer(outcome, result, || describe(response, &body))
    }
}

/// A response as a key's result, whatever its status.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) async fn recordable(
    response: &mut Response<Body>,
    max_result: usize,
) -> Result<Settlement, Error> {
    let body = read(response, max_result).await?;
    Ok(result_of(response, body.as_deref()))
}

/// The whole body, unless it is too long to keep or is a stream that must not be held up.
async fn read(response: &mut Response<Body>, limit: usize) -> Result<Option<bytes::Bytes>, Error> {
    if has_content_type(response.headers(), "text/event-stream") {
        return Ok(None);
    }
    response.body_mut().peek(limit).await
}

fn result_of(response: &Response<Body>, body: Option<&[u8]>) -> Settlement {
    let (status, headers) = (response.status(), response.headers());
    let trailers = response.body().held_trailers();
    let recorded = body.map(|body| encode_response(status, headers, body, trailers));
    let is_success = if seawall::http::is_grpc(&http::Method::POST, headers) {
        grpc_code(response) == Some("0")
    } else {
        status.is_success()
    };
    if is_success { Settlement::Completed(recorded) } else { Settlement::Answered(recorded) }
}

/// Only a final answer is a result. A failure that may pass would otherwise be replayed for a day.
fn classify(response: &Response<Body>, body: &[u8]) -> Outcome {
    let (status, headers) = (response.status(), status_headers(response));
    let verdict = seawall::http::verdict(status, headers);
    let is_denied = matches!(status.as_u16(), 401 | 403 | 407)
        // These are PERMISSION_DENIED and UNAUTHENTICATED.
        || matches!(grpc_code(response), Some("7" | "16"));
    if is_denied || verdict.effect == Effect::NotApplied || says_not_applied(response, body) {
        return if was_turned_away(response) { Outcome::NotApplied } else { Outcome::Unknown };
    }
    // A proxy's report, or a ledger further on, may know that a refusal follows an attempt that
    // was lost.
    let is_in_doubt = status.is_client_error()
        && Report::of(response.extensions()).effect == Effect::Unknown
        || seawall::http::stated_effect(response.headers()) == Some(Effect::Unknown);
    if verdict.is_final_answer() && !is_in_doubt { Outcome::Completed } else { Outcome::Unknown }
}

/// Whether this is a Seawall server's refusal of a request whose handler never started.
fn says_not_applied(response: &Response<Body>, body: &[u8]) -> bool {
    if let Some(effect) = seawall::http::stated_effect(response.headers()) {
        return effect == Effect::NotApplied;
    }
    !response.status().is_success()
        && has_content_type(response.headers(), "application/problem+json")
        && serde_json::from_slice::<serde_json::Value>(body)
            .is_ok_and(|problem| problem["effect"] == Effect::NotApplied.as_str())
}

/// The headers or trailers that hold a gRPC status, or else the headers.
fn status_headers(response: &Response<Body>) -> &HeaderMap {
    let trailers = response.body().held_trailers();
    trailers.filter(|trailers| trailers.contains_key("grpc-status")).unwrap_or(response.headers())
}

fn grpc_code(response: &Response<Body>) -> Option<&str> {
    status_headers(response).get("grpc-status")?.to_str().ok()
}

fn describe(response: &Response<Body>, body: &[u8]) -> String {
    let status = response.status();
    match grpc_code(response) {
        Some(code) => {
            let message = status_headers(response).get("grpc-message");
            let cause = format!("the handler answered gRPC status {code}");
            quoting(cause, message.map_or(&[][..], |message| message.as_bytes()))
        }
        // The body of a client error may repeat the credential that it refuses.
        None if status.is_server_error() => quoting(format!("the handler answered {status}"), body),
        None => format!("the handler answered {status}"),
    }
}
