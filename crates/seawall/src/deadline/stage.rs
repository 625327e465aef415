//! Tightens a call's cutoff. The engine enforces it and writes it into the request.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use seawall_core::Nanos;

use crate::TimeLimit;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::policy::Effective;
use crate::protocol::Protocol;
use crate::scope::Cutoff;

/// What a deadline covers.
pub(crate) const TOTAL: u8 = 0;
pub(crate) const ATTEMPT: u8 = 1;
/// One attempt if a retry layer encloses it, and otherwise the total.
pub(crate) const ALONE: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub struct DeadlineStage<const COVERS: u8>(pub(crate) Nanos);

impl<P: Protocol<Req>, Req, const COVERS: u8> Stage<P, Req> for DeadlineStage<COVERS> {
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
        if COVERS == ATTEMPT
            && call.held.lane.effective.attempt == Nanos::MAX
            && call.intent.overrides.is_none()
        {
            call.body_cutoff = Some(call.cutoff);
            return Poll::Ready(ControlFlow::Continue(()));
        }
        if COVERS == TOTAL {
            call.enrol();
        }
        let Effective { total, attempt, .. } = *call.held.lane.effective;
        let is_named = call.held.lane.names().dependency.is_some();
        let total = match call.settings().explicit.total {
            true if is_named => total.min(self.0),
            false if COVERS == ALONE => self.0,
            _ => total,
        };
        let (limit, configured) = match COVERS {
            ATTEMPT => (TimeLimit::Attempt, attempt),
            ALONE if call.is_retried => (TimeLimit::Attempt, attempt.min(total)),
            _ => (TimeLimit::Total, total),
        };
        let overridden = call.intent.overridden(|overrides| match limit {
            TimeLimit::Attempt => overrides.attempt,
            _ => overrides.total,
        });
        // A request that allows more time is not failing at the usual limit. One that allows
        // less is merely impatient.
        let is_stream = call.intent.streaming
            && limit == TimeLimit::Total
            && !call.settings().explicit.total
            && COVERS != ALONE;
        let usual =
            if is_stream { call.settings().deadline.idle.or_max().into() } else { configured };
        let patience = usual.max(overridden.unwrap_or_default());
        call.held.patience = call.held.patience.min(patience);

        *outside = Some(call.cutoff);
        let asked = if COVERS == ATTEMPT { Cutoff::NEVER } else { call.heed(request.as_ref()) };
        let (is_set, idle) = (
            call.settings().explicit.total || COVERS == ALONE,
            call.settings().deadline.idle.or_max(),
        );
        if limit == TimeLimit::Attempt || (is_set || overridden.is_some()) && !call.intent.streaming
        {
            call.tighten(overridden.unwrap_or(configured), limit);
        } else if !call.intent.streaming {
            call.silence = configured;
            call.tighten_renewable(configured, limit);
        } else {
            // Zero would mean that the upload's silences are not bounded apart from the total.
            call.silence = idle.min(std::time::Duration::from_secs(u32::MAX.into())).into();
            match overridden.or(is_set.then_some(configured)) {
                Some(total) => call.tighten_renewable(total, limit),
                None => call.tighten_renewable(idle.into(), TimeLimit::Idle),
            }
        }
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
        if let Some(cutoff) = outside.take() {
            call.cutoff = cutoff;
        }
        Flow::Out
    }
}
