//! Answers from somewhere else when the call beneath it fails.

mod ladder;
mod reconcile;
mod rung;
mod rungs;
#[cfg(feature = "stale")]
mod stale_cache;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use seawall_core::Health;
use seawall_core::patience::Situation;

pub use self::ladder::Ladder;
pub use self::reconcile::Reconciled;
pub use self::rung::Rung;
use self::rung::Source;
use self::rungs::{Rungs, Settled};
#[cfg(feature = "stale")]
pub use self::stale_cache::StaleCache;
#[cfg(feature = "stale")]
pub(crate) use self::stale_cache::bounded;
use crate::call::{Call, Outcome, Step};
use crate::deadline::{Deadlines, situation};
use crate::protocol::{CacheSlot, Protocol, Replay};
use crate::request::Safety;
use crate::{TimeLimit, total};

#[pin_project]
pub(crate) struct Fallback<P: Protocol<Req>, Req, Inner> {
    #[pin]
    state: State<Inner, P::Response>,
    plan: Plan<P, Req>,
}

#[pin_project(project = StateRef)]
enum State<Inner, Res> {
    Primary(#[pin] Inner),
    Rungs(Box<Rungs<Res>>),
}

/// What is there to fall back on.
struct Plan<P: Protocol<Req>, Req> {
    ladder: Option<Ladder<P, Req>>,
    /// When the primary and all the rungs must have ended.
    end: Deadlines,
    /// The request's place in each cache, with the index of the rung that serves from it. A copy
    /// that `fallback.stale_for` keeps needs no rung, and is then tried first.
    slots: Vec<RungSlot<P::Response>>,
}

type RungSlot<Res> = (Option<usize>, Box<dyn CacheSlot<Res>>);

impl<P: Replay<Req>, Req, Inner> Fallback<P, Req, Inner> {
    #[inline(always)]
    pub(crate) fn start_with<S>(
        ladder: Option<Ladder<P, Req>>,
        mut request: Req,
        call: &mut Call<P, Req>,
        service: Option<&mut S>,
    ) -> Self
    where
        Inner: Step<P, Req, S>,
    {
        if ladder.is_some() {
            limit_ladder(&request, call);
        }
        // Copying the deadlines whole, so soon after they were written, would stall the processor.
        let Deadlines { next, fixed } = call.time.limits;
        let mut plan = Plan { ladder, end: Deadlines { next, fixed }, slots: Vec::new() };
        let has_cache_rung = plan.ladder.as_ref().is_some_and(|ladder| ladder.0.has_cache);
        if has_cache_rung || call.settings().fallback.stale_for.is_some() {
            // A cache may mark the request, so this must come before any copy of it is saved.
            plan.find_slots(&mut request, call);
        }
        if plan.ladder.is_some() || !plan.slots.is_empty() {
            call.situation = Situation::Fallback;
        }
        if let Some(ladder) = &plan.ladder {
            if ladder.0.has_reserves {
                ladder.leave_time_for(0..ladder.0.rungs.len(), call);
            }
            if ladder.0.needs_request {
                call.save(&mut request);
            }
        }
        Self { state: State::Primary(Inner::start(request, call, service)), plan }
    }
}

impl<P: Replay<Req>, Req, S, Inner: Step<P, Req, S>> Step<P, Req, S> for Fallback<P, Req, Inner> {
    /// With no ladder, only stale copies can stand in.
    #[inline(always)]
    fn start(request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self {
        Self::start_with(None, request, call, service)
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
            match this.state.as_mut().project() {
                StateRef::Primary(primary) => {
                    let mut polled = primary.poll(call, service.as_deref_mut(), cx);
                    if let Poll::Ready(outcome) = &mut polled
                        && !outcome.verdict.degradable
                    {
                        if !this.plan.slots.is_empty() {
                            this.plan.keep(outcome);
                        }
                        return polled;
                    }
                    let failure = ready!(polled);
                    this.state.set(State::Rungs(Rungs::after(failure, this.plan, call)));
                }
                StateRef::Rungs(rungs) => {
                    match ready!(without_waiting(|| rungs.poll(this.plan, call, cx))) {
                        Settled::Unanswered(outcome) => return Poll::Ready(outcome),
                        Settled::Answered(outcome) => {
                            // A fallback's body is under the ladder's deadline, and not the primary's.
                            let is_limited = this.plan.end.next.is_set() && !call.intent.inbound;
                            call.time.body = is_limited.then_some(this.plan.end.fixed);
                            return Poll::Ready(outcome);
                        }
                        Settled::Resend(request) => {
                            resend(this.state.as_mut(), request, call, service.as_deref_mut());
                        }
                    }
                }
            }
        }
    }
}

/// A rung's own calls do not wait out an outage either, since the next rung may have an answer.
fn without_waiting<T>(poll: impl FnOnce() -> T) -> T {
    let _situation = situation::enter(Situation::Fallback);
    poll()
}

/// This is out of line, so that the usual call does not carry a second copy of the primary's code.
#[inline(never)]
fn resend<P: Replay<Req>, Req, S, Inner: Step<P, Req, S>>(
    mut state: Pin<&mut State<Inner, P::Response>>,
    request: Req,
    call: &mut Call<P, Req>,
    service: Option<&mut S>,
) {
    state.set(State::Primary(Inner::start(request, call, service)));
}

/// Applies `fallback.total`. Unless that is set, it is twice the primary's limit and of the same kind.
#[inline(always)]
fn limit_ladder<P: Protocol<Req>, Req>(request: &Req, call: &mut Call<P, Req>) {
    total::apply_request_timeout(request, call);
    let (settings, is_stream) = (call.settings(), call.intent.streaming);
    let own = call.intent.overridden(|overrides| overrides.total);
    let has_total = own.is_some() || settings.explicit.total;
    let total = match own {
        Some(primary) => settings.fallback.total_given(primary.duration()).into(),
        None if is_stream && !has_total => {
            settings.fallback.total_given(settings.deadline.idle.or_max()).into()
        }
        None => call.state().effective.fallback_total,
    };
    if settings.fallback.total.is_some() || has_total && !is_stream {
        call.time.limit(total, TimeLimit::Fallback);
    } else {
        call.time.limit_renewably(total, TimeLimit::Fallback);
    }
}

impl<P: Replay<Req>, Req> Plan<P, Req> {
    #[cold]
    fn find_slots(&mut self, request: &mut Req, call: &Call<P, Req>) {
        let rungs = self.ladder.as_ref().map_or(&[][..], |ladder| &ladder.0.rungs);
        let rung = rungs.iter().position(|rung| matches!(rung.source, Source::Stale(None)));
        self.slots.extend(P::cache_slot(request, &call.permits.state).map(|slot| (rung, slot)));
        for (index, rung) in rungs.iter().enumerate() {
            if let (Source::Stale(Some(find)), Safety::Read) = (&rung.source, call.intent.safety) {
                self.slots.push((Some(index), find(request)));
            }
        }
    }

    /// Gives the dependency's own answer to each cache.
    #[cold]
    fn keep(&mut self, outcome: &mut Outcome<P::Response>) {
        if let (Ok(response), Health::Success) = (&mut outcome.result, outcome.verdict.health) {
            self.slots.drain(..).for_each(|(_, slot)| slot.keep(response));
        }
    }
}
