//! A response body that is still part of its call.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::{Body as _, Frame, SizeHint};
use seawall_core::{Effect, Health, Nanos, Time, Verdict};

use super::{Body, Polled};
use crate::clock::{self, Timer};
use crate::deadline::{Due, Feedback};
use crate::event::EventKind;
use crate::http::classifier::Classifier;
use crate::http::grpc;
use crate::state::Permits;
use crate::{Error, ErrorKind, TimeLimit, cause};

const LONG_TRANSFER: Duration = Duration::from_secs(1);

/// Keeps the call's deadline, slots and circuit permit until the body ends, fails or is dropped.
pub(super) struct Watched {
    body: Body,
    permits: Permits,
    terms: Terms,
    timer: Timer,
    /// Since when the reader has been waiting for the next frame.
    stalled_since: Option<Time>,
    first_stall: Option<Time>,
    /// The last frame or error, kept for the next read if the deadline passed while nobody was
    /// reading.
    unreported: Option<Box<Result<Frame<bytes::Bytes>, Error>>>,
}

pub(crate) struct Terms {
    pub(crate) due: Due,
    /// The longest wait for a frame, and the setting that it comes from.
    pub(crate) silence: (Duration, TimeLimit),
    /// The layer that made these terms enforces a deadline.
    pub(crate) is_timed: bool,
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
    pub(super) fn new(body: Body, permits: Permits, terms: Terms) -> Self {
        Self {
            body,
            permits,
            terms,
            timer: Timer::default(),
            stalled_since: None,
            first_stall: None,
            unreported: None,
        }
    }

    #[inline]
    pub(super) fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.unreported.is_none()
    }

    #[inline]
    pub(super) fn size_hint(&self) -> SizeHint {
        if self.unreported.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }

    pub(super) fn holds_slot(&self) -> bool {
        !self.permits.slots.is_empty() || self.body.holds_slot()
    }

    /// Whether it must be watched by a timer, so as not to keep other calls waiting if it is never read.
    #[inline]
    pub(super) fn needs_reclaiming(&self) -> bool {
        self.terms.is_timed && self.holds_slot()
    }

    /// When [`reclaim`](Self::reclaim) is due, if the body has been left alone since `read_at`.
    pub(super) fn reclaim_at(&self, read_at: Time, is_awaited: bool) -> Time {
        let (silence, timeout) = (self.terms.silence.0, self.permits.configured_timeout.duration());
        // A reader that is waiting for a quiet stream has not left it alone.
        let longest = if is_awaited { silence } else { silence.min(timeout) };
        self.terms.due.at.min(if self.holds_slot() { read_at + longest } else { Time::NEVER })
    }

    /// Ends the body if its deadline has passed. Otherwise its reader has only paused, so it gives
    /// up its slots and can still be read.
    pub(super) fn reclaim(&mut self, due: Time) {
        if due < self.terms.due.at {
            self.release_slots();
        } else if let Poll::Ready(Some(last)) = self.cut(self.terms.due.limit) {
            self.unreported = Some(Box::new(last));
        }
    }

    pub(super) fn release_slots(&mut self) {
        self.permits.release_slots();
        self.body.release_slots();
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        if let Some(last) = self.unreported.take() {
            return Poll::Ready(Some(*last));
        }
        let Poll::Ready(next) = self.body.poll_next(cx) else { return self.poll_stalled(cx) };
        let next = match (&self.permits.in_flight, next) {
            (Some(call), Some(Ok(frame))) => {
                Some(Ok(frame.map_data(|data| call.until_written(data))))
            }
            (_, next) => next,
        };
        match &next {
            Some(Ok(frame)) => match frame.trailers_ref() {
                Some(trailers) if self.terms.classifier.grpc => {
                    let verdict = self.terms.classifier.trailers(trailers);
                    self.end(if verdict.expired { self.health_of_stall() } else { verdict.health });
                }
                Some(_) => self.end(Health::Success),
                None if self.body.is_end_stream() => self.end(Health::Success),
                // A body that never has to wait would otherwise never meet its deadline.
                None if self.is_overdue() => return self.cut(self.terms.due.limit),
                None => self.stalled_since = None,
            },
            // The peer's timer on the same deadline may reset the stream before ours fires.
            Some(Err(_)) if self.is_overdue() => return self.cut(self.terms.due.limit),
            Some(Err(error)) => return self.fail(error.clone()),
            None => self.end(Health::Success),
        }
        Poll::Ready(next)
    }

    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut since = *self.stalled_since.get_or_insert_with(clock::now);
        // Only a long transfer extends an enclosing call's deadline. If every short body did, that
        // call might never time out.
        if since.since(*self.first_stall.get_or_insert(since)) >= LONG_TRANSFER {
            Feedback::report_progress(since);
        }
        // A server may well say nothing while it is still being sent the request.
        let sent_at = self.permits.upload.as_ref().and_then(|upload| upload.progress().moved_at);
        since = sent_at.map_or(since, |sent_at| since.max(sent_at));
        let (mut due, (silence, limit)) = (self.terms.due, self.terms.silence);
        due.tighten(since + silence, limit);
        ready!(self.timer.poll_until(due.at, cx));
        if self.permits.upload.as_ref().and_then(|upload| upload.progress().moved_at) > Some(since)
        {
            return self.poll_stalled(cx);
        }
        self.cut(due.limit)
    }

    fn is_overdue(&self) -> bool {
        self.terms.due.is_set() && clock::now() >= self.terms.due.at
    }

    /// A long silence is the dependency's fault only if it had promised a certain length. Any
    /// other body may be a quiet stream, such as a watch, which we cut through no fault of its own.
    fn health_of_stall(&self) -> Health {
        let now = clock::now();
        let silence = self
            .stalled_since
            .map_or(Duration::ZERO, |since| now.since(since).min(self.permits.ran(now).duration()));
        let is_owed = self.body.size_hint().exact().is_some() && !self.terms.classifier.grpc;
        let is_fault = is_owed && silence >= self.permits.configured_timeout.duration() / 2;
        if is_fault { Health::Failure } else { Health::Neutral }
    }

    #[cold]
    fn cut(&mut self, limit: TimeLimit) -> Polled {
        self.permits.state.emit(EventKind::TimedOut { limit });
        let mut verdict = Verdict::TRANSIENT.with_health(self.health_of_stall());
        verdict.expired = true;
        self.fail(Error::of(ErrorKind::Timeout(limit), verdict))
    }

    #[cold]
    fn fail(&mut self, mut error: Error) -> Polled {
        // A gRPC server cancels the stream when the deadline that we sent it passes.
        let is_cancelled = self.terms.classifier.grpc
            && error.cause::<h2::Error>().and_then(h2::Error::reason) == Some(h2::Reason::CANCEL);
        let callers_fault = self.permits.upload.as_ref().is_some_and(|upload| upload.is_broken());
        self.end(if callers_fault || is_cancelled {
            Health::Neutral
        } else {
            error.verdict().health
        });
        self.body = Body::empty();
        error.0.in_body = true;
        error.0.verdict.effect = Effect::Unknown;
        error.0.verdict.turnover = None;
        error.0.names.get_or_insert_with(|| self.permits.state.names().clone());

        Poll::Ready(Some(match self.terms.role {
            _ if !self.terms.classifier.grpc => Err(error),
            Role::Client => Err(grpc::with_status(error)),
            // To a gRPC caller an error would be a stream reset, which says nothing of why. In a
            // proxy, the reason is the error of the call that the body came from.
            Role::Server => {
                let innermost = cause::chain(&error).filter_map(cause::Dyn::downcast_ref).last();
                Ok(Frame::trailers(grpc::status_headers(innermost.unwrap_or(&error))))
            }
        }))
    }

    fn end(&mut self, health: Health) {
        self.permits.settle(health, Nanos::ZERO);
        self.permits.end();
        self.terms.due = Due::NEVER;
        self.timer.stop();
    }
}
