//! Asks the key's circuit breaker for a permit, and tells it how the attempt went.

use std::task::Context;

use seawall_core::circuit::Admission as Decision;
use seawall_core::{Health, Nanos};

use super::gate::{Admission, Gate};
use crate::ErrorKind;
use crate::call::{Call, Outcome};
use crate::protocol::Protocol;

#[derive(Default)]
pub(crate) struct CircuitGate;

impl Gate for CircuitGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        _: &mut Context<'_>,
    ) -> Admission {
        // A readiness probe's 503 is no failure, and a refused liveness probe restarts the server.
        if call.intent.is_health_check {
            return Admission::Pass(());
        }
        match call.state().admit() {
            Decision::Granted(permit) => {
                call.permits.permit = Some(permit);
                Admission::Pass(())
            }
            Decision::Wait(_) if call.settings().observe_only => Admission::Pass(()),
            Decision::Wait(until) => Admission::Wait(until),
            // An operator's quarantine holds even while the policy only observes.
            Decision::Refused { .. } if call.state().is_quarantined() => {
                Admission::Refuse(call.refuse(ErrorKind::CircuitOpen, None))
            }
            Decision::Refused { retry_after } => {
                Admission::refuse_unless_observing(call, ErrorKind::CircuitOpen, retry_after)
            }
        }
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        let is_timed = call.time.has_waited || call.settings().circuit.slow_call.is_some();
        let latency = if is_timed { call.permits.ran(call.time.now()) } else { Nanos::ZERO };
        match outcome.verdict.health {
            Health::Success => call.permits.good_head(latency),
            // An inner layer that timed out does not know this key's usual latency, but we do.
            Health::Neutral if outcome.verdict.expired => {
                let health = call.permits.health_of_silence(call.time.now());
                call.permits.settle(health, latency);
            }
            health => call.permits.settle(health, latency),
        }
    }
}
