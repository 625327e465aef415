//! Sends one attempt of a call, and judges how it ended.

use std::task::Poll;

use seawall_core::latency::had_full_timeout;
use seawall_core::{Health, Nanos, Time, Verdict};

use super::{Call, Outcome};
use crate::event::EventKind;
use crate::protocol::{Phase, Protocol, Replay, Safety, Stamp};
use crate::scope::{Enclosing, Feedback, Scope};
use crate::{BoxError, Error, ErrorKind};

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// Writes the time left into the request. `false` if there is none.
    #[inline(always)]
    pub(super) fn stamp(&mut self, request: &mut Req) -> bool {
        let remaining = self.nanos_left();
        let is_deadline_layer = self.body_cutoff.is_some();
        let is_stale = self.has_waited || self.report.attempts > 0;
        let (deadline, is_told) = (self.deadline(), self.cutoff.is_set() && !self.intent.streaming);
        let progress = self.held.upload.as_ref().map(|upload| upload.progress());
        let fixed =
            (is_told && deadline.fixed().is_set()).then(|| self.now().until(deadline.fixed_at));
        let stamp = Stamp {
            is_renewable: deadline.is_renewable(),
            fixed,
            is_uploading: progress.is_some_and(|progress| progress.phase != Phase::Ended),
            remaining: Some(remaining.duration()).filter(|_| is_told),
            effective: is_deadline_layer.then_some(&self.held.lane.effective),
            previous_attempts: self.report.attempts,
        };
        remaining != Nanos::ZERO
            && (!(is_deadline_layer || is_stale) || self.protocol.stamp(request, stamp))
    }

    /// The saved request, to send again. `None` if its body outgrew what can be recorded.
    pub(crate) fn restore_whole(&mut self) -> Option<Req>
    where
        P: Replay<Req>,
    {
        self.saved.as_mut().filter(|saved| P::is_whole(saved)).and_then(P::restore)
    }

    /// Hands the request to the inner service through `send`.
    #[inline(always)]
    pub(super) fn send<T>(&mut self, send: impl FnOnce() -> T) -> T {
        self.nested_spent = false;
        self.start_stopwatch();
        let (sent, feedback) = self.run_beneath(
            if self.is_retried { Enclosing::Attempting } else { Enclosing::Calling },
            self.clock,
            send,
        );
        self.take_feedback(feedback);
        sent
    }

    /// Polls something beneath this call, which then sees its deadline.
    #[inline(always)]
    pub(crate) fn poll_beneath<T>(&mut self, poll: impl FnOnce() -> T) -> (T, Feedback) {
        let enclosing = if self.is_expired() { Enclosing::Expiring } else { Enclosing::Polling };
        let polled = self.run_beneath(enclosing, None, poll);
        self.forget_time();
        polled
    }

    #[inline(always)]
    pub(super) fn take_feedback(&mut self, feedback: Feedback) {
        self.nested_spent |= feedback.spent;
        if feedback.held_back {
            self.held.sent_at = None;
        }
    }

    /// Notes that the dependency has the request, if anything will ask how long it has had it.
    #[inline(always)]
    pub(super) fn start_stopwatch(&mut self) {
        if self.held.sent_at.is_none() && (self.held.permit.is_some() || self.cutoff.is_set()) {
            self.held.sent_at = Some(self.now());
        }
    }

    #[inline(always)]
    fn run_beneath<T>(
        &mut self,
        enclosing: Enclosing,
        now: Option<Time>,
        work: impl FnOnce() -> T,
    ) -> (T, Feedback) {
        let cutoff = self.deadline();
        let _entered = self.extra(|extras| &extras.span).map(enter);
        Scope { cutoff, patience: self.held.patience, now, enclosing, ..Scope::EMPTY }.run(work)
    }

    #[inline(always)]
    pub(super) fn is_expired(&mut self) -> bool {
        let fired = self.fired;
        fired.is_some_and(|fired| fired >= self.deadline().at)
    }

    /// Classifies a result. A response that an inner layer has seen brings its own report.
    #[inline(always)]
    pub(crate) fn judge(&self, result: Result<P::Response, BoxError>) -> Outcome<P::Response> {
        match result {
            Ok(response) => {
                let mut verdict = self.protocol.judge(&response, self.settings());
                let report = self.protocol.report(&response);
                let attempts = report.map_or(1, |report| report.attempts);
                verdict.effect = report.map_or(verdict.effect, |report| report.effect);
                Outcome { result: Ok(response), verdict, attempts }
            }
            Err(error) => {
                let returned_by =
                    error.downcast_ref::<Error>().and_then(|error| error.0.returned_by);
                let is_next_layer =
                    returned_by.is_some() && returned_by == self.types.map(|[_, inner]| inner);
                Outcome::failed(self.protocol.judge_error(error, is_next_layer))
            }
        }
    }

    /// Takes the inner service's result as the outcome of the current attempt.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        result: Result<P::Response, BoxError>,
        slot: &mut Poll<Outcome<P::Response>>,
    ) {
        *slot = Poll::Ready(self.judge(result));
        if let Poll::Ready(outcome) = slot {
            if !outcome.verdict.is_final_answer() {
                self.weigh_failure(outcome);
            } else if self.report.effect == seawall_core::Effect::Unknown {
                self.reconsider(outcome);
            }
            self.count(outcome);
        }
    }

    #[inline(always)]
    fn count(&mut self, outcome: &Outcome<P::Response>) {
        self.report.attempts = self.report.attempts.saturating_add(outcome.attempts);
        self.report.effect = self.report.effect.max(outcome.verdict.effect);
        self.close_span(outcome);
    }

    #[cold]
    fn reconsider(&mut self, outcome: &mut Outcome<P::Response>) {
        let (Ok(response), Some(saved), false) =
            (&outcome.result, &self.saved, self.intent.safety == Safety::Read)
        else {
            return;
        };
        match self.protocol.reconsider(response, saved, self.intent.safety) {
            Some(Ok(verdict)) => outcome.verdict = verdict,
            Some(Err(error)) => *outcome = Outcome::failed(error),
            None => {}
        }
    }

    /// Corrects a verdict with what only the call knows: whose fault the failure may really be.
    #[cold]
    fn weigh_failure(&mut self, outcome: &mut Outcome<P::Response>) {
        let is_our_timeout =
            matches!(outcome.kind(&self.protocol), ErrorKind::Timeout(_)) && !self.intent.inbound;
        if outcome.verdict.expired && !is_our_timeout {
            if self.remaining().is_zero() {
                // Another timer on the same deadline beat ours.
                *outcome = self.timeout(true);
            } else if self.was_cut_short_by_caller() {
                outcome.verdict.health = Health::Neutral;
            }
        }
        if self.held.upload.as_ref().is_some_and(|upload| upload.is_broken())
            && outcome.result.is_err()
        {
            outcome.verdict = Verdict::NEUTRAL;
        }
        if let (Err(error), Some(saved), false) =
            (&outcome.result, &self.saved, self.intent.safety == Safety::Read)
        {
            self.protocol.prove(saved, error, &mut outcome.verdict);
        }
        self.turnovers.count(&mut outcome.verdict);
        outcome.verdict.spent |= self.nested_spent;
    }

    /// Whether the attempt had less than the configured time, and used most of what it had.
    fn was_cut_short_by_caller(&mut self) -> bool {
        let Some(sent_at) = self.held.sent_at else { return false };
        let allowed = sent_at.until(self.deadline().at);
        !had_full_timeout(allowed.into(), self.held.patience)
            && self.now().since(sent_at) >= allowed / 2
    }

    /// Gives up waiting, and makes that the outcome of the current attempt.
    #[cold]
    pub(super) fn expire(&mut self, was_sent: bool) -> Outcome<P::Response> {
        let outcome = self.timeout(was_sent);
        self.count(&outcome);
        outcome
    }

    fn timeout(&mut self, was_sent: bool) -> Outcome<P::Response> {
        let now = self.now();
        let mut verdict = if was_sent {
            Verdict::TRANSIENT.with_health(self.held.health_of_silence(now))
        } else {
            Verdict::REFUSED
        };
        verdict.expired = true;
        verdict.spent = was_sent && self.nested_spent;
        let limit = self.deadline().limit;
        self.emit(EventKind::TimedOut { limit });
        let error = Error::of(ErrorKind::Timeout(limit), verdict);
        Outcome { attempts: u32::from(was_sent), ..Outcome::failed(error) }
    }
}

#[cold]
fn enter(span: &tracing::Span) -> tracing::span::Entered<'_> {
    span.enter()
}
