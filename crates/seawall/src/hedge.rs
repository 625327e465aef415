//! Decides whether and when a slow read is sent a second time. The engine runs the race.

use std::ops::ControlFlow;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::settings::Limit;
use seawall_core::{Health, Time};

use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay, Safety};
use crate::scope::Cutoff;

#[derive(Clone, Copy, Debug, Default)]
pub struct HedgeStage;

/// A first attempt that may be hedged.
#[derive(Debug)]
pub(crate) struct Plan {
    /// `None` while the delay is still being learned.
    delay: Option<Duration>,
    /// The call's cutoff, before the attempt tightens it.
    cutoff: Cutoff,
    is_used: bool,
}

impl<P: Replay<Req>, Req> Stage<P, Req> for HedgeStage {
    type State = ();

    const HEDGES: bool = true;

    #[inline(always)]
    fn enter(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if call.settings().hedge.enabled {
            plan(call, request);
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if let Some(plan) = call.take_extra(|extras| &mut extras.hedge) {
            let now = call.now();
            let (latency, lane) = (call.held.ran(now).duration(), &call.held.lane);
            // One that lost to its hedge was slow too, and leaving it out would skew the estimate.
            if outcome.verdict.health == Health::Success || plan.is_used {
                lane.hedge_delay().observe(latency, lane.settings().hedge.quantile);
            }
            call.hedge_was_due = plan.delay.is_some() && !plan.is_used && lane.is_calm();
        }
        Flow::Out
    }

    fn hedge(&self, call: &mut Call<P, Req>) -> Option<(Req, Call<P, Req>)> {
        let plan = call.extras().hedge.as_mut()?;
        plan.is_used = true;
        let (cutoff, lane) = (plan.cutoff, &call.held.lane);
        let saved = call.saved.as_mut().filter(|saved| P::is_complete(saved) && lane.is_calm())?;
        let request = P::restore(saved)?;
        let is_paid = lane.settings().retry.budget == Limit::Unlimited || lane.budget().withdraw();
        is_paid.then(|| {
            call.emit(EventKind::Hedge);
            (request, call.fork(cutoff))
        })
    }
}

#[cold]
fn plan<P: Replay<Req>, Req>(call: &mut Call<P, Req>, request: &mut Option<Req>) {
    let is_single = call.intent.overridden(|overrides| overrides.attempts) == Some(1);
    if call.intent.safety == Safety::Read
        && !call.intent.streaming
        && !is_single
        && call.report.attempts == 0
    {
        call.save(request);
        let delay = call.settings().hedge.delay.or_else(|| call.held.lane.hedge_delay().get());
        call.extras().hedge = Some(Plan { delay, cutoff: call.cutoff, is_used: false });
    }
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// When the hedge should start.
    pub(crate) fn hedge_due(&self) -> Time {
        let delay = self
            .extra(|extras| &extras.hedge)
            .filter(|plan| !plan.is_used)
            .and_then(|plan| plan.delay);
        self.held.sent_at.zip(delay).map_or(Time::NEVER, |(sent_at, delay)| sent_at + delay)
    }

    /// Counts a hedge that has ended. One that was never sent gets its token back.
    pub(crate) fn count_hedge(&mut self, attempts: u32) {
        self.report.attempts = self.report.attempts.saturating_add(attempts);
        if let (0, Some(budget)) = (attempts, self.settings().retry.budget.get()) {
            self.held.lane.budget().refund(&budget);
        }
    }
}
