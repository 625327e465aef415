//! Sends a slow read a second time, and takes whichever good answer comes first.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use seawall_core::settings::Limit;
use seawall_core::{Health, Nanos, Time};

use crate::call::{Call, Delivery, Outcome, Step};
use crate::clock::Timer;
use crate::deadline::Deadlines;
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay};
use crate::random;
use crate::request::Safety;

/// Without hedging, a read is late once it has used one part in this many of its time.
const LATE: u64 = 3;

#[pin_project]
pub(crate) struct Hedge<P: Protocol<Req>, Req, Inner> {
    /// The first attempt, until it has ended.
    #[pin]
    first: Option<Inner>,
    /// There is none unless the attempt may be hedged.
    race: Option<Box<Race<P, Req, Inner>>>,
}

struct Race<P: Protocol<Req>, Req, Inner> {
    second: Second<P, Req, Inner>,
    /// The call's deadlines, before the first attempt added its own timeout.
    limits: Deadlines,
    /// The first attempt's failure, while the second may yet do better.
    failure: Option<Outcome<P::Response>>,
    /// Hedging is off, but the first attempt is so late that it may have been lost.
    is_rescue: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is kept only inside the boxed race")]
enum Second<P: Protocol<Req>, Req, Inner> {
    /// It starts this long after the first was sent. The delay is `None` while it is being learned.
    Due(Option<Duration>, Timer),
    /// It has a call of its own, since it takes its own permit and slots.
    Running(Call<P, Req>, Pin<Box<Inner>>),
    /// It failed or was never sent. The dependency may have said when, or whether, to try again.
    Over { not_before: Option<Time>, is_spent: bool },
}

impl<P: Replay<Req>, Req, S, Inner: Step<P, Req, S>> Step<P, Req, S> for Hedge<P, Req, Inner> {
    #[inline(always)]
    fn start(mut request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self {
        let mut race = None;
        if call.settings().hedge.enabled {
            race = Race::plan(&mut request, call);
        } else if call.intent.safety == Safety::Read && call.time.limits.next.is_set() {
            let late = call.time.now() + call.time.left().part(LATE);
            call.time.set_alarm(late);
        }
        Self { first: Some(Inner::start(request, call, service)), race }
    }

    #[inline(always)]
    fn poll(
        self: Pin<&mut Self>,
        call: &mut Call<P, Req>,
        mut service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>> {
        let mut this = self.project();
        if let (None, Some(first)) = (&this.race, this.first.as_mut().as_pin_mut()) {
            let polled = first.poll(call, service.as_deref_mut(), cx);
            if polled.is_ready() || !call.time.take_alarm() {
                return polled;
            }
            *this.race = Race::rescue(call);
        }
        this.race.as_mut().map_or(Poll::Pending, |race| race.poll(this.first, call, service, cx))
    }
}

impl<P: Replay<Req>, Req, Inner> Race<P, Req, Inner> {
    #[cold]
    fn plan(request: &mut Req, call: &mut Call<P, Req>) -> Option<Box<Self>> {
        let delay = call.settings().hedge.delay.or_else(|| call.state().hedge_delay().get());
        Self::new(delay, false, call).inspect(|_| call.save(request))
    }

    /// A read that is far later than usual is sent once more, unless the user has decided how many
    /// attempts it gets, or how long each may take.
    #[cold]
    fn rescue(call: &mut Call<P, Req>) -> Option<Box<Self>> {
        let has_timeout = call.state().effective.attempt != Nanos::MAX
            || call.intent.overridden(|overrides| overrides.attempt).is_some();
        let is_off = has_timeout || call.is_capped() || call.settings().retry.window.is_zero();
        Self::new(call.state().well_past_usual(), true, call).filter(|_| !is_off)
    }

    /// Only the first attempt of a read is sent twice.
    fn new(delay: Option<Duration>, is_rescue: bool, call: &Call<P, Req>) -> Option<Box<Self>> {
        let is_single = call.intent.overridden(|overrides| overrides.attempts) == Some(1);
        let is_plain_read = call.intent.safety == Safety::Read && !call.intent.streaming;
        (is_plain_read && !is_single && call.report.attempts == 0).then(|| {
            let second = Second::Due(delay, Timer::default());
            Box::new(Self { second, limits: call.time.limits, failure: None, is_rescue })
        })
    }

    #[inline(never)]
    fn poll<S>(
        &mut self,
        mut first: Pin<&mut Option<Inner>>,
        call: &mut Call<P, Req>,
        mut service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>>
    where
        Inner: Step<P, Req, S>,
    {
        if let Some(attempt) = first.as_mut().as_pin_mut()
            && let Poll::Ready(mut outcome) = attempt.poll(call, service.as_deref_mut(), cx)
        {
            first.set(None);
            // An attempt that was slow enough to be hedged counts too, or the estimate would sink.
            if outcome.verdict.health == Health::Success || !matches!(self.second, Second::Due(..))
            {
                learn_delay(call);
            }
            match &mut self.second {
                Second::Running(other, _)
                    if other.delivery == Delivery::InFlight
                        && !is_answer(&outcome)
                        && !call.time.remaining().is_zero() =>
                {
                    call.permits.release();
                    self.failure = Some(outcome);
                }
                Second::Running(other, _) => {
                    count_second(cancel(other), call);
                    return Poll::Ready(outcome);
                }
                Second::Due(delay, _) => {
                    outcome.skips_backoff =
                        !self.is_rescue && delay.is_some() && call.state().is_calm();
                    return Poll::Ready(outcome);
                }
                Second::Over { .. } => return Poll::Ready(self.second.advise(outcome, call)),
            }
        }

        while let Second::Due(delay, timer) = &mut self.second {
            let sent_at = call.permits.sent_at.filter(|_| call.delivery == Delivery::InFlight);
            ready!(
                timer.poll_until(
                    sent_at.zip(*delay).map_or(Time::NEVER, |(at, delay)| at + delay),
                    cx
                )
            );
            if self.is_rescue && !may_rescue(call) {
                let ran = call.time.now().since(sent_at.unwrap_or(Time::NEVER));
                *delay =
                    (*delay).max(Some(ran)).map(|ran| ran.mul_f64(1.05 + random::unit() / 10.0));
                continue;
            }
            self.second = Second::start(self.limits, self.is_rescue, call, service.as_deref_mut());
        }
        let Second::Running(other, attempt) = &mut self.second else { return Poll::Pending };
        other.time.resume();
        let outcome = ready!(attempt.as_mut().poll(other, service, cx));
        count_second(outcome.attempts, call);

        if is_answer(&outcome) {
            if first.is_some() {
                first.set(None);
                learn_delay(call);
                call.report.attempts += cancel(call);
            }
            if let (true, Limit::Of(budget)) = (self.is_rescue, &call.settings().retry.budget) {
                call.state().budget().refund(budget);
            }
            call.report.effect = call.report.effect.max(outcome.verdict.effect);
            (call.time.limits, call.time.body) = (self.limits, other.time.body);
            mem::swap(&mut call.permits, &mut other.permits);
            return Poll::Ready(outcome);
        }
        if other.delivery == Delivery::ServiceFailed {
            call.delivery = Delivery::ServiceFailed;
        }
        let (was_sent, verdict) = (outcome.attempts > 0, outcome.verdict);
        let not_before = verdict.hint.filter(|_| was_sent).map(|hint| call.time.now() + hint);
        self.second = Second::Over { not_before, is_spent: was_sent && verdict.spent };
        self.failure
            .take()
            .map_or(Poll::Pending, |failure| Poll::Ready(self.second.advise(failure, call)))
    }
}

impl<P: Replay<Req>, Req, Inner> Second<P, Req, Inner> {
    /// Sends the hedge, unless the dependency is in trouble or the retry budget is empty.
    fn start<S>(
        limits: Deadlines,
        is_rescue: bool,
        call: &mut Call<P, Req>,
        service: Option<&mut S>,
    ) -> Self
    where
        Inner: Step<P, Req, S>,
    {
        let may_go = call.saved.as_ref().is_some_and(P::is_complete)
            && (is_rescue || call.state().is_calm());
        let request = may_go.then(|| call.replay()).flatten().filter(|_| {
            call.settings().retry.budget == Limit::Unlimited || call.state().budget().withdraw()
        });
        let Some(request) = request else {
            return Self::Over { not_before: None, is_spent: false };
        };
        call.emit(EventKind::Hedge);

        let mut other =
            Call::new(call.protocol.clone(), call.permits.state.clone(), call.intent.clone());
        other.intent.is_hedge = true;
        other.time = call.time.fork(limits);
        other.permits.configured_timeout = call.permits.configured_timeout;
        (other.report.attempts, other.retried_by) = (1, call.retried_by);
        let attempt = Box::pin(Inner::start(request, &mut other, service));
        Self::Running(other, attempt)
    }

    /// Adds to the first attempt's failure what the dependency told the second.
    fn advise(
        &self,
        mut outcome: Outcome<P::Response>,
        call: &mut Call<P, Req>,
    ) -> Outcome<P::Response> {
        if let (Self::Over { not_before, is_spent }, false) = (self, is_answer(&outcome)) {
            let hint = not_before.map(|time| time.since(call.time.now()));
            outcome.verdict.hint = outcome.verdict.hint.max(hint);
            outcome.verdict.spent |= is_spent;
        }
        outcome
    }
}

/// Whether a second attempt is likely to fare better, and can be paid for.
fn may_rescue<P: Protocol<Req>, Req>(call: &mut Call<P, Req>) -> bool {
    let now = call.time.now();
    let (state, sent) = (call.state(), call.permits.sent_at.unwrap_or(now));
    let has_token =
        call.settings().retry.budget == Limit::Unlimited || state.budget().balance() >= 1.0;
    has_token
        && state.circuit_is_closed()
        && !state.is_congested()
        && state.with_outlook(|outlook| outlook.take_resend(sent, now))
}

/// A fast failure must not win the race.
fn is_answer<Res>(outcome: &Outcome<Res>) -> bool {
    outcome.result.is_ok() && !outcome.verdict.transient && !outcome.verdict.degradable
}

fn learn_delay<P: Protocol<Req>, Req>(call: &mut Call<P, Req>) {
    let latency = call.permits.ran(call.time.now()).duration();
    call.state().hedge_delay().observe(latency, call.settings().hedge.quantile);
}

/// Gives back what the loser held, without holding its loss against the dependency. Returns how
/// many requests it had sent.
fn cancel<P: Protocol<Req>, Req>(loser: &mut Call<P, Req>) -> u32 {
    let permits = &mut loser.permits;
    permits.settle(Health::Neutral, Nanos::ZERO);
    permits.slots.release(&permits.state);
    let was_sent = loser.delivery == Delivery::InFlight;
    if was_sent {
        loser.delivery = Delivery::NotInFlight;
    }
    was_sent.into()
}

/// Counts a hedge that has ended. One that was never sent gets its token back.
fn count_second<P: Protocol<Req>, Req>(attempts: u32, call: &mut Call<P, Req>) {
    call.report.attempts = call.report.attempts.saturating_add(attempts);
    if let (0, Limit::Of(budget)) = (attempts, &call.settings().retry.budget) {
        call.state().budget().refund(budget);
    }
}
