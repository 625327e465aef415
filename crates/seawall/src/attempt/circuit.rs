//! Asks the key's circuit breaker for a permit, and tells it how the attempt went.

use std::pin::Pin;
use std::task::Context;

use seawall_core::circuit::{Admission as Decision, Waiter};
use seawall_core::retry::Stop;
use seawall_core::{Health, Nanos, Time};
use tokio::sync::futures::OwnedNotified;

use super::gate::{Admission, Gate};
use crate::ErrorKind;
use crate::call::{Call, Outcome, Retrier};
use crate::protocol::Protocol;
use crate::state::Seat;

#[derive(Default)]
pub(crate) struct CircuitGate(Option<Box<Held>>);

/// An attempt that is waiting for the circuit to close.
struct Held {
    seat: Seat,
    news: Option<Pin<Box<OwnedNotified>>>,
    /// When it began to wait. This is cleared if the circuit ends the wait, and not the caller.
    since: Option<Time>,
}

impl Gate for CircuitGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Admission {
        // A readiness probe's 503 is no failure, and a refused liveness probe restarts the server.
        if call.intent.is_health_check {
            return Admission::Pass(());
        }
        match call.state().try_admit() {
            Some(permit) if self.0.is_none() => {
                call.permits.permit = Some(permit);
                Admission::Pass(())
            }
            _ => self.ask(call, cx),
        }
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        let is_timed = call.time.has_waited || call.settings().circuit.slow_call.is_some();
        let latency = if is_timed { call.permits.ran(call.time.now()) } else { Nanos::ZERO };
        match outcome.verdict.health {
            Health::Success => call.permits.good_head(latency),
            // An inner layer that timed out does not know this key's usual latency, but we do.
            Health::Neutral if outcome.verdict.expired => {
                let health = call.permits.health_of_silence(call.time.now());
                call.permits.settle(health, latency);
            }
            health => call.permits.settle(health, latency),
        }
        if outcome.verdict.health != Health::Success {
            self.0 = None;
            call.may_be_held = may_hold(call);
        }
    }
}

impl CircuitGate {
    #[cold]
    fn ask<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Admission {
        call.may_be_held = may_hold(call);
        let waiter = call.waiter().map(|waiter| Waiter { is_waiting: self.0.is_some(), ..waiter });
        // Listening starts before the question is asked, so that no news can slip in between.
        let news = call.state().circuit_news();
        let mut retry_after = None;
        match call.state().admit(waiter.as_ref()) {
            Decision::Granted(permit) => call.permits.permit = Some(permit),
            Decision::Wait(_) if call.settings().observe_only => {}
            Decision::Wait(until) if call.patience().is_some() && self.hold(news, call, cx) => {
                return Admission::Wait(until);
            }
            Decision::Wait(_) => retry_after = Some(None),
            Decision::Refused { retry_after: after } => retry_after = Some(after),
        }
        if let Some(mut held) = self.0.take() {
            held.since = None;
        }
        match retry_after {
            None => Admission::Pass(()),
            // An operator's quarantine holds even while the policy only observes.
            Some(_) if call.state().is_quarantined() => {
                Admission::Refuse(call.refuse(ErrorKind::CircuitOpen, None))
            }
            Some(after) => Admission::refuse_unless_observing(call, ErrorKind::CircuitOpen, after),
        }
    }

    /// Has the task woken by the circuit's next news. `false` if too many calls are waiting.
    fn hold<P: Protocol<Req>, Req>(
        &mut self,
        news: OwnedNotified,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> bool {
        if self.0.is_none() {
            let since = Some(call.time.now());
            self.0 = Seat::take(&call.permits.state, Stop::CircuitOpen)
                .map(|seat| Box::new(Held { seat, news: None, since }));
        }
        let Some(held) = &mut self.0 else { return false };
        if held.news.insert(Box::pin(news)).as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        true
    }
}

/// Only the standard stack holds calls, and only under the default rule.
fn may_hold<P: Protocol<Req>, Req>(call: &Call<P, Req>) -> bool {
    let settings = call.settings();
    call.retried_by == Retrier::ThisLayer
        && !call.intent.is_hedge
        && !settings.circuit.has_own_rule()
        && !settings.observe_only
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(since) = self.since {
            self.seat.state().waiter_left(since);
        }
    }
}
