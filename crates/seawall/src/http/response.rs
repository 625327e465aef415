//! What clients and servers both do with a response.

use std::mem;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, Response, StatusCode};
use seawall_core::{Health, Nanos, Verdict};

use super::body::{Role, Terms};
use super::classifier::Classifier;
use super::headers::degraded;
use super::request;
use crate::deadline::Due;
use crate::http::grpc;
use crate::protocol::BodyTerms;
use crate::state::Permits;
use crate::{Body, Error, ErrorKind, Report, TimeLimit};

impl Report {
    /// The report on the response that has these extensions.
    ///
    /// ```
    /// # let response = http::Response::new(());
    /// let report = seawall::Report::of(response.extensions());
    /// if let Some(stop) = report.stop {
    ///     println!("gave up after {} attempts: {stop}", report.attempts);
    /// }
    /// ```
    #[must_use]
    pub fn of(extensions: &Extensions) -> &Self {
        // An uneventful call leaves none, which saves it three allocations.
        extensions.get().unwrap_or(const { &Self::UNEVENTFUL })
    }
}

/// The verdict on a response with an error status, for [`Error::for_status`].
#[derive(Clone)]
pub(super) struct Classified(pub(super) Verdict);

impl Error {
    /// An error for a response whose status is 400 or above, which keeps all that the layers knew:
    /// how it was classified, how many attempts it took, and whether it took effect.
    ///
    /// So a 404 that becomes an error is still an answer, which opens no circuit and is not hidden
    /// by a fallback.
    #[must_use]
    pub fn for_status(status: StatusCode, headers: &HeaderMap, extensions: &Extensions) -> Self {
        let report = Report::of(extensions);
        let verdict = match extensions.get() {
            Some(Classified(verdict)) => verdict.with_effect(report.effect),
            // Nothing is known of any earlier attempts, so even a refusal does not prove that the
            // call was not applied.
            None => {
                let verdict = super::verdict(status, headers);
                verdict.with_effect(verdict.effect.max(crate::Effect::Unknown))
            }
        };
        let mut error = Self::of(ErrorKind::HttpStatus(status.as_u16()), verdict);
        (error.0.attempts, error.0.stop) = (report.attempts, report.stop);
        error
    }
}

/// Leaves the report on the response, keeping what an inner layer reported and this one did not.
#[inline]
pub(super) fn annotate(response: &mut Response<Body>, report: &Report) {
    if *report != Report::UNEVENTFUL {
        merge_report(response, report);
    }
}

#[cold]
fn merge_report(response: &mut Response<Body>, report: &Report) {
    if let Some(degraded) = &report.degraded {
        degraded::write(response.headers_mut(), degraded);
    }
    let inner = Report::of(response.extensions());
    let merged = Report {
        stop: report.stop.or(inner.stop),
        degraded: report.degraded.as_ref().or(inner.degraded.as_ref()).cloned(),
        ..*report
    };
    response.extensions_mut().insert(merged);
}

pub(super) fn failure_kind(response: &Response<Body>) -> ErrorKind {
    let code = grpc::status_code(response.body().held_trailers().unwrap_or(response.headers()));
    code.map_or(ErrorKind::HttpStatus(response.status().as_u16()), ErrorKind::GrpcStatus)
}

#[inline]
pub(super) fn is_event_stream(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| request::is_event_stream(value.as_bytes()))
}

/// Puts the body under the call's deadline, and gives it what the call still holds.
#[inline]
pub(super) fn watch(
    response: &mut Response<Body>,
    permits: &mut Permits,
    terms: BodyTerms,
    classifier: &Classifier,
    role: Role,
) {
    // A gRPC server must end even a broken body with a status.
    let owes_status = role == Role::Server && classifier.grpc;
    let has_duties = terms.due.is_some() || !permits.is_empty() || owes_status;
    if !has_duties || http_body::Body::is_end_stream(response.body()) {
        return;
    }
    let is_stream = terms.streaming || is_event_stream(response);
    let is_settled = response.body().is_in_memory();
    // A stream may end hours later, which says little about the dependency's health, so its head
    // counts as the success. gRPC is the exception, because its status comes in the trailers.
    if is_settled || is_stream && !classifier.grpc {
        permits.settle(Health::Success, Nanos::ZERO);
    }
    let idle = (permits.state.settings().deadline.idle.or_max(), TimeLimit::Idle);
    let silence = terms.silence.map_or(Duration::MAX, Nanos::duration);
    let (due, silence) = match terms.due {
        Some(due) if !is_settled && !is_stream => (due, (silence, TimeLimit::Total)),
        Some(_) if !is_settled => (Due::NEVER, idle),
        _ => (Due::NEVER, (Duration::MAX, TimeLimit::Idle)),
    };
    let is_timed = terms.due.is_some();
    if due.is_set()
        || silence.0 != Duration::MAX
        || !permits.is_empty()
        || owes_status && !is_settled
        || is_timed && response.body().holds_slot()
    {
        let now = terms.now;
        let terms = Terms { due, silence, is_timed, classifier: classifier.clone(), role };
        *response.body_mut() =
            mem::take(response.body_mut()).watched(permits.hand_over(), terms, now);
    }
}
