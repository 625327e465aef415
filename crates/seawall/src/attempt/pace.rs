//! A rate limiter: it holds each attempt back until its turn in the dependency's quota.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use seawall_core::Time;
use seawall_core::pace::Turn;

use super::gate::{Admission, Gate};
use crate::ErrorKind;
use crate::call::{Call, Outcome};
use crate::protocol::Protocol;
use crate::state::Quota;

/// How long everyone is held back after a 429 that gives no hint.
const UNHINTED_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct PaceGate(Option<Box<Waiting>>);

/// A turn that has not come yet. It is given back if the attempt leaves.
struct Waiting {
    quota: Arc<Quota>,
    turn: Option<Turn>,
    /// The last moment at which starting is still worth a turn.
    latest: Time,
}

impl Gate for PaceGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        _: &mut Context<'_>,
    ) -> Admission {
        let Some(quota) = call.state().quota.clone() else { return Admission::Pass(()) };
        match self.wait_for_turn(quota, call) {
            Ok(None) => Admission::Pass(()),
            Ok(Some(start)) if !call.settings().observe_only => Admission::Wait(start),
            late => Admission::refuse_unless_observing(call, ErrorKind::RateLimited, late.err()),
        }
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        if call.state().quota.is_some() {
            self.0 = None;
            learn(call, outcome);
        }
    }
}

impl PaceGate {
    /// When to look again, or `None` once the turn has come. The error is a wait that is too long.
    #[cold]
    fn wait_for_turn<P: Protocol<Req>, Req>(
        &mut self,
        quota: Arc<Quota>,
        call: &mut Call<P, Req>,
    ) -> Result<Option<Time>, Duration> {
        let (now, deadline) = (call.time.now(), call.time.deadlines().next.at);
        let settings = call.settings();
        let mut waiting = self.0.take().unwrap_or_else(|| {
            let usual = call.state().usual_latency().unwrap_or_default();
            let latest = match deadline {
                _ if call.intent.is_hedge => now,
                Time::NEVER => Time::NEVER,
                deadline => deadline - (now.until(deadline) / 10).max(usual),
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
        if start <= now {
            if settings.pace.adaptive {
                pacer.started(now);
            }
            return Ok(None);
        }
        drop(pacer);
        waiting.turn = Some(turn);
        // A pause may have moved the turn since it was taken.
        if start > waiting.latest {
            return Err(start.since(now));
        }
        self.0 = Some(waiting).filter(|_| !settings.observe_only);
        Ok(Some(start))
    }
}

#[cold]
fn learn<P: Protocol<Req>, Req>(call: &mut Call<P, Req>, outcome: &Outcome<P::Response>) {
    let now = call.time.now();
    let (Some(quota), 1..) = (&call.state().quota, outcome.attempts) else { return };
    let settings = call.settings();
    if outcome.verdict.throttled {
        let pause = outcome.verdict.hint.unwrap_or(UNHINTED_PAUSE).min(settings.retry.max_hint);
        quota.lock().throttled(&settings.pace, call.permits.sent_at.unwrap_or(now), pause, now);
    }
}

/// Comes after the bulkhead, and spaces out the attempts that have waited there since their turn.
///
/// Taking the turn only after the slot would be simpler, but one tenant's pause would then hold the
/// slots of all.
#[derive(Default)]
pub(crate) struct RepaceGate(Option<Time>);

impl Gate for RepaceGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        _: &mut Context<'_>,
    ) -> Admission {
        if call.permits.slots.waiting_since.is_none() {
            Admission::Pass(())
        } else {
            self.wait(call)
        }
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(&mut self, _: &mut Call<P, Req>, _: &Outcome<P::Response>) {}
}

impl RepaceGate {
    #[cold]
    fn wait<P: Protocol<Req>, Req>(&mut self, call: &mut Call<P, Req>) -> Admission {
        let (now, settings) = (call.time.now(), call.settings());
        let Some(quota) = call.state().quota.as_ref().filter(|_| !settings.observe_only) else {
            return Admission::Pass(());
        };
        let start = *self.0.get_or_insert_with(|| quota.lock().start_late(&settings.pace, now));
        if start <= now { Admission::Pass(()) } else { Admission::Wait(start) }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(turn) = self.turn.take() {
            self.quota.lock().give_back(turn);
        }
    }
}
