//! Walks down a ladder after the primary has failed.

use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{mem, vec};

use seawall_core::{Effect, Time};

use super::keeper::mark_degraded;
use super::reconcile::NotStarted;
use super::rung::{Answering, Source};
use super::stage::State;
use super::{Ladder, Rung};
use crate::engine::{Call, Entry, Flow, Outcome, Vetting};
use crate::protocol::{Protocol, Replay, Safety};
use crate::{Error, Stop, TimeLimit};

/// The way down, once the primary has failed.
pub(super) struct Descent<Res> {
    /// The primary's failure, and those of the rungs so far.
    failure: Error,
    stop: Option<Stop>,
    rung: usize,
    below: vec::IntoIter<usize>,
    step: Step<Res>,
    age: Option<Duration>,
    /// When the wait that the primary asked for is over.
    not_before: Time,
    /// The write may have been applied somewhere that the primary knows nothing of.
    has_strayed: bool,
}

enum Step<Res> {
    Ready(Res),
    Answering(Answering<Res>),
    Vetting(Box<Vetting<Res>>),
    /// The write was never started, and waits to be sent again.
    Resending,
    Done,
}

impl<P: Replay<Req>, Req> Ladder<P, Req> {
    /// Ends the step that is about to start early enough for the rungs `below` it.
    pub(super) fn leave_time_for(
        &self,
        below: impl Iterator<Item = usize>,
        call: &mut Call<P, Req>,
    ) {
        let reserved = below.map(|index| self.0.rungs[index].reserve);
        let reserved = reserved.fold(Duration::ZERO, Duration::saturating_add);
        if !reserved.is_zero() && call.cutoff.is_set() {
            let remaining = call.remaining();
            let share = |left: Duration| left.saturating_sub(reserved).max(left / 2).into();
            let fixed = call.now().until(call.cutoff.fixed_at);
            if call.cutoff.is_renewable() {
                call.tighten_renewable(share(remaining), TimeLimit::Fallback);
            }
            if fixed != Duration::MAX {
                call.tighten(share(fixed), TimeLimit::Fallback);
            }
        }
    }

    /// Takes the outcome of the primary or of a rung, and moves to the next rung if it failed.
    #[cold]
    pub(super) fn descend(
        &self,
        state: &mut Option<Box<Descent<P::Response>>>,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        let (mut failure, stop, mut below, not_before, has_strayed) = match state.take() {
            None => {
                let failure = call.complete(error_of(outcome, call), outcome.verdict);
                let not_before = call.now() + failure.retry_after().unwrap_or_default();
                (failure, call.report.stop, self.order().into_iter(), not_before, false)
            }
            Some(descent) => {
                let Descent { mut failure, stop, rung, below, step, age, not_before, has_strayed } =
                    *descent;
                let rung = &self.0.rungs[rung];
                call.report.stop = stop;
                if rung.accepts(outcome) {
                    rung.note_answer(&failure, age, call, outcome);
                    return Flow::Out;
                }
                // A rung that was cut off may have been sent, whatever the engine knows.
                let effect = if matches!(step, Step::Done) {
                    outcome.verdict.effect
                } else {
                    Effect::Unknown
                };
                call.report.effect = call.report.effect.max(effect);
                let mut error = error_of(outcome, call);
                error.0.verdict.effect = effect;
                failure.0.rungs.push((rung.name.clone(), error));
                (
                    failure,
                    stop,
                    below,
                    not_before,
                    has_strayed || effect != Effect::NotApplied && rung.acts_elsewhere(),
                )
            }
        };
        failure.0.verdict.effect = call.report.effect;
        if has_strayed && call.intent.safety == Safety::Keyed {
            (call.intent.safety, failure.0.safety) = (Safety::Write, Safety::Write);
        }

        let end = call.cutoff;
        while let Some(rung) = below.next() {
            if !self.0.rungs[rung].may_be_tried(&failure, has_strayed, call) {
                continue;
            }
            self.leave_time_for(below.as_slice().iter().copied(), call);
            if let Some((step, age)) = self.0.rungs[rung].start(&failure, call) {
                *state = Some(Box::new(Descent {
                    failure,
                    stop,
                    rung,
                    below,
                    step,
                    age,
                    not_before,
                    has_strayed,
                }));
                return Flow::Again;
            }
            call.cutoff = end;
        }
        if !failure.0.rungs.is_empty() {
            *outcome = Outcome::failed(failure);
        }
        Flow::Out
    }

    #[cold]
    pub(super) fn poll_rung(
        &self,
        state: &mut State<P::Response>,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        // The failed response, which may hold a connection, is not coming back.
        call.extras().previous = None;
        let Some(descent) = &mut state.descent else {
            return Poll::Ready(ControlFlow::Continue(()));
        };
        let is_service = matches!(self.0.rungs[descent.rung].source, Source::Service(_));
        let result = loop {
            match &mut descent.step {
                Step::Answering(answering) => {
                    let result = ready!(call.poll_beneath(|| answering.as_mut().poll(cx)).0);
                    if !is_service {
                        break result;
                    }
                    match Vetting::unless_needless(result, call) {
                        ControlFlow::Break(result) => break result,
                        ControlFlow::Continue(vetting) => descent.step = Step::Vetting(vetting),
                    }
                }
                Step::Vetting(vetting) => break ready!(vetting.poll(call, cx)),
                Step::Resending => return self.send_again(state, call, request),
                step => match mem::replace(step, Step::Done) {
                    Step::Ready(response) => break Ok(response),
                    _ => break Err(descent.failure.clone().into()),
                },
            }
        };
        descent.step = Step::Done;
        if result.as_ref().is_err_and(|error| error.is::<NotStarted>()) {
            return self.send_again(state, call, request);
        }
        call.judge(result).into_answer()
    }

    /// The authority knows nothing of the write, so it may go again while attempts remain.
    fn send_again(
        &self,
        state: &mut State<P::Response>,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
    ) -> Entry<P::Response> {
        call.report.effect = Effect::NotApplied;
        let deadline = call.deadline().at;
        let (now, max_hint) = (call.now(), call.settings().retry.max_hint);
        let Some(descent) = &mut state.descent else {
            return Poll::Ready(ControlFlow::Continue(()));
        };
        descent.step = Step::Done;
        let can_wait = descent.not_before < deadline && descent.not_before.since(now) <= max_hint;
        if can_wait && call.report.attempts < call.max_attempts() {
            if now < descent.not_before {
                descent.step = Step::Resending;
                call.wake_by(descent.not_before);
                return Poll::Pending;
            }
            *request = call.restore_whole();
        }
        if request.is_none() {
            return Outcome::failed(NotStarted.into_error()).into_answer();
        }
        state.descent = None;
        call.cutoff = state.end;
        self.leave_time_for(0..self.0.rungs.len(), call);
        Poll::Ready(ControlFlow::Continue(()))
    }
}

impl<P: Replay<Req>, Req> Rung<P, Req> {
    /// Whether it may apply a write where the primary's key means nothing.
    fn acts_elsewhere(&self) -> bool {
        matches!(self.source, Source::Service(_) | Source::Function(_))
            && !self.handover.shares_keys
    }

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
                (safety >= least || effect == Effect::NotApplied)
                    && call.saved.as_ref().is_some_and(P::is_whole)
            }
        };
        let remaining = call.remaining();
        let has_time = !remaining.is_zero() && remaining >= self.needs;
        is_allowed && has_time && self.conditions.iter().all(|test| test(failure))
    }

    /// `None` if it has nothing to offer. A stale copy comes with its age.
    fn start(
        &self,
        failure: &Error,
        call: &mut Call<P, Req>,
    ) -> Option<(Step<P::Response>, Option<Duration>)> {
        let answer = match &self.source {
            Source::Value(value) => return Some((Step::Ready(value()), None)),
            Source::Stale(_) => {
                let (copy, age) =
                    call.take_extra(|extras| &mut extras.keeper)?.recall(failure.kind())?;
                return Some((Step::Ready(copy), Some(age)));
            }
            Source::Function(answer) | Source::Reconcile(answer) | Source::Service(answer) => {
                answer
            }
        };
        let mut request = P::restore(call.saved.as_mut()?)?;
        if matches!(self.source, Source::Service(_)) {
            P::hand_over(&mut request, &self.handover);
        }
        self.rewrites.iter().for_each(|rewrite| rewrite(&mut request));
        Some((Step::Answering(call.poll_beneath(|| answer(request, failure)).0), None))
    }

    /// Whatever a value or a function returns is the user's answer, even a refusal.
    fn accepts(&self, outcome: &Outcome<P::Response>) -> bool {
        outcome.result.is_ok()
            && !(matches!(self.source, Source::Service(_)) && outcome.verdict.degradable)
    }

    fn note_answer(
        &self,
        failure: &Error,
        age: Option<Duration>,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        call.body_cutoff =
            Some(call.cutoff).filter(|cutoff| cutoff.is_set() && !call.intent.inbound);
        match self.source {
            // The recorded result is the real one, so nothing is degraded.
            Source::Reconcile(_) => {
                (call.report.effect, call.report.stop) = (Effect::Applied, None);
                return;
            }
            Source::Service(_) => {
                call.report.effect = call.report.effect.max(outcome.verdict.effect)
            }
            Source::Function(_) if call.intent.safety != Safety::Read => {
                call.report.effect = call.report.effect.max(Effect::Unknown)
            }
            Source::Value(_) | Source::Function(_) | Source::Stale(_) => {}
        }
        mark_degraded(call, self.name.clone(), failure.kind(), age);
    }
}

/// The outcome as an error, even if it is a response.
fn error_of<P: Protocol<Req>, Req>(outcome: &Outcome<P::Response>, call: &Call<P, Req>) -> Error {
    outcome.result.as_ref().err().cloned().unwrap_or_else(|| {
        let mut error = Error::of(outcome.kind(&call.protocol), outcome.verdict);
        error.0.attempts = outcome.attempts;
        error
    })
}
