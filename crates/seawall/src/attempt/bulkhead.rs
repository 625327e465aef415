//! Takes the key's bulkhead slots, or waits for them.

use std::task::{Context, Poll};

use seawall_core::adaptive::Waiter;
use seawall_core::settings::Priority;
use seawall_core::{Health, Time};

use super::gate::{Admission, Gate};
use crate::ErrorKind;
use crate::call::{Call, Outcome};
use crate::protocol::Protocol;

#[derive(Default)]
pub(crate) struct BulkheadGate;

impl Gate for BulkheadGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Admission {
        if call.intent.is_health_check {
            return Admission::Pass(());
        }
        if call.state().adapts() && !call.permits.slots.is_waiting() {
            call.permits.slots.allowed = call.time.left().min(call.state().effective.attempt);
        }
        let permits = &mut call.permits;
        if permits.slots.try_take(&permits.state) { Admission::Pass(()) } else { queue(call, cx) }
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        let is_answered = outcome.verdict.health == Health::Success;
        // A call that never waited, or that failed outright, says nothing of a queue.
        if call.state().adapts() && call.time.has_waited && (is_answered || outcome.verdict.expired)
        {
            call.permits.report_latency(is_answered, call.time.now());
        }
        let permits = &mut call.permits;
        permits.slots.release_at_head(&permits.state, is_answered);
    }
}

#[cold]
fn queue<P: Protocol<Req>, Req>(call: &mut Call<P, Req>, cx: &mut Context<'_>) -> Admission {
    let now = call.time.now();
    let permits = &mut call.permits;
    if !call.intent.is_hedge && permits.slots.try_bypass(&permits.state, now) {
        return Admission::Pass(());
    }
    let priority = call.intent.overridden(|overrides| overrides.priority);
    let priority = priority.unwrap_or(call.settings().bulkhead.priority);
    let waited = now.since(*call.permits.slots.waiting_since.get_or_insert(now));
    let is_critical = priority == Priority::Critical;
    let waiter = Waiter { waited, remaining: call.time.remaining(), is_critical };
    let allowance = call.state().allowance(waiter, now);
    let permits = &mut call.permits;
    if permits.state.settings().observe_only {
        permits.slots.take_anyway(&permits.state);
        return Admission::refuse_unless_observing(call, ErrorKind::BulkheadFull, None);
    }
    // Work that cannot finish in the time it has left would only take a slot from work that can.
    let may_wait = !call.intent.is_hedge && allowance.is_none_or(|time| !time.is_zero());
    match may_wait.then(|| permits.slots.poll_take(&permits.state, priority, cx.waker())) {
        Some(Poll::Ready(true)) => Admission::Pass(()),
        Some(Poll::Pending) => Admission::Wait(allowance.map_or(Time::NEVER, |time| now + time)),
        Some(Poll::Ready(false)) | None => {
            Admission::Refuse(call.refuse(ErrorKind::BulkheadFull, None))
        }
    }
}
