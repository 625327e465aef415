//! Asks the lane's circuit for a permit, and tells it how the attempt went.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use seawall_core::circuit::Admission;
use seawall_core::{Health, Nanos};

use crate::ErrorKind;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::protocol::Protocol;

#[derive(Clone, Copy, Debug, Default)]
pub struct CircuitStage;

impl<P: Protocol<Req>, Req> Stage<P, Req> for CircuitStage {
    type State = ();

    #[inline(always)]
    fn enter(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        _: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        // A readiness probe's 503 is no failure, and a refused liveness probe restarts the server.
        if call.intent.is_health_check {
            return Poll::Ready(ControlFlow::Continue(()));
        }
        match call.held.lane.admit() {
            Admission::Granted(permit) => {
                call.held.permit = Some(permit);
                Poll::Ready(ControlFlow::Continue(()))
            }
            Admission::Wait(_) if call.settings().observe_only => {
                Poll::Ready(ControlFlow::Continue(()))
            }
            Admission::Wait(until) => {
                call.wake_by(until);
                Poll::Pending
            }
            // An operator's word holds even while the policy only observes.
            Admission::Refused { .. } if call.held.lane.is_quarantined() => {
                call.refuse(ErrorKind::CircuitOpen, None)
            }
            Admission::Refused { retry_after } => {
                call.refuse_unless_observing(ErrorKind::CircuitOpen, retry_after)
            }
        }
    }

    #[inline(always)]
    fn leave(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        // A call that never waited took no time worth a second reading of the clock.
        let latency = if call.has_waited || call.settings().circuit.slow_call.is_some() {
            let now = call.now();
            call.held.ran(now)
        } else {
            Nanos::ZERO
        };
        match outcome.verdict.health {
            Health::Success => call.held.good_head(latency),
            // An inner layer that timed out does not know this key's usual latency.
            Health::Neutral if outcome.verdict.expired => {
                let now = call.now();
                call.held.settle(call.held.health_of_silence(now), latency);
            }
            health => call.held.settle(health, latency),
        }
        Flow::Out
    }
}
