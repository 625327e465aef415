//! Tries a ladder's rungs in order, once the primary has failed.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::vec;

use seawall_core::{Effect, Time, Verdict};

use super::reconcile::NotStarted;
use super::rung::{Answering, Source};
use super::{Ladder, Plan, Rung};
use crate::attempt::Validation;
use crate::call::{Call, Expired, Outcome, Wait};
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay};
use crate::request::Safety;
use crate::{BoxError, Degraded, Error, TimeLimit};

pub(super) struct Rungs<Res> {
    /// The primary's own outcome, which the caller gets if no rung can be tried.
    primary: Option<Outcome<Res>>,
    /// The primary's failure as an error, to which the failures of the rungs are added.
    failure: Error,
    untried: vec::IntoIter<usize>,
    /// The rung that is being waited for, by its index.
    current: Option<(usize, Pending<Res>)>,
    /// When the wait that the primary asked for is over.
    not_before: Time,
    /// The write may have been applied somewhere that the primary knows nothing of.
    has_strayed: bool,
}

enum Pending<Res> {
    Answering(Answering<Res>),
    Validating(Box<Validation<Res>>),
    /// The authority says that the write was never started, so it is about to be sent again.
    Resending,
}

pub(super) enum Settled<Req, Res> {
    Answered(Outcome<Res>),
    Unanswered(Outcome<Res>),
    Resend(Req),
}

impl<Res> Rungs<Res> {
    #[cold]
    pub(super) fn after<P: Replay<Req, Response = Res>, Req>(
        primary: Outcome<Res>,
        plan: &Plan<P, Req>,
        call: &mut Call<P, Req>,
    ) -> Box<Self> {
        call.time.limits = plan.end;
        let failure = call.complete(as_error(&primary, call), primary.verdict);
        let not_before = call.time.now() + failure.retry_after().unwrap_or_default();
        let untried = Vec::new().into_iter();
        Box::new(Self {
            primary: Some(primary),
            failure,
            untried,
            current: None,
            not_before,
            has_strayed: false,
        })
    }

    #[inline(never)]
    pub(super) fn poll<P: Replay<Req, Response = Res>, Req>(
        &mut self,
        plan: &Plan<P, Req>,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Settled<Req, Res>> {
        // This is the first poll, since the primary is dropped before any rung is waited for.
        if self.primary.is_some() {
            if let Some(copy) = self.recall(None, plan, call) {
                return Poll::Ready(Settled::Answered(self.answer_with(
                    "stale".into(),
                    copy,
                    call,
                )));
            }
            self.untried = plan.ladder.as_ref().map(Ladder::order).unwrap_or_default().into_iter();
        }
        while let Some(ladder) = &plan.ladder {
            if let Some((index, pending)) = &mut self.current {
                let rung = &ladder.0.rungs[*index];
                let outcome = match ready!(pending.poll(rung, call, cx)) {
                    Ok(Err(error)) if error.is::<NotStarted>() => {
                        *pending = Pending::Resending;
                        call.report.effect = Effect::NotApplied;
                        if let Some(request) = ready!(self.poll_resend(call, cx)) {
                            (call.time.limits, call.report.stop) = (plan.end, None);
                            ladder.leave_time_for(0..ladder.0.rungs.len(), call);
                            return Poll::Ready(Settled::Resend(request));
                        }
                        Outcome::failed(NotStarted.into_error())
                    }
                    Ok(result) => call.classify(result, None),
                    // A rung that was cut off may well have been sent.
                    Err(Expired) => Outcome::failed(
                        call.time_out(Verdict::REFUSED.with_effect(Effect::Unknown)),
                    ),
                };
                if rung.accepts(&outcome) {
                    return Poll::Ready(Settled::Answered(self.accept(rung, outcome, call)));
                }
                self.note_failure(rung, &outcome, call);
            }

            call.time.limits = plan.end;
            let Some(index) = self.untried.next() else { break };
            let rung = &ladder.0.rungs[index];
            if !rung.may_be_tried(&self.failure, self.has_strayed, call) {
                continue;
            }
            ladder.leave_time_for(self.untried.as_slice().iter().copied(), call);
            let at_hand = match &rung.source {
                Source::Value(value) => Some((value(), None)),
                Source::Stale(_) => self.recall(Some(index), plan, call),
                Source::Function(_) | Source::Reconcile(_) | Source::Service(_) => None,
            };
            if let Some(answer) = at_hand {
                return Poll::Ready(Settled::Answered(self.answer_with(
                    rung.name.clone(),
                    answer,
                    call,
                )));
            }
            if let Some(answering) = rung.ask(&self.failure, call) {
                self.drop_primary(call);
                self.current = Some((index, Pending::Answering(answering)));
            }
        }
        let primary = self.primary.take();
        Poll::Ready(Settled::Unanswered(
            primary.unwrap_or_else(|| Outcome::failed(self.failure.clone())),
        ))
    }

    /// The copy in the cache of this rung, and its age.
    fn recall<P: Replay<Req, Response = Res>, Req>(
        &self,
        rung: Option<usize>,
        plan: &Plan<P, Req>,
        call: &mut Call<P, Req>,
    ) -> Option<(Res, Option<Duration>)> {
        let (_, slot) = plan.slots.iter().find(|(owner, _)| *owner == rung)?;
        let has_time = !call.time.remaining().is_zero();
        let (copy, age) = slot.recall(self.failure.kind()).filter(|_| has_time)?;
        Some((copy, Some(age)))
    }

    /// The failed response, which may hold a connection and a slot, is not going to the caller.
    fn drop_primary<P: Protocol<Req>, Req>(&mut self, call: &mut Call<P, Req>) {
        self.primary = None;
        call.permits.release();
        call.permits.sent_at = None;
    }

    /// Waits for as long as the primary asked, and then gives the request if attempts remain.
    fn poll_resend<P: Replay<Req>, Req>(
        &self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Req>> {
        loop {
            let wait = self.not_before.since(call.time.now());
            let can_wait = wait < call.time.remaining() && wait <= call.settings().retry.max_hint;
            if !can_wait || call.report.attempts >= call.max_attempts() {
                return Poll::Ready(None);
            }
            if wait.is_zero() {
                return Poll::Ready(call.replay());
            }
            if let Err(Expired) = ready!(call.time.poll_wait(Wait::Turn(self.not_before), cx)) {
                return Poll::Ready(None);
            }
        }
    }

    fn note_failure<P: Protocol<Req, Response = Res>, Req>(
        &mut self,
        rung: &Rung<P, Req>,
        outcome: &Outcome<Res>,
        call: &mut Call<P, Req>,
    ) {
        let effect = outcome.verdict.effect;
        call.report.effect = call.report.effect.max(effect);
        self.failure.0.verdict.effect = call.report.effect;
        self.failure.0.rungs.push((rung.name.clone(), as_error(outcome, call)));
        self.current = None;

        let ignores_key = matches!(rung.source, Source::Service(_) | Source::Function(_))
            && !rung.handover.shares_keys;
        self.has_strayed |= ignores_key && effect != Effect::NotApplied;
        // The key protects nothing once the write may have been applied where it is not known.
        if self.has_strayed && call.intent.safety == Safety::Keyed {
            (call.intent.safety, self.failure.0.safety) = (Safety::Write, Safety::Write);
        }
    }

    /// Ends the call with the answer of a rung that had to be waited for.
    fn accept<P: Protocol<Req, Response = Res>, Req>(
        &self,
        rung: &Rung<P, Req>,
        outcome: Outcome<Res>,
        call: &mut Call<P, Req>,
    ) -> Outcome<Res> {
        let effect = match rung.source {
            // The recorded result is the real one, so nothing is degraded.
            Source::Reconcile(_) => {
                (call.report.effect, call.report.stop) = (Effect::Applied, None);
                return outcome;
            }
            Source::Service(_) => outcome.verdict.effect,
            _ if call.intent.safety == Safety::Read => Effect::NotApplied,
            _ => Effect::Unknown,
        };
        call.report.effect = call.report.effect.max(effect);
        self.mark_degraded(rung.name.clone(), None, call);
        outcome
    }

    /// Ends the call with a fixed value or a stale copy.
    fn answer_with<P: Protocol<Req, Response = Res>, Req>(
        &mut self,
        rung: Arc<str>,
        (answer, age): (Res, Option<Duration>),
        call: &mut Call<P, Req>,
    ) -> Outcome<Res> {
        self.drop_primary(call);
        self.mark_degraded(rung, age, call);
        call.classify(Ok(answer), None)
    }

    fn mark_degraded<P: Protocol<Req>, Req>(
        &self,
        rung: Arc<str>,
        age: Option<Duration>,
        call: &mut Call<P, Req>,
    ) {
        let reason = self.failure.kind();
        call.emit(EventKind::Fallback { rung: &rung, reason });
        call.report.degraded = Some(Box::new(Degraded { rung, reason, age }));
    }
}

impl<Res> Pending<Res> {
    fn poll<P: Protocol<Req, Response = Res>, Req>(
        &mut self,
        rung: &Rung<P, Req>,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Res, BoxError>, Expired>> {
        loop {
            let answering = match self {
                Self::Answering(answering) => answering,
                Self::Validating(validation) => return validation.poll(call, cx),
                Self::Resending => return Poll::Ready(Ok(Err(NotStarted.into()))),
            };
            let timeout = call.permits.configured_timeout;
            match call.time.poll_beneath(timeout, || answering.as_mut().poll(cx)) {
                Poll::Ready(Ok(response)) if matches!(rung.source, Source::Service(_)) => {
                    let Some(limit) = call.validation_limit(&response) else {
                        return Poll::Ready(Ok(Ok(response)));
                    };
                    *self = Self::Validating(Validation::new(response, limit, call));
                }
                Poll::Ready(result) => return Poll::Ready(Ok(result)),
                Poll::Pending => ready!(call.time.poll_wait(Wait::Turn(Time::NEVER), cx))?,
            }
        }
    }
}

impl<P: Replay<Req>, Req> Rung<P, Req> {
    fn may_be_tried(&self, failure: &Error, has_strayed: bool, call: &mut Call<P, Req>) -> bool {
        let (safety, effect) = (call.intent.safety, call.report.effect);
        let is_allowed = match self.source {
            Source::Value(_) => call.intent.accepts_any_value || safety == Safety::Read,
            Source::Stale(_) | Source::Function(_) => true,
            Source::Reconcile(_) => {
                safety != Safety::Read && effect == Effect::Unknown && !has_strayed
            }
            Source::Service(_) => {
                let least =
                    if self.handover.shares_keys { Safety::Keyed } else { Safety::Idempotent };
                (safety >= least || effect == Effect::NotApplied) && call.can_replay()
            }
        };
        let remaining = call.time.remaining();
        let has_time = !remaining.is_zero() && remaining >= self.needs;
        is_allowed && has_time && self.conditions.iter().all(|test| test(failure))
    }

    /// Gives the request to this rung's function or service. `None` if it has neither.
    fn ask(&self, failure: &Error, call: &mut Call<P, Req>) -> Option<Answering<P::Response>> {
        let (Source::Function(answer) | Source::Reconcile(answer) | Source::Service(answer)) =
            &self.source
        else {
            return None;
        };
        let mut request = P::restore(call.saved.as_mut()?)?;
        if matches!(self.source, Source::Service(_)) {
            P::hand_over(&mut request, &self.handover);
        }
        self.rewrites.iter().for_each(|rewrite| rewrite(&mut request));
        Some(call.time.poll_beneath(call.permits.configured_timeout, || answer(request, failure)))
    }

    /// Whatever a function returns is the user's answer, even if its status is an error.
    fn accepts(&self, outcome: &Outcome<P::Response>) -> bool {
        let is_service = matches!(self.source, Source::Service(_));
        outcome.result.is_ok() && !(is_service && outcome.verdict.degradable)
    }
}

impl<P: Protocol<Req>, Req> Ladder<P, Req> {
    /// Ends what is about to start early enough to leave the rungs `below` it the time that they
    /// have reserved. It still gets half of what is left.
    pub(super) fn leave_time_for(
        &self,
        below: impl Iterator<Item = usize>,
        call: &mut Call<P, Req>,
    ) {
        let reserved = below.map(|index| self.0.rungs[index].reserve);
        let reserved = reserved.fold(Duration::ZERO, Duration::saturating_add);
        if reserved.is_zero() {
            return;
        }
        let (time, share) =
            (&mut call.time, |left: Duration| left.saturating_sub(reserved).max(left / 2));
        if time.limits.is_renewable() {
            let left = time.remaining();
            time.limit_renewably(share(left).into(), TimeLimit::Fallback);
        }
        if time.limits.fixed.is_set() {
            let left = time.now().until(time.limits.fixed.at);
            time.limit(share(left).into(), TimeLimit::Fallback);
        }
    }
}

/// The outcome as an error, even if it is a response.
fn as_error<P: Protocol<Req>, Req>(outcome: &Outcome<P::Response>, call: &Call<P, Req>) -> Error {
    let mut error = outcome.result.as_ref().err().cloned().unwrap_or_else(|| {
        let mut error = Error::of(call.kind_of(outcome), outcome.verdict);
        error.0.attempts = outcome.attempts;
        error
    });
    error.0.verdict.effect = outcome.verdict.effect;
    error
}
