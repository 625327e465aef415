//! Reads a response whole, so that a failure in its body counts as the attempt's.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Response;
use seawall_core::settings::RetrySettings;
use seawall_core::{Health, Nanos, Verdict};

use super::classifier::{Classifier, MAX_ERROR_BODY};
use super::response::is_event_stream;
use crate::request::Intent;
use crate::{Body, Error, ErrorKind, Settings};

/// The most that is read for a validator when `buffer_response` is not set.
const DEFAULT_LIMIT: usize = 1024 * 1024;

/// An error's status is worth more than its body, so a body that stalls is not waited for.
const ERROR_BODY_TIME: Duration = Duration::from_secs(1);

#[inline]
pub(super) fn limit(
    classifier: &Classifier,
    response: &Response<Body>,
    settings: &Settings,
    intent: &Intent,
) -> Option<(usize, Nanos)> {
    if classifier.reads_body(response.status()) {
        return Some((MAX_ERROR_BODY, ERROR_BODY_TIME.into()));
    }
    let limit = settings.buffer_response.or(classifier.validator().map(|_| DEFAULT_LIMIT))?;
    (response.status().is_success() && !intent.streaming && !is_event_stream(response))
        .then_some((limit, Nanos::MAX))
}

pub(super) fn poll(
    classifier: &Classifier,
    response: &mut Response<Body>,
    limit: usize,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Error>> {
    let whole = ready!(response.body_mut().poll_whole(limit, cx));
    if !response.status().is_success() {
        // The status still stands if its body broke off, and the caller meets that in reading it.
        return Poll::Ready(Ok(()));
    }
    let whole = whole?;
    let is_success = || classifier.response(response, &RetrySettings::default()).is_final_answer();
    Poll::Ready(match (classifier.validator().filter(|_| is_success()), whole) {
        (None, _) => Ok(()),
        (Some(validate), Some(body)) => validate(response.headers(), &body).into_result(),
        (Some(_), None) => Err(Error::after_attempt(
            ErrorKind::TooLarge,
            Verdict::PERMANENT.with_health(Health::Neutral),
        )),
    })
}
