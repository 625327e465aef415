//! Walks down a ladder after the primary has failed.

use std::fmt;
use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};

use seawall_core::Effect;

use super::rung::{Answering, Source};
use super::{Ladder, Rung};
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay, Safety};
use crate::scope::Cutoff;
use crate::{Degraded, Error, Stop, TimeLimit};

#[derive(Debug)]
pub struct State<Res> {
    /// When the whole ladder must have ended.
    end: Cutoff,
    descent: Option<Box<Descent<Res>>>,
}

/// The way down, once the primary has failed.
struct Descent<Res> {
    /// The primary's failure, and those of the rungs so far.
    failure: Error,
    stop: Option<Stop>,
    rung: usize,
    answering: Option<Answering<Res>>,
}

impl<P: Replay<Req>, Req> Stage<P, Req> for Ladder<P, Req> {
    type State = State<P::Response>;

    #[inline]
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if let Some(descent) = &mut state.descent {
            return self.poll_rung(descent, call, cx);
        }
        call.heed(request.as_ref());
        call.tighten(
            call.settings().fallback.total_given(call.total_timeout()),
            TimeLimit::Fallback,
        );
        state.end = call.cutoff;
        self.leave_time_for(0, call);
        if self.rungs.iter().any(|rung| !matches!(rung.source, Source::Value(_))) {
            call.save(request);
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline]
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if state.descent.is_none() && !outcome.verdict.degradable {
            return Flow::Out;
        }
        call.cutoff = state.end;
        self.descend(&mut state.descent, call, outcome)
    }
}

impl<P: Replay<Req>, Req> Ladder<P, Req> {
    /// Ends the step that is about to start early enough for the rungs from `index` down.
    #[inline]
    fn leave_time_for(&self, index: usize, call: &mut Call<P, Req>) {
        let reserved = self.reserved_from(index);
        if !reserved.is_zero() && call.cutoff.is_set() {
            let remaining = call.remaining();
            call.tighten(
                remaining.saturating_sub(reserved).max(remaining / 2),
                TimeLimit::Fallback,
            );
        }
    }

    /// Takes the outcome of the primary or of a rung, and moves to the next rung if it failed.
    #[cold]
    fn descend(
        &self,
        state: &mut Option<Box<Descent<P::Response>>>,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        let (mut failure, stop, next) = match state.take() {
            None => (call.complete(error_of(outcome, call), outcome.verdict), call.report.stop, 0),
            Some(descent) => {
                let Descent { mut failure, stop, rung: index, answering } = *descent;
                let rung = &self.rungs[index];
                call.report.stop = stop;
                if rung.accepts(outcome) {
                    return answered(rung, &failure, call, outcome);
                }
                // A rung that was cut off may have been sent, whatever the engine knows.
                let effect =
                    if answering.is_some() { Effect::Unknown } else { outcome.verdict.effect };
                call.report.effect = call.report.effect.max(effect);
                let mut error = error_of(outcome, call);
                error.0.verdict.effect = effect;
                failure.0.rungs.push((rung.name.clone(), error));
                (failure, stop, index + 1)
            }
        };
        failure.0.verdict.effect = call.report.effect;

        let start =
            |(index, rung): (usize, &Rung<P, Req>)| Some((index, rung.start(&failure, call)?));
        let Some((rung, answering)) = self.rungs.iter().enumerate().skip(next).find_map(start)
        else {
            if next > 0 {
                *outcome = Outcome::failed(failure);
            }
            return Flow::Out;
        };
        self.leave_time_for(rung + 1, call);
        *state = Some(Box::new(Descent { failure, stop, rung, answering }));
        Flow::Again
    }

    #[cold]
    fn poll_rung(
        &self,
        descent: &mut Descent<P::Response>,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        // The failed response, which may hold a connection, is not coming back.
        call.previous = None;
        let result = match (&self.rungs[descent.rung].source, &mut descent.answering) {
            (Source::Value(value), _) => Ok(value()),
            (_, Some(answering)) => ready!(call.poll_beneath(|| answering.as_mut().poll(cx)).0),
            (_, None) => Err(descent.failure.clone().into()),
        };
        descent.answering = None;
        call.judge(result).into_answer()
    }
}

impl<P: Replay<Req>, Req> Rung<P, Req> {
    /// Starts it if it may be tried. A value has nothing to wait for.
    fn start(
        &self,
        failure: &Error,
        call: &mut Call<P, Req>,
    ) -> Option<Option<Answering<P::Response>>> {
        let is_allowed = match self.source {
            Source::Value(_) => call.intent.accepts_any_value || call.intent.safety == Safety::Read,
            Source::Function(_) => true,
            Source::Service(_) => {
                call.is_safe_anywhere() && call.saved.as_ref().is_some_and(P::is_whole)
            }
        };
        let remaining = call.remaining();
        let has_time = !remaining.is_zero() && remaining >= self.needs;
        if !(is_allowed && has_time && self.conditions.iter().all(|test| test(failure))) {
            return None;
        }
        match &self.source {
            Source::Value(_) => Some(None),
            Source::Function(answer) | Source::Service(answer) => {
                let request = P::restore(call.saved.as_ref()?)?;
                Some(Some(call.poll_beneath(|| answer(request, failure)).0))
            }
        }
    }

    /// Whatever a value or a function returns is the user's answer, even a refusal.
    fn accepts(&self, outcome: &Outcome<P::Response>) -> bool {
        outcome.result.is_ok()
            && !(matches!(self.source, Source::Service(_)) && outcome.verdict.degradable)
    }
}

fn answered<P: Protocol<Req>, Req>(
    rung: &Rung<P, Req>,
    failure: &Error,
    call: &mut Call<P, Req>,
    outcome: &Outcome<P::Response>,
) -> Flow {
    if matches!(rung.source, Source::Service(_)) {
        call.report.effect = call.report.effect.max(outcome.verdict.effect);
    }
    let reason = failure.kind();
    call.report.degraded = Some(Degraded { rung: rung.name.clone(), reason });
    call.body_cutoff = Some(call.cutoff).filter(|cutoff| cutoff.is_set() && !call.intent.inbound);
    call.emit(EventKind::Fallback { rung: &rung.name, reason });
    Flow::Out
}

/// The outcome as an error, even if it is a response.
fn error_of<P: Protocol<Req>, Req>(outcome: &Outcome<P::Response>, call: &Call<P, Req>) -> Error {
    outcome.result.as_ref().err().cloned().unwrap_or_else(|| {
        let mut error = Error::of(outcome.kind(&call.protocol), outcome.verdict);
        error.0.attempts = outcome.attempts;
        error
    })
}

impl<Res> Default for State<Res> {
    #[inline]
    fn default() -> Self {
        Self { end: Cutoff::NEVER, descent: None }
    }
}

impl<Res> fmt::Debug for Descent<Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descent").field("rung", &self.rung).finish_non_exhaustive()
    }
}
