//! Takes the lane's slots, or waits for them.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use seawall_core::adaptive::Waiter;
use seawall_core::settings::Priority;
use seawall_core::{Health, Time};

use crate::ErrorKind;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::protocol::Protocol;

#[derive(Clone, Copy, Debug, Default)]
pub struct BulkheadStage;

impl<P: Protocol<Req>, Req> Stage<P, Req> for BulkheadStage {
    type State = ();

    #[inline(always)]
    fn enter(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        _: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if call.intent.is_health_check {
            return Poll::Ready(ControlFlow::Continue(()));
        }
        if call.held.lane.adapts() && !call.held.slots.is_waiting() {
            let attempt = call.held.lane.effective.attempt;
            call.held.slots.allowed = call.nanos_left().min(attempt);
        }
        let held = &mut call.held;
        if held.slots.try_take(&held.lane) {
            Poll::Ready(ControlFlow::Continue(()))
        } else {
            wait(call, cx)
        }
    }

    #[inline(always)]
    fn leave(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        let answered = outcome.verdict.health == Health::Success;
        // A call that never waited, or that failed outright, says nothing of a queue.
        if call.has_waited && (answered || outcome.verdict.expired) {
            let now = call.now();
            call.held.report_latency(answered, now);
        }
        let held = &mut call.held;
        held.slots.release_at_head(&held.lane);
        Flow::Out
    }
}

#[cold]
fn wait<P: Protocol<Req>, Req>(
    call: &mut Call<P, Req>,
    cx: &mut Context<'_>,
) -> Entry<P::Response> {
    let now = call.now();
    let priority = call.intent.overridden(|overrides| overrides.priority);
    let priority = priority.unwrap_or(call.settings().bulkhead.priority);
    let waited = now.since(*call.held.slots.waiting_since.get_or_insert(now));
    let waiter =
        Waiter { waited, remaining: call.remaining(), is_critical: priority == Priority::Critical };
    let allowance = call.held.lane.allowance(waiter, now);
    if call.settings().observe_only {
        call.held.slots.take_anyway(&call.held.lane);
        return call.refuse_unless_observing(ErrorKind::BulkheadFull, None);
    }
    // Work that cannot finish in the time it has left would only take a slot from work that can.
    if allowance.is_some_and(|allowance| allowance.is_zero()) || call.is_racing {
        return call.refuse(ErrorKind::BulkheadFull, None);
    }
    let held = &mut call.held;
    match held.slots.poll_take(&held.lane, priority, cx.waker()) {
        Poll::Ready(true) => Poll::Ready(ControlFlow::Continue(())),
        Poll::Ready(false) => call.refuse(ErrorKind::BulkheadFull, None),
        Poll::Pending => {
            call.wake_by(allowance.map_or(Time::NEVER, |allowance| now + allowance));
            Poll::Pending
        }
    }
}
