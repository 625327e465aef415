//! A response body that is still part of its call.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::{Body as _, Frame, SizeHint};
use seawall_core::{Effect, Health, Nanos, Time, Verdict};

use super::{Body, Polled};
use crate::clock::{self, Timer};
use crate::dependency::Held;
use crate::event::EventKind;
use crate::http::classifier::Classifier;
use crate::scope::Cutoff;
use crate::{Error, ErrorKind, TimeLimit, cause, grpc};

/// Keeps the call's deadline, slots and circuit permit until the body ends, fails or is dropped.
pub(super) struct Watched {
    body: Body,
    held: Held,
    terms: Terms,
    timer: Timer,
    /// Since when the reader has been waiting for the next frame.
    stalled_since: Option<Time>,
    /// The deadline passed while nobody was reading, and this is what the reader gets next.
    unreported: Option<Box<Result<Frame<bytes::Bytes>, Error>>>,
}

pub(crate) struct Terms {
    pub(crate) cutoff: Cutoff,
    /// The longest wait for a frame, and the setting that it comes from.
    pub(crate) silence: (Duration, TimeLimit),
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
        Self { body, held, terms, timer: Timer::default(), stalled_since: None, unreported: None }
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
        !self.held.slots.is_empty() || self.body.holds_slot()
    }

    /// Whether other calls could be kept waiting past its time limits, if it were never read.
    #[inline]
    pub(super) fn needs_reclaiming(&self) -> bool {
        (self.terms.cutoff.is_set() || self.terms.silence.0 != Duration::MAX) && self.holds_slot()
    }

    /// When [`reclaim`](Self::reclaim) is due, if the body has been left alone since `read_at`.
    pub(super) fn reclaim_at(&self, read_at: Time) -> Time {
        let idle_at = if self.holds_slot() { read_at + self.terms.silence.0 } else { Time::NEVER };
        self.terms.cutoff.at.min(idle_at)
    }

    /// Ends the body if its deadline has passed. Otherwise its reader has only paused, so it gives
    /// up its slots and can still be read.
    pub(super) fn reclaim(&mut self, due: Time) {
        if due < self.terms.cutoff.at {
            self.release_slots();
        } else if let Poll::Ready(Some(last)) = self.cut(self.terms.cutoff.limit) {
            self.unreported = Some(Box::new(last));
        }
    }

    pub(super) fn release_slots(&mut self) {
        self.held.release_slots();
        self.body.release_slots();
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        if let Some(last) = self.unreported.take() {
            return Poll::Ready(Some(*last));
        }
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
                    let verdict = self.terms.classifier.trailers(trailers);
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
        let mut since = *self.stalled_since.get_or_insert_with(clock::now);
        // A server may well say nothing while it is still being sent the request.
        let sent_at = self.held.upload.as_ref().and_then(|upload| upload.progress().moved_at);
        since = sent_at.map_or(since, |sent_at| since.max(sent_at));
        let (mut cutoff, (silence, limit)) = (self.terms.cutoff, self.terms.silence);
        cutoff.tighten(since + silence, limit);
        ready!(self.timer.poll_until(cutoff.at, cx));
        if self.held.upload.as_ref().and_then(|upload| upload.progress().moved_at) > Some(since) {
            return self.poll_stalled(cx);
        }
        self.cut(cutoff.limit)
    }

    fn is_overdue(&self) -> bool {
        self.terms.cutoff.is_set() && clock::now() >= self.terms.cutoff.at
    }

    /// A long silence is the dependency's fault only if it had promised a certain length. Any
    /// other body may be a quiet stream, such as a watch, which we cut through no fault of its own.
    fn health_of_stall(&self) -> Health {
        let now = clock::now();
        let silence = self
            .stalled_since
            .map_or(Duration::ZERO, |since| now.since(since).min(self.held.ran(now).duration()));
        let is_owed = self.body.size_hint().exact().is_some() && !self.terms.classifier.grpc;
        let is_fault = is_owed && silence >= self.held.patience.duration() / 2;
        if is_fault { Health::Failure } else { Health::Neutral }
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
        // A gRPC server cancels the stream when the deadline that we sent it passes.
        let is_cancelled = self.terms.classifier.grpc
            && error.cause::<h2::Error>().and_then(h2::Error::reason) == Some(h2::Reason::CANCEL);
        let callers_fault = self.held.upload.as_ref().is_some_and(|upload| upload.is_broken());
        self.end(if callers_fault || is_cancelled {
            Health::Neutral
        } else {
            error.verdict().health
        });
        self.body = Body::empty();
        error.0.in_body = true;
        error.0.verdict.effect = Effect::Unknown;
        error.0.verdict.turnover = None;
        error.0.names.get_or_insert_with(|| self.held.lane.names().clone());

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
        self.held.settle(health, Nanos::ZERO);
        self.held.end();
        self.terms.cutoff = Cutoff::NEVER;
        self.timer.stop();
    }
}
