//! Sends the request again after a failure. Whether and when is decided in `seawall_core::retry`.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use seawall_core::retry::{Failed, Stop};
use seawall_core::settings::Limit;
use seawall_core::{Effect, Health, Time, Verdict};

use crate::call::{Call, Expired, Outcome, Retrier, Step, Wait};
use crate::event::EventKind;
use crate::protocol::Replay;
use crate::request::Safety;
use crate::{ErrorKind, random};

/// The longest that a failed response keeps its connection while its body is read into memory.
const DRAIN_TIME: Duration = Duration::from_millis(250);

#[pin_project]
pub(crate) struct Retry<Inner, Res> {
    /// The attempt under way. There is none during a backoff.
    #[pin]
    attempt: Option<Inner>,
    /// There is none until an attempt has failed.
    history: Option<Box<History<Res>>>,
}

/// What a call remembers of its failed attempts.
struct History<Res> {
    failures: u32,
    /// The latest failure, which the caller gets if the next attempt is never sent.
    last: Outcome<Res>,
    /// The wait after it, and whether the next attempt was paid for.
    plan: seawall_core::retry::Retry,
    failed_at: Time,
}

impl<P: Replay<Req>, Req, S, Inner: Step<P, Req, S>> Step<P, Req, S> for Retry<Inner, P::Response> {
    #[inline(always)]
    fn start(mut request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self {
        call.retried_by = Retrier::ThisLayer;
        call.save(&mut request);
        Self { attempt: Some(Inner::start(request, call, service)), history: None }
    }

    #[inline(always)]
    fn poll(
        self: Pin<&mut Self>,
        call: &mut Call<P, Req>,
        mut service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>> {
        let mut this = self.project();
        loop {
            let polled = match (this.attempt.as_mut().as_pin_mut(), this.history.as_deref_mut()) {
                (Some(attempt), _) => attempt.poll(call, service.as_deref_mut(), cx),
                (None, Some(history)) => match ready!(history.poll_backoff(call, cx)) {
                    Ok(Some(request)) => {
                        restart(this.attempt.as_mut(), request, call, service.as_deref_mut());
                        continue;
                    }
                    Ok(None) => {
                        return Poll::Ready(abandon(this.history, Stop::NotReplayable, call));
                    }
                    Err(Expired) => Poll::Ready(Outcome::failed(call.time_out(Verdict::REFUSED))),
                },
                (None, None) => unreachable!("a retry was polled after it had finished"),
            };
            if let Poll::Ready(outcome) = &polled {
                settle_budget(this.history.as_deref(), outcome, call);
                if outcome.verdict.is_final_answer() {
                    return polled;
                }
            }
            let failure = ready!(polled);
            this.attempt.set(None);
            if let ControlFlow::Break(outcome) = after_failure(this.history, failure, call) {
                return Poll::Ready(outcome);
            }
            // No slot is held during a backoff.
            call.permits.release();
        }
    }
}

/// This is out of line, so that a call which succeeds at once does not carry a second attempt's code.
#[inline(never)]
fn restart<P: Replay<Req>, Req, S, Inner: Step<P, Req, S>>(
    mut attempt: Pin<&mut Option<Inner>>,
    request: Req,
    call: &mut Call<P, Req>,
    service: Option<&mut S>,
) {
    attempt.set(Some(Inner::start(request, call, service)));
}

/// A success earns tokens. A retry that succeeded, or was never sent, also gets its own token back.
#[inline(always)]
fn settle_budget<P: Replay<Req>, Req>(
    history: Option<&History<P::Response>>,
    outcome: &Outcome<P::Response>,
    call: &Call<P, Req>,
) {
    let Limit::Of(settings) = &call.settings().retry.budget else { return };
    let has_succeeded = outcome.verdict.health == Health::Success;
    if history.is_some_and(|history| history.plan.paid) && (has_succeeded || outcome.attempts == 0)
    {
        call.state().budget().refund(settings);
    }
    if has_succeeded {
        call.state().budget().earn(settings);
    }
}

/// Plans the next attempt in `history`, or breaks with what the caller gets.
#[cold]
fn after_failure<P: Replay<Req>, Req>(
    history: &mut Option<Box<History<P::Response>>>,
    mut outcome: Outcome<P::Response>,
    call: &mut Call<P, Req>,
) -> ControlFlow<Outcome<P::Response>> {
    let (reason, now) = (call.kind_of(&outcome), call.time.now());
    // Taking the mark away keeps a retry layer further out from resending it as well.
    if outcome.verdict.turnover.take().is_some() && may_resend(&outcome, call) {
        call.report.attempts = call.report.attempts.saturating_sub(1);
        let plan = seawall_core::retry::Retry { wait: Duration::ZERO, paid: false };
        history.get_or_insert_with(|| {
            Box::new(History { failures: 0, last: outcome, plan, failed_at: now })
        });
        return ControlFlow::Continue(());
    }

    if let Some(stop) = refusal(reason).filter(|_| outcome.attempts == 0) {
        return ControlFlow::Break(match history.take() {
            // The dependency's own last word says more than our refusal to ask it again.
            Some(earlier) => earlier.give_up(stop, call),
            None => give_up(outcome, 0, stop, call),
        });
    }
    let earlier = history.take();
    let failures = earlier.as_ref().map_or(0, |earlier| earlier.failures) + outcome.attempts.min(1);
    match decide(&outcome, failures, earlier.as_deref(), call) {
        Ok(plan) => {
            call.emit(EventKind::Retry { attempts: call.report.attempts, wait: plan.wait, reason });
            *history = Some(Box::new(History { failures, last: outcome, plan, failed_at: now }));
            ControlFlow::Continue(())
        }
        Err(stop) => ControlFlow::Break(give_up(outcome, failures, stop, call)),
    }
}

/// Whether a request that met a closing connection can go again at once.
fn may_resend<P: Replay<Req>, Req>(
    outcome: &Outcome<P::Response>,
    call: &mut Call<P, Req>,
) -> bool {
    let is_safe =
        call.intent.safety > Safety::Write || outcome.verdict.effect == Effect::NotApplied;
    is_safe && !outcome.verdict.spent && call.can_replay() && !call.time.remaining().is_zero()
}

/// Why retrying stops, if the attempt was never sent for this reason.
fn refusal(reason: ErrorKind) -> Option<Stop> {
    match reason {
        ErrorKind::CircuitOpen => Some(Stop::CircuitOpen),
        ErrorKind::BulkheadFull | ErrorKind::RateLimited => Some(Stop::Refused),
        ErrorKind::Timeout(_) => Some(Stop::Deadline),
        _ => None,
    }
}

fn decide<P: Replay<Req>, Req>(
    outcome: &Outcome<P::Response>,
    failures: u32,
    earlier: Option<&History<P::Response>>,
    call: &mut Call<P, Req>,
) -> Result<seawall_core::retry::Retry, Stop> {
    // An answer that a validator has rejected earns one more attempt, and no more.
    let previous = earlier.map(|earlier| call.kind_of(&earlier.last));
    if matches!(previous, Some(ErrorKind::Partial | ErrorKind::Invalid)) {
        return Err(Stop::Attempts);
    }
    let remaining = call.time.remaining();
    if remaining.is_zero() {
        return Err(Stop::Deadline);
    }
    let failed = Failed {
        verdict: outcome.verdict,
        attempts: failures,
        max_attempts: call.max_attempts(),
        repeatable: call.intent.safety > Safety::Write,
        replayable: call.can_replay(),
        circuit_open: !call.state().circuit_is_closed() && !call.settings().observe_only,
        hedge_was_due: outcome.skips_backoff,
        remaining,
        previous_wait: earlier.map_or(Duration::ZERO, |earlier| earlier.plan.wait),
    };
    failed.decide(&call.settings().retry, call.state().budget(), random::unit())
}

/// Gives up on a retry that was planned but cannot be sent after all.
#[cold]
fn abandon<P: Replay<Req>, Req>(
    history: &mut Option<Box<History<P::Response>>>,
    stop: Stop,
    call: &mut Call<P, Req>,
) -> Outcome<P::Response> {
    let Some(history) = history.take() else { unreachable!("only a planned retry is abandoned") };
    if let (true, Limit::Of(settings)) = (history.plan.paid, &call.settings().retry.budget) {
        call.state().budget().refund(settings);
    }
    history.give_up(stop, call)
}

fn give_up<P: Replay<Req>, Req>(
    mut outcome: Outcome<P::Response>,
    failures: u32,
    stop: Stop,
    call: &mut Call<P, Req>,
) -> Outcome<P::Response> {
    // Outer layers are told not to retry only if this one has really tried, or found that it must not.
    let has_tried =
        failures > 1 || failures == 1 && matches!(stop, Stop::Budget | Stop::CircuitOpen);
    outcome.verdict.spent |= has_tried && call.max_attempts() > 1;
    call.report.stop = Some(stop);
    let (attempts, reason) = (call.report.attempts, call.kind_of(&outcome));
    call.emit(EventKind::GaveUp { attempts, stop, reason });
    outcome
}

impl<Res> History<Res> {
    /// Waits out the backoff, and returns the request unless it can no longer be replayed. Meanwhile
    /// the failed response is read into memory, so that its connection can be used again.
    #[cold]
    fn poll_backoff<P: Replay<Req, Response = Res>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Req>, Expired>> {
        let resume_at = self.failed_at + self.plan.wait;
        let drain_until = resume_at.min(self.failed_at + DRAIN_TIME);
        loop {
            let (now, mut wake_at) = (call.time.now(), resume_at);
            if let Ok(response) = &mut self.last.result
                && P::poll_drain(response, cx).is_pending()
            {
                if now < drain_until {
                    wake_at = drain_until;
                } else {
                    P::stop_draining(response);
                }
            }
            if now >= resume_at {
                return Poll::Ready(Ok(call.replay()));
            }
            ready!(call.time.poll_wait(Wait::Turn(wake_at), cx))?;
        }
    }

    fn give_up<P: Replay<Req, Response = Res>, Req>(
        mut self,
        stop: Stop,
        call: &mut Call<P, Req>,
    ) -> Outcome<Res> {
        self.last.result.iter_mut().for_each(P::stop_draining);
        give_up(self.last, self.failures, stop, call)
    }
}
