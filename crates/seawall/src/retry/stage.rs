//! Saves the request, and sends it again after a failure.

use std::mem;
use std::ops::ControlFlow;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::retry::{Failed, Retry, Stop};
use seawall_core::settings::Limit;
use seawall_core::{Health, Time};

use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::event::EventKind;
use crate::protocol::{Replay, Safety};
use crate::{ErrorKind, random};

/// The longest that a failed response keeps its connection while its body is read into memory.
const SHELVING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct RetryStage;

/// A call that has failed at least once.
#[derive(Debug)]
pub struct Retrying<Res> {
    /// The attempts that have failed.
    failed: u32,
    retry: Retry,
    /// A validator has rejected an answer, which earns one more attempt and no more.
    was_rejected: bool,
    shelve_until: Time,
    resume_at: Time,
    /// What the caller gets if the next attempt is never sent.
    last: Option<Box<Outcome<Res>>>,
}

impl<P: Replay<Req>, Req> Stage<P, Req> for RetryStage {
    type State = Option<Box<Retrying<P::Response>>>;

    const RETRIES: bool = true;

    #[inline(always)]
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if let Some(retrying) = state {
            return retrying.poll_resume(call, request, cx);
        }
        call.is_retried = true;
        call.save(request);
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        let succeeded = outcome.verdict.health == Health::Success;
        if let Limit::Of(budget) = &call.settings().retry.budget {
            let paid = state.as_ref().is_some_and(|retrying| retrying.retry.paid);
            if paid && (succeeded || outcome.attempts == 0) {
                call.held.lane.budget().refund(budget);
            }
            if succeeded {
                call.held.lane.budget().earn(budget);
            }
        }
        if outcome.verdict.is_final_answer() {
            *state = None;
            return Flow::Out;
        }
        after_failure(state, call, outcome)
    }
}

#[cold]
fn after_failure<P: Replay<Req>, Req>(
    state: &mut Option<Box<Retrying<P::Response>>>,
    call: &mut Call<P, Req>,
    outcome: &mut Outcome<P::Response>,
) -> Flow {
    let earlier = state.take();
    let is_safe =
        call.intent.safety > Safety::Write || outcome.verdict.effect == crate::Effect::NotApplied;
    if outcome.verdict.turnover.is_some()
        && !outcome.verdict.spent
        && is_safe
        && call.saved.as_ref().is_some_and(P::is_whole)
        && !call.remaining().is_zero()
    {
        call.report.attempts = call.report.attempts.saturating_sub(1);
        let (now, retry) = (call.now(), Retry { wait: Duration::ZERO, paid: false });
        *state = Some(earlier.unwrap_or_else(|| {
            Box::new(Retrying {
                failed: 0,
                retry,
                was_rejected: false,
                shelve_until: now,
                resume_at: now,
                last: None,
            })
        }));
        return Flow::Again;
    }
    // Only the innermost retry layer may send it again for free.
    outcome.verdict.turnover = None;
    let was_sent = outcome.attempts > 0;
    let failed = earlier.as_ref().map_or(0, |earlier| earlier.failed) + u32::from(was_sent);
    let was_rejected = earlier.as_ref().is_some_and(|earlier| earlier.was_rejected);
    let refusal = match outcome.kind(&call.protocol) {
        _ if was_sent => None,
        ErrorKind::CircuitOpen => Some(Stop::CircuitOpen),
        ErrorKind::BulkheadFull | ErrorKind::RateLimited => Some(Stop::Refused),
        ErrorKind::Timeout(_) => Some(Stop::Deadline),
        _ => None,
    };
    let decision = match refusal {
        Some(stop) => {
            if let Some(mut last) = earlier.and_then(|earlier| earlier.last) {
                last.result.iter_mut().for_each(P::stop_shelving);
                *outcome = *last;
            }
            Err(stop)
        }
        None if was_rejected => Err(Stop::Attempts),
        None => decide(call, outcome, failed, earlier.map(|earlier| earlier.retry.wait)),
    };

    let (attempts, reason) = (call.report.attempts, outcome.kind(&call.protocol));
    match decision {
        Ok(retry) => {
            call.emit(EventKind::Retry { attempts, wait: retry.wait, reason });
            let now = call.now();
            let (shelve_until, resume_at) = (now + SHELVING, now + retry.wait);
            *state = Some(Box::new(Retrying {
                failed,
                retry,
                was_rejected: matches!(reason, ErrorKind::Partial | ErrorKind::Invalid),
                shelve_until,
                resume_at,
                last: None,
            }));
            Flow::Again
        }
        Err(stop) => {
            // A layer that never retries leaves the call to one further out.
            let owned_the_call = failed > 0 && call.max_attempts() > 1;
            let ran_dry = failed > 1 || matches!(stop, Stop::Budget | Stop::CircuitOpen);
            outcome.verdict.spent |= owned_the_call && ran_dry;
            call.report.stop = Some(stop);
            call.emit(EventKind::GaveUp { attempts, stop, reason });
            Flow::Out
        }
    }
}

fn decide<P: Replay<Req>, Req>(
    call: &mut Call<P, Req>,
    outcome: &Outcome<P::Response>,
    attempts: u32,
    previous_wait: Option<Duration>,
) -> Result<Retry, Stop> {
    let remaining = call.remaining();
    if remaining.is_zero() {
        return Err(Stop::Deadline);
    }
    let hedge_was_due = mem::take(&mut call.hedge_was_due);
    let lane = &call.held.lane;
    let failed = Failed {
        verdict: outcome.verdict,
        attempts,
        max_attempts: call.max_attempts(),
        repeatable: call.intent.safety > Safety::Write,
        replayable: call.saved.as_ref().is_some_and(P::is_whole),
        circuit_open: !lane.circuit_is_closed() && !lane.settings().observe_only,
        hedge_was_due,
        remaining,
        previous_wait: previous_wait.unwrap_or_default(),
    };
    failed.decide(&lane.settings().retry, lane.budget(), random::unit())
}

impl<Res> Retrying<Res> {
    /// Waits out the backoff, putting the failed response away meanwhile.
    #[cold]
    fn poll_resume<P: Replay<Req, Response = Res>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<Res> {
        self.last = self.last.take().or(call.take_extra(|extras| &mut extras.previous));
        let now = call.now();
        if let Some(Outcome { result: Ok(response), .. }) = self.last.as_deref_mut()
            && P::poll_shelve(response, cx).is_pending()
        {
            if now < self.shelve_until.min(self.resume_at) {
                call.wake_by(self.shelve_until);
            } else {
                P::stop_shelving(response);
            }
        }
        if now < self.resume_at {
            call.wake_by(self.resume_at);
            return Poll::Pending;
        }

        // The last attempt may have gone on reading the body, past what can be recorded.
        *request = call.restore_whole();
        if request.is_none()
            && let Some(last) = self.last.take()
        {
            call.saved = None;
            return Outcome { attempts: 0, ..*last }.into_answer();
        }
        Poll::Ready(ControlFlow::Continue(()))
    }
}
