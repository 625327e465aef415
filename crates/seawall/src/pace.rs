//! Holds each call back until its turn in the dependency's quota.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::Time;
use seawall_core::pace::Turn;

use crate::ErrorKind;
use crate::dependency::Quota;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::protocol::Protocol;

/// How long everyone is held back after a 429 that gives no hint.
const UNHINTED_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct PaceStage;

/// A turn that has not come yet. It is given back if the call leaves.
#[derive(Debug)]
pub struct Waiting {
    quota: Arc<Quota>,
    turn: Option<Turn>,
    /// The last moment at which starting is still worth a turn.
    latest: Time,
}

impl<P: Protocol<Req>, Req> Stage<P, Req> for PaceStage {
    type State = Option<Box<Waiting>>;

    #[inline(always)]
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        _: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        match &call.held.lane.quota {
            Some(quota) => hold_back(state, quota.clone(), call),
            None => Poll::Ready(ControlFlow::Continue(())),
        }
    }

    #[inline(always)]
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if call.held.lane.quota.is_some() {
            *state = None;
            learn(call, outcome);
        }
        Flow::Out
    }
}

#[cold]
fn hold_back<P: Protocol<Req>, Req>(
    state: &mut Option<Box<Waiting>>,
    quota: Arc<Quota>,
    call: &mut Call<P, Req>,
) -> Entry<P::Response> {
    match wait_for_turn(state, quota, call) {
        Ok(None) => Poll::Ready(ControlFlow::Continue(())),
        Ok(Some(start)) if !call.settings().observe_only => {
            call.wake_by(start);
            Poll::Pending
        }
        Ok(Some(_)) => call.refuse_unless_observing(ErrorKind::RateLimited, None),
        Err(wait) => call.refuse_unless_observing(ErrorKind::RateLimited, Some(wait)),
    }
}

/// When to look again, or `None` once the turn has come. The error is a wait that is too long.
fn wait_for_turn<P: Protocol<Req>, Req>(
    state: &mut Option<Box<Waiting>>,
    quota: Arc<Quota>,
    call: &mut Call<P, Req>,
) -> Result<Option<Time>, Duration> {
    let (now, cutoff) = (call.now(), call.deadline().at);
    let lane = &call.held.lane;
    let settings = lane.settings();
    let mut waiting = state.take().unwrap_or_else(|| {
        let margin = (now.until(cutoff) / 10).max(lane.usual_latency().unwrap_or_default());
        let latest = match cutoff {
            _ if call.is_racing => now,
            Time::NEVER => Time::NEVER,
            cutoff => cutoff - margin,
        };
        Box::new(Waiting { quota, turn: None, latest })
    });

    let mut pacer = waiting.quota.lock();
    let turn = match waiting.turn.take() {
        Some(turn) => turn,
        None => pacer
            .take_turn(&settings.pace, waiting.latest, settings.bulkhead.queue, now)
            .map_err(|late| late.wait)?,
    };
    let start = pacer.start_of(&turn, &settings.pace, now);
    drop(pacer);
    if start <= now {
        return Ok(None);
    }
    waiting.turn = Some(turn);
    // A pause may have moved the turn since it was taken.
    if start > waiting.latest {
        return Err(start.since(now));
    }
    *state = Some(waiting).filter(|_| !settings.observe_only);
    Ok(Some(start))
}

#[cold]
fn learn<P: Protocol<Req>, Req>(call: &mut Call<P, Req>, outcome: &Outcome<P::Response>) {
    let now = call.now();
    let (Some(quota), 1..) = (&call.held.lane.quota, outcome.attempts) else { return };
    let settings = call.settings();
    if outcome.verdict.throttled {
        let pause = outcome.verdict.hint.unwrap_or(UNHINTED_PAUSE).min(settings.retry.max_hint);
        quota.lock().throttled(&settings.pace, call.held.sent_at.unwrap_or(now), pause, now);
    } else if settings.pace.adaptive {
        quota.lock().accepted(now);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(turn) = self.turn.take() {
            self.quota.lock().give_back(turn);
        }
    }
}
