//! Keeps good answers, to stand in when a later call fails.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::{Effect, Health, Verdict};

use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay};
use crate::{Degraded, ErrorKind};

/// One call's place in a cache of stale copies.
pub trait Keeper<Res>: Send + Sync {
    /// Takes note of the dependency's own answer.
    fn keep(self: Box<Self>, response: &mut Res);

    /// A copy and its age, if there is one that may stand in after `failure`.
    fn recall(&self, failure: ErrorKind) -> Option<(Res, Duration)>;
}

/// Serves `fallback.stale_for` in the standard stack, unless a ladder has a rung for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StaleStage;

impl<P: Replay<Req>, Req> Stage<P, Req> for StaleStage {
    /// The call's keeper is this stage's own.
    type State = bool;

    #[inline(always)]
    fn enter(
        &self,
        is_own: &mut bool,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if call.settings().fallback.stale_for.is_some()
            && call.extra(|extras| &extras.keeper).is_none()
        {
            call.extras().keeper =
                request.as_mut().and_then(|request| P::keeper(request, &call.held.lane));
            *is_own = true;
            // A ladder's copy was made before the keeper marked the request, and retries use it.
            if call.saved.take_if(|saved| P::is_complete(saved)).is_some() {
                call.save(request);
            }
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(
        &self,
        is_own: &mut bool,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if *is_own && call.extra(|extras| &extras.keeper).is_some() {
            serve_or_keep(call, outcome);
        }
        Flow::Out
    }
}

#[cold]
fn serve_or_keep<P: Protocol<Req>, Req>(
    call: &mut Call<P, Req>,
    outcome: &mut Outcome<P::Response>,
) {
    if !outcome.verdict.degradable || call.remaining().is_zero() {
        return keep(call, outcome);
    }
    let reason = outcome.kind(&call.protocol);
    if let Some((copy, age)) =
        call.take_extra(|extras| &mut extras.keeper).and_then(|keeper| keeper.recall(reason))
    {
        let verdict = Verdict::SUCCESS.with_effect(Effect::NotApplied);
        *outcome = Outcome { result: Ok(copy), verdict, attempts: 0 };
        call.held.release();
        mark_degraded(call, "stale".into(), reason, Some(age));
    }
}

pub(super) fn keep<P: Protocol<Req>, Req>(
    call: &mut Call<P, Req>,
    outcome: &mut Outcome<P::Response>,
) {
    let is_own_answer = outcome.verdict.health == Health::Success && call.report.degraded.is_none();
    if let (Some(keeper), Ok(response), true) =
        (call.take_extra(|extras| &mut extras.keeper), &mut outcome.result, is_own_answer)
    {
        keeper.keep(response);
    }
}

pub(super) fn mark_degraded<P: Protocol<Req>, Req>(
    call: &mut Call<P, Req>,
    rung: Arc<str>,
    reason: ErrorKind,
    age: Option<Duration>,
) {
    call.emit(EventKind::Fallback { rung: &rung, reason });
    call.report.degraded = Some(Box::new(Degraded { rung, reason, age }));
}
