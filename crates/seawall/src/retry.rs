//! Sends the request again after a failure. Whether and when is decided in `seawall_core::retry`.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use seawall_core::retry::{Failed, Passage, Payment, Stop};
use seawall_core::settings::Limit;
use seawall_core::{Effect, Health, Time, Verdict};

use crate::call::{Call, Expired, Outcome, Retrier, Step, Wait};
use crate::event::EventKind;
use crate::protocol::Replay;
use crate::request::Safety;
use crate::state::Seat;
use crate::{ErrorKind, random};

/// The longest that a failed response keeps its connection while its body is read into memory.
const DRAIN_TIME: Duration = Duration::from_millis(250);

/// A call that waits for a token looks for one at random intervals of up to this long.
const TOKEN_RECHECK: Duration = Duration::from_millis(200);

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
    resume_at: Time,
    /// Its place among the waiting calls, while it has no token.
    seat: Option<Seat>,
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
                    Ok(Ok(request)) => {
                        restart(this.attempt.as_mut(), request, call, service.as_deref_mut());
                        continue;
                    }
                    Ok(Err(stop)) => return Poll::Ready(abandon(this.history, stop, call)),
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
    let has_succeeded = outcome.verdict.health == Health::Success;
    if has_succeeded {
        let is_retry = history.is_some_and(|history| history.failures > 0);
        call.state().note_success(is_retry, call.permits.sent_at);
    }
    let Limit::Of(settings) = &call.settings().retry.budget else { return };
    if history.is_some_and(History::has_paid) && (has_succeeded || outcome.attempts == 0) {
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
        let plan = seawall_core::retry::Retry { wait: Duration::ZERO, payment: Payment::Free };
        history.get_or_insert_with(|| Box::new(History::new(0, outcome, plan, now)));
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
    if outcome.verdict.health == Health::Failure {
        call.state().with_outlook(|outlook| outlook.failed(failures > 1, now));
    }
    match decide(&outcome, failures, earlier.as_deref(), call) {
        Ok(plan) => {
            call.emit(EventKind::Retry { attempts: call.report.attempts, wait: plan.wait, reason });
            *history = Some(Box::new(History::new(failures, outcome, plan, now)));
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
    let (is_futile, failing_since) =
        call.state().with_outlook(|outlook| (outlook.is_futile(), outlook.failing_since()));
    let failed = Failed {
        verdict: outcome.verdict,
        // A hedge is extra, but a late read's second request is one of its attempts.
        attempts: if call.settings().hedge.enabled {
            failures
        } else {
            failures.max(call.report.attempts)
        },
        max_attempts: call.max_attempts(),
        is_capped: call.is_capped(),
        patience: call.patience(),
        is_futile,
        failing_since,
        now: call.time.now(),
        repeatable: call.intent.safety > Safety::Write,
        replayable: call.can_replay(),
        circuit: passage(call),
        hedge_was_due: outcome.skips_backoff,
        remaining,
        previous_wait: earlier.map_or(Duration::ZERO, |earlier| earlier.plan.wait),
    };
    failed.decide(&call.settings().retry, call.state().budget(), random::unit())
}

/// What the circuit would do with the call's next attempt.
fn passage<P: Replay<Req>, Req>(call: &mut Call<P, Req>) -> Passage {
    if call.state().circuit_is_closed() || call.settings().observe_only {
        return Passage::Clear;
    }
    let now = call.time.now();
    let is_held = call.waiter().is_some_and(|waiter| call.state().circuit_holds(&waiter, now));
    if is_held { Passage::Held } else { Passage::Refused }
}

/// Gives up on a retry that was planned but cannot be sent after all.
#[cold]
fn abandon<P: Replay<Req>, Req>(
    history: &mut Option<Box<History<P::Response>>>,
    stop: Stop,
    call: &mut Call<P, Req>,
) -> Outcome<P::Response> {
    let Some(history) = history.take() else { unreachable!("only a planned retry is abandoned") };
    if let (true, Limit::Of(settings)) = (history.has_paid(), &call.settings().retry.budget) {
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
    fn new(failures: u32, last: Outcome<Res>, plan: seawall_core::retry::Retry, now: Time) -> Self {
        Self { failures, last, plan, failed_at: now, resume_at: now + plan.wait, seat: None }
    }

    fn has_paid(&self) -> bool {
        self.plan.payment == Payment::Paid
    }

    /// Waits out the backoff and for a token, and returns the request or why it cannot go. Meanwhile
    /// the failed response is read into memory, so that its connection can be used again.
    #[cold]
    fn poll_backoff<P: Replay<Req, Response = Res>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Req, Stop>, Expired>> {
        loop {
            let resume_at = self.resume_at;
            let drain_until = resume_at.min(self.failed_at + DRAIN_TIME);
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
                let Payment::Owed(until) = self.plan.payment else {
                    return Poll::Ready(Ok(call.replay().ok_or(Stop::NotReplayable)));
                };
                match self.seek_token(until, call) {
                    Ok(()) => continue,
                    Err(stop) => return Poll::Ready(Ok(Err(stop))),
                }
            }
            ready!(call.time.poll_wait(Wait::Turn(wake_at), cx))?;
        }
    }

    /// Looks for the token that the retry is owed, and sets the time to send it or to look again.
    fn seek_token<P: Replay<Req>, Req>(
        &mut self,
        until: Time,
        call: &mut Call<P, Req>,
    ) -> Result<(), Stop> {
        let now = call.time.now();
        let soon = until.min(now + TOKEN_RECHECK.mul_f64(random::unit().max(0.05)));
        (self.plan.payment, self.resume_at) = match passage(call) {
            Passage::Refused => return Err(Stop::CircuitOpen),
            Passage::Held => (Payment::Free, now),
            // A token comes back just as a call ends. Going at once would take the place that it
            // left from a first attempt, and add a failure for each success.
            _ if call.state().budget().withdraw_or_trickle(now) => {
                (Payment::Paid, if self.last.verdict.throttled { now } else { soon })
            }
            _ if now >= until => return Err(Stop::Budget),
            _ => {
                let seat =
                    self.seat.take().or_else(|| Seat::take(&call.permits.state, Stop::Budget));
                (self.seat, self.resume_at) = (Some(seat.ok_or(Stop::Budget)?), soon);
                return Ok(());
            }
        };
        self.seat = None;
        Ok(())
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
