//! Reads a response whole, so that a failure in its body counts as the attempt's.

use std::task::{Context, Poll, ready};

use http::Response;
use seawall_core::{Health, Verdict};

use super::classifier::Classifier;
use super::response::is_event_stream;
use crate::protocol::Intent;
use crate::{Body, Error, ErrorKind, Settings};

/// The most that is read for a validator when `buffer_response` is not set.
const DEFAULT_CAP: usize = 1024 * 1024;

#[inline]
pub(super) fn cap(
    classifier: &Classifier,
    response: &Response<Body>,
    settings: &Settings,
    intent: &Intent,
) -> Option<usize> {
    let cap = settings.buffer_response.or(classifier.validator().map(|_| DEFAULT_CAP))?;
    (response.status().is_success() && !intent.streaming && !is_event_stream(response))
        .then_some(cap)
}

pub(super) fn poll(
    classifier: &Classifier,
    response: &mut Response<Body>,
    cap: usize,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Error>> {
    let whole = ready!(response.body_mut().poll_whole(cap, cx))?;
    let is_success = || classifier.response_and_trailers(response).is_final_answer();
    Poll::Ready(match (classifier.validator().filter(|_| is_success()), whole) {
        (None, _) => Ok(()),
        (Some(validate), Some(body)) => validate(response.headers(), &body).into_result(),
        (Some(_), None) => Err(Error::after_attempt(
            ErrorKind::TooLarge,
            Verdict::PERMANENT.with_health(Health::Neutral),
        )),
    })
}
