//! Tightens a call's cutoff. The engine enforces it and writes it into the request.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use crate::TimeLimit;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::policy::Effective;
use crate::protocol::Protocol;
use crate::scope::Cutoff;

/// What a deadline covers.
#[derive(Clone, Copy, Debug)]
pub enum DeadlineStage {
    Total,
    Attempt,
    /// One attempt if a retry layer encloses it, and otherwise the total.
    Alone,
}

impl<P: Protocol<Req>, Req> Stage<P, Req> for DeadlineStage {
    /// The cutoff outside this stage.
    type State = Option<Cutoff>;

    #[inline(always)]
    fn enter(
        &self,
        outside: &mut Option<Cutoff>,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        *outside = Some(call.cutoff);
        if matches!(self, Self::Total) {
            call.enrol();
        }
        let Effective { total, attempt, .. } = *call.held.lane.effective;
        let (limit, configured) = match self {
            Self::Attempt => (TimeLimit::Attempt, attempt),
            Self::Alone if call.is_retried => (TimeLimit::Attempt, attempt.min(total)),
            Self::Alone | Self::Total => (TimeLimit::Total, total),
        };
        let overridden = call.intent.overridden(|overrides| match limit {
            TimeLimit::Attempt => overrides.attempt,
            _ => overrides.total,
        });
        // A request that allows more time is not failing at the usual limit. One that allows
        // less is merely impatient.
        let patience = configured.max(overridden.unwrap_or_default());
        call.held.patience = call.held.patience.min(patience);

        let asked =
            if matches!(self, Self::Attempt) { Cutoff::NEVER } else { call.heed(request.as_ref()) };
        call.tighten(overridden.unwrap_or(configured), limit);
        // A server's own limit runs to the response head, and only its caller's covers the body.
        call.body_cutoff = Some(if call.intent.inbound { asked } else { call.cutoff });
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(
        &self,
        outside: &mut Option<Cutoff>,
        call: &mut Call<P, Req>,
        _: &mut Outcome<P::Response>,
    ) -> Flow {
        call.cutoff = outside.take().unwrap_or(call.cutoff);
        Flow::Out
    }
}
