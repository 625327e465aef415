//! A response body that is still part of its call.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use http_body::{Body as _, Frame};
use seawall_core::{Effect, Health, Nanos, Time, Verdict};

use super::{Body, Polled};
use crate::clock::{self, Timer};
use crate::dependency::Held;
use crate::event::EventKind;
use crate::http::classifier::Classifier;
use crate::scope::Cutoff;
use crate::{Error, ErrorKind, TimeLimit, grpc};

/// Keeps the call's deadline, slots and circuit permit until the body ends, fails or is dropped.
pub(super) struct Watched {
    body: Body,
    held: Held,
    terms: Terms,
    timer: Timer,
    /// Since when the reader has been waiting for the next frame.
    stalled_since: Option<Time>,
}

pub(crate) struct Terms {
    pub(crate) cutoff: Cutoff,
    /// The longest wait for a frame.
    pub(crate) idle: Duration,
    pub(crate) classifier: Classifier,
    pub(crate) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

impl Watched {
    #[inline]
    pub(super) fn new(body: Body, held: Held, terms: Terms) -> Self {
        Self { body, held, terms, timer: Timer::default(), stalled_since: None }
    }

    #[inline]
    pub(super) fn body(&self) -> &Body {
        &self.body
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        let Poll::Ready(next) = self.body.poll_next(cx) else { return self.poll_stalled(cx) };
        let next = match (&self.held.in_flight, next) {
            (Some(call), Some(Ok(frame))) => {
                Some(Ok(frame.map_data(|data| call.until_written(data))))
            }
            (_, next) => next,
        };
        match &next {
            Some(Ok(frame)) => match frame.trailers_ref() {
                Some(trailers) if self.terms.classifier.grpc => {
                    let verdict = self.terms.classifier.response(StatusCode::OK, trailers);
                    self.end(if verdict.expired { self.health_of_stall() } else { verdict.health });
                }
                Some(_) => self.end(Health::Success),
                None if self.body.is_end_stream() => self.end(Health::Success),
                // A body that never has to wait would otherwise never meet its deadline.
                None if self.is_overdue() => return self.cut(self.terms.cutoff.limit),
                None => self.stalled_since = None,
            },
            // The peer's timer on the same deadline may reset the stream before ours fires.
            Some(Err(_)) if self.is_overdue() => return self.cut(self.terms.cutoff.limit),
            Some(Err(error)) => return self.fail(error.clone()),
            None => self.end(Health::Success),
        }
        Poll::Ready(next)
    }

    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut cutoff = self.terms.cutoff;
        cutoff.tighten(
            *self.stalled_since.get_or_insert_with(clock::now) + self.terms.idle,
            TimeLimit::Idle,
        );
        ready!(self.timer.poll_until(cutoff.at, cx));
        self.cut(cutoff.limit)
    }

    fn is_overdue(&self) -> bool {
        self.terms.cutoff.is_set() && clock::now() >= self.terms.cutoff.at
    }

    /// A long download or a slow reader is no fault of the dependency. A long silence is.
    fn health_of_stall(&self) -> Health {
        let now = clock::now();
        let silence = self
            .stalled_since
            .map_or(Duration::ZERO, |since| now.since(since).min(self.held.ran(now).duration()));
        if silence >= self.held.patience.duration() / 2 { Health::Failure } else { Health::Neutral }
    }

    #[cold]
    fn cut(&mut self, limit: TimeLimit) -> Polled {
        self.held.lane.emit(EventKind::TimedOut { limit });
        let mut verdict = Verdict::TRANSIENT.with_health(self.health_of_stall());
        verdict.expired = true;
        self.fail(Error::of(ErrorKind::Timeout(limit), verdict))
    }

    #[cold]
    fn fail(&mut self, mut error: Error) -> Polled {
        let callers_fault = self.held.upload.as_ref().is_some_and(|upload| upload.is_broken());
        self.end(if callers_fault { Health::Neutral } else { error.verdict().health });
        self.body = Body::empty();
        error.0.in_body = true;
        error.0.verdict.effect = Effect::Unknown;
        error.0.names.get_or_insert_with(|| self.held.lane.names().clone());

        let is_timeout = matches!(error.kind(), ErrorKind::Timeout(_));
        Poll::Ready(Some(match self.terms.role {
            _ if !self.terms.classifier.grpc => Err(error),
            // To a gRPC caller an error would be a stream reset, which says nothing of why.
            Role::Server if is_timeout => Ok(Frame::trailers(grpc::status_headers(&error))),
            Role::Server | Role::Client => Err(grpc::with_status(error)),
        }))
    }

    fn end(&mut self, health: Health) {
        self.held.settle(health, Nanos::ZERO);
        self.held.end();
        self.terms.cutoff = Cutoff::NEVER;
        self.timer.stop();
    }
}
