//! Sets a call up so that a ladder can take over if it fails.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use super::descent::Descent;
use super::rung::Source;
use super::{Ladder, keeper};
use crate::TimeLimit;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::protocol::{Replay, Safety};
use crate::scope::Cutoff;

pub struct State<Res> {
    /// When the whole ladder must have ended.
    pub(super) end: Cutoff,
    pub(super) descent: Option<Box<Descent<Res>>>,
}

impl<P: Replay<Req>, Req> Stage<P, Req> for Ladder<P, Req> {
    type State = State<P::Response>;

    #[inline(always)]
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if state.descent.is_some() {
            return self.poll_rung(state, call, request, cx);
        }
        call.heed(request.as_ref());
        let total = match call.intent.overridden(|overrides| overrides.total) {
            Some(primary) => call.settings().fallback.total_given(primary.duration()).into(),
            None => call.held.lane.effective.fallback_total,
        };
        let settings = call.settings();
        let is_set = settings.explicit.total || call.intent.overridden(|own| own.total).is_some();
        if settings.fallback.total.is_some() || is_set && !call.intent.streaming {
            call.tighten(total, TimeLimit::Fallback);
        } else if is_set || !call.intent.streaming {
            call.tighten_renewable(total, TimeLimit::Fallback);
        } else {
            let total = settings.fallback.total_given(settings.deadline.idle.or_max());
            call.tighten_renewable(total.into(), TimeLimit::Fallback);
        }
        state.end = call.cutoff;
        if self.0.has_reserves {
            self.leave_time_for(0..self.0.rungs.len(), call);
        }
        if let (Some(index), Some(request)) = (self.0.stale, request.as_mut()) {
            call.extras().keeper = match &self.0.rungs[index].source {
                Source::Stale(Some(place)) => {
                    (call.intent.safety == Safety::Read).then(|| place(request))
                }
                _ => P::keeper(request, &call.held.lane),
            };
        }
        if self.0.needs_request {
            call.save(request);
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if state.descent.is_none() && !outcome.verdict.degradable {
            if call.extra(|extras| &extras.keeper).is_some() {
                keeper::keep(call, outcome);
            }
            return Flow::Out;
        }
        call.cutoff = state.end;
        self.descend(&mut state.descent, call, outcome)
    }
}

impl<Res> Default for State<Res> {
    #[inline(always)]
    fn default() -> Self {
        Self { end: Cutoff::NEVER, descent: None }
    }
}

impl<Res> std::fmt::Debug for State<Res> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").field("end", &self.end).finish_non_exhaustive()
    }
}
