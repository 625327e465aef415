//! What the stages of one call share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall_core::latency::had_full_timeout;
use seawall_core::settings::RetrySettings;
use seawall_core::{Effect, Health, Time, Verdict};

use super::{Entry, Outcome};
use crate::dependency::{Held, Lane};
use crate::event::EventKind;
use crate::protocol::{BodyTerms, Intent, Protocol, Replay, Safety, Stamp};
use crate::scope::{Cutoff, Enclosing, Feedback, Scope};
use crate::{BoxError, Error, ErrorKind, Report, Settings, SettingsError, TimeLimit, clock};

/// A deadline header that is this close to the deadline in force was written from it.
const SAME_DEADLINE: Duration = Duration::from_millis(1);

/// One logical call, across all its attempts.
pub struct Call<P: Protocol<Req>, Req> {
    pub(crate) protocol: P,
    pub(crate) held: Held,
    pub(crate) intent: Intent,
    pub(crate) report: Report,
    /// When the engine stops waiting. Stages tighten it on the way in and restore it on the way out.
    pub(crate) cutoff: Cutoff,
    /// When the response body must have ended. A deadline stage sets it.
    pub(crate) body_cutoff: Option<Cutoff>,
    /// The copy of the request that retries and fallbacks share.
    pub(crate) saved: Option<P::Saved>,
    /// The outcome for which a stage asked to go again.
    pub(crate) previous: Option<Box<Outcome<P::Response>>>,
    /// This is the next layer of an enclosing call, with nothing but plain middleware between.
    pub(super) is_next_layer: bool,
    /// A retry stage encloses this point, in this service or in a layer above.
    pub(crate) is_retried: bool,
    /// It has returned `Pending`, so time has passed.
    pub(crate) has_waited: bool,
    /// A call nested in the current attempt failed with its retries spent.
    nested_spent: bool,
    /// The clock, if it has been read since control last left this call.
    clock: Option<Time>,
    /// When a waiting stage wants another look.
    pub(super) wake_at: Time,
    /// The latest time for which a timer has fired.
    pub(super) fired: Option<Time>,
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    #[inline]
    pub(crate) fn new(protocol: P, lane: Arc<Lane>, mut intent: Intent) -> Self {
        let settings = lane.settings();
        intent.streaming |= settings.streaming;
        if settings.read_only {
            intent.safety = Safety::Read;
        } else if settings.idempotent {
            intent.safety = intent.safety.max(Safety::Idempotent);
        }

        let Scope { cutoff, patience, enclosing, .. } = Scope::current();
        let (cutoff, is_next_layer, is_retried, clock) = match enclosing {
            Enclosing::Calling { now, is_retried } => (cutoff, true, is_retried, now),
            _ => (Cutoff { limit: TimeLimit::Inherited, ..cutoff }, false, false, None),
        };
        Self {
            protocol,
            held: Held::new(lane, patience),
            intent,
            report: Report::UNSENT,
            cutoff,
            body_cutoff: None,
            saved: None,
            previous: None,
            is_next_layer,
            is_retried,
            has_waited: false,
            nested_spent: false,
            clock,
            wake_at: Time::NEVER,
            fired: None,
        }
    }

    /// Checks what the validator could not see, and gives a write its key.
    #[inline]
    pub(super) fn prepare(&mut self, request: &mut Req) -> Result<(), SettingsError> {
        if let Some(defect) = &self.held.lane.effective.defect {
            return Err(defect.clone());
        }
        if let Some(attempts) = self.intent.overridden(|overrides| overrides.attempts) {
            RetrySettings::validate_attempts(attempts)?;
        }
        self.held.upload = self.protocol.upload(request);
        let wants_key = self.settings().idempotency_keys && self.intent.safety != Safety::Read;
        if (wants_key || self.intent.has_key) && self.protocol.attach_key(request)? {
            self.intent.safety = self.intent.safety.max(Safety::Keyed);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        self.held.lane.settings()
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.held.lane.emit(kind);
    }

    /// The time. The clock is read once for all the stages that ask in a row.
    #[inline]
    pub(crate) fn now(&mut self) -> Time {
        *self.clock.get_or_insert_with(clock::now)
    }

    #[inline]
    pub(super) fn forget_time(&mut self) {
        self.clock = None;
    }

    #[inline]
    pub(crate) fn remaining(&mut self) -> Duration {
        if self.cutoff.is_set() { self.now().until(self.cutoff.at) } else { Duration::MAX }
    }

    /// `deadline.total`, or what the request put in its place.
    #[inline]
    pub(crate) fn total_timeout(&self) -> Duration {
        let configured = self.settings().deadline.total.or_max();
        self.intent.overridden(|overrides| overrides.total).unwrap_or(configured)
    }

    /// Allows at most `timeout` from now.
    #[inline]
    pub(crate) fn tighten(&mut self, timeout: Duration, limit: TimeLimit) {
        if timeout != Duration::MAX {
            let at = self.now() + timeout;
            self.cutoff.tighten(at, limit);
        }
    }

    /// Keeps to the timeout that the request itself carries, and returns when that ends.
    #[inline]
    pub(crate) fn heed(&mut self, request: Option<&Req>) -> Cutoff {
        let effective = &self.held.lane.effective;
        let Some(timeout) =
            request.and_then(|request| self.protocol.requested_timeout(request, effective))
        else {
            return Cutoff::NEVER;
        };
        let asked = Cutoff { at: self.now() + timeout, limit: TimeLimit::Inherited };
        let is_ours = self.cutoff.is_set() && asked.at + SAME_DEADLINE >= self.cutoff.at;
        if !is_ours {
            self.cutoff = asked;
        }
        asked
    }

    /// Asks for `enter` to be called again by `time`.
    pub(crate) fn wake_by(&mut self, time: Time) {
        self.wake_at = self.wake_at.min(time);
    }

    /// Sets the request aside, unless another stage has.
    #[inline]
    pub(crate) fn save(&mut self, request: &mut Option<Req>)
    where
        P: Replay<Req>,
    {
        if let (None, Some(request)) = (&self.saved, request) {
            let (saved, upload) = P::save(request, self.settings().retry.max_body);
            self.saved = Some(saved);
            if upload.is_some() {
                self.held.upload = upload;
            }
        }
    }

    /// Turns the request away unsent.
    #[cold]
    pub(crate) fn refuse(
        &self,
        reason: ErrorKind,
        retry_after: Option<Duration>,
    ) -> Entry<P::Response> {
        self.emit(EventKind::Refused { reason });
        let verdict = retry_after.map_or(Verdict::REFUSED, |wait| Verdict::REFUSED.with_hint(wait));
        Outcome::failed(Error::of(reason, verdict)).into_answer()
    }

    /// Writes the time left into the request. `false` if there is none.
    #[inline]
    pub(super) fn stamp(&mut self, request: &mut Req) -> bool {
        let remaining = self.remaining();
        let is_deadline_layer = self.body_cutoff.is_some();
        let is_stale = self.has_waited || self.report.attempts > 0;
        let stamp = Stamp {
            remaining: Some(remaining).filter(|_| self.cutoff.is_set() && !self.intent.streaming),
            effective: is_deadline_layer.then_some(&self.held.lane.effective),
            previous_attempts: self.report.attempts,
        };
        !remaining.is_zero()
            && (!(is_deadline_layer || is_stale) || self.protocol.stamp(request, stamp))
    }

    /// Hands the request to the inner service through `send`.
    #[inline]
    pub(super) fn send<T>(&mut self, send: impl FnOnce() -> T) -> T {
        self.nested_spent = false;
        self.start_stopwatch();
        let (sent, feedback) = self
            .scope(Enclosing::Calling { now: self.clock, is_retried: self.is_retried })
            .run(send);
        self.take_feedback(feedback);
        sent
    }

    /// Polls something beneath this call, which then sees its deadline.
    #[inline]
    pub(crate) fn poll_beneath<T>(&mut self, poll: impl FnOnce() -> T) -> (T, Feedback) {
        let enclosing = if self.is_expired() { Enclosing::Expiring } else { Enclosing::Polling };
        let polled = self.scope(enclosing).run(poll);
        self.forget_time();
        polled
    }

    #[inline]
    pub(super) fn take_feedback(&mut self, feedback: Feedback) {
        self.nested_spent |= feedback.spent;
        if feedback.held_back {
            self.held.sent_at = None;
        }
    }

    /// Notes that the dependency has the request, if anything will ask how long it has had it.
    #[inline]
    pub(super) fn start_stopwatch(&mut self) {
        if self.held.sent_at.is_none() && (self.held.permit.is_some() || self.cutoff.is_set()) {
            self.held.sent_at = Some(self.now());
        }
    }

    #[inline]
    fn scope(&self, enclosing: Enclosing) -> Scope {
        Scope { cutoff: self.cutoff, patience: self.held.patience, enclosing, ..Scope::EMPTY }
    }

    #[inline]
    pub(super) fn is_expired(&self) -> bool {
        self.fired >= Some(self.cutoff.at)
    }

    /// Classifies a result. A response that an inner layer has seen brings its own report.
    #[inline]
    pub(crate) fn judge(&self, result: Result<P::Response, BoxError>) -> Outcome<P::Response> {
        match result {
            Ok(response) => {
                let mut verdict = self.protocol.judge(&response);
                let report = self.protocol.report(&response);
                let attempts = report.map_or(1, |report| report.attempts);
                verdict.effect = report.map_or(verdict.effect, |report| report.effect);
                Outcome { result: Ok(response), verdict, attempts }
            }
            Err(error) => Outcome::failed(self.protocol.judge_error(error)),
        }
    }

    /// Takes the inner service's result as the outcome of the current attempt.
    #[inline]
    pub(super) fn receive(
        &mut self,
        result: Result<P::Response, BoxError>,
    ) -> Outcome<P::Response> {
        let mut outcome = self.judge(result);
        if !outcome.verdict.is_final_answer() {
            self.weigh_failure(&mut outcome);
        }
        self.report.attempts = self.report.attempts.saturating_add(outcome.attempts);
        self.report.effect = self.report.effect.max(outcome.verdict.effect);
        outcome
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
        outcome.verdict.spent |= self.nested_spent;
    }

    /// Whether the attempt had less than the configured time, and used most of what it had.
    fn was_cut_short_by_caller(&mut self) -> bool {
        let Some(sent_at) = self.held.sent_at else { return false };
        let allowed = sent_at.until(self.cutoff.at);
        !had_full_timeout(allowed, self.held.patience) && self.now().since(sent_at) >= allowed / 2
    }

    /// Gives up waiting, and makes that the outcome of the current attempt.
    #[cold]
    pub(super) fn expire(&mut self, was_sent: bool) -> Outcome<P::Response> {
        let outcome = self.timeout(was_sent);
        self.report.attempts = self.report.attempts.saturating_add(outcome.attempts);
        self.report.effect = self.report.effect.max(outcome.verdict.effect);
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
        let limit = self.cutoff.limit;
        self.emit(EventKind::TimedOut { limit });
        let error = Error::of(ErrorKind::Timeout(limit), verdict);
        Outcome { attempts: u32::from(was_sent), ..Outcome::failed(error) }
    }

    /// Gives back what the last attempt held, as a stage has asked to go again.
    #[cold]
    pub(super) fn go_again(&mut self, outcome: Outcome<P::Response>) {
        self.held.release();
        self.held.sent_at = None;
        self.report.stop = None;
        self.previous = Some(Box::new(outcome));
    }

    /// Ends the call with what the caller gets.
    #[inline]
    pub(super) fn finish(&mut self, outcome: Outcome<P::Response>) -> Result<P::Output, P::Error> {
        let Outcome { result, verdict, .. } = outcome;
        self.saved = None;
        if verdict.spent {
            Scope::report(|feedback| feedback.spent = true);
        }
        match result {
            Ok(mut response) => {
                let terms =
                    BodyTerms { cutoff: self.body_cutoff, streaming: self.intent.streaming };
                self.protocol.watch(&mut response, &mut self.held, terms);
                self.held.release();
                self.report.retry_after = verdict.hint;
                Ok(self.protocol.deliver(response, &self.report, &verdict))
            }
            Err(error) => {
                self.held.release();
                self.protocol.deliver_error(self.complete(error, verdict))
            }
        }
    }

    /// Adds to an error what is known of the whole call.
    #[cold]
    pub(crate) fn complete(&self, mut error: Error, verdict: Verdict) -> Error {
        let details = &mut *error.0;
        details.verdict = verdict.with_effect(self.report.effect);
        details.attempts = self.report.attempts;
        details.stop = self.report.stop.or(details.stop);
        details.from_next_layer = self.is_next_layer;
        if details.names.as_ref().is_none_or(|names| names.dependency.is_none()) {
            details.names = Some(self.held.lane.names().clone());
        }
        error
    }

    /// Whether sending the request again cannot apply it twice, wherever it goes.
    pub(crate) fn is_safe_anywhere(&self) -> bool {
        self.intent.safety >= Safety::Idempotent || self.report.effect == Effect::NotApplied
    }
}

impl<P: Protocol<Req>, Req> fmt::Debug for Call<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("report", &self.report).finish_non_exhaustive()
    }
}
