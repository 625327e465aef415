//! seatbelt's retry and breaker, on a clock that follows tokio's. It has no limiter.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use seatbelt::breaker::Breaker;
use seatbelt::retry::Retry;
use seatbelt::{RecoveryInfo, ResilienceContext};
use seawall_sim::{Endpoint, Needs, Subject};
use tick::ClockControl;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use super::attempt::{Attempts, Head, Outcome, attempts, endpoint};
use crate::work::{Failed, Work};

/// tick's timers have a resolution of a millisecond.
const TICK: Duration = Duration::from_millis(1);

pub struct Seatbelt {
    pub has_breaker: bool,
}

impl Subject for Seatbelt {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        // seatbelt reads the time when a call begins, when an attempt ends and when a wait ends, so
        // its clock is brought up to date at each of those.
        let follower = Arc::new(Follower::new());
        let (on_call, on_outcome) = (follower.clone(), follower.clone());
        let context =
            ResilienceContext::<Head, Result<Outcome, Failed>>::new(follower.control.to_clock());

        let mut inner = Attempts::new(attempts(inner, needs).map_response(move |outcome| {
            on_outcome.catch_up();
            outcome
        }));
        if self.has_breaker {
            let breaker = Breaker::layer("breaker", &context)
                .recovery_with(|result, _| recovery(result, |outcome| outcome.is_unhealthy))
                .rejected_input_error(|_, _| Failed);
            inner = Attempts::new(breaker.layer(inner));
        }
        let retry = Retry::layer("retry", &context)
            .clone_input()
            .recovery_with(|result, _| recovery(result, Head::is_failure))
            .on_retry(move |_, retry| {
                let (follower, wait) = (follower.clone(), retry.retry_delay());
                tokio::spawn(async move {
                    tokio::time::sleep(wait + TICK).await;
                    follower.catch_up();
                });
            });
        endpoint(retry.layer(inner).map_request(move |head| {
            on_call.catch_up();
            head
        }))
    }
}

fn recovery(result: &Result<Outcome, Failed>, is_failure: fn(&Outcome) -> bool) -> RecoveryInfo {
    if result.as_ref().map_or(true, is_failure) {
        RecoveryInfo::retry()
    } else {
        RecoveryInfo::never()
    }
}

/// A controlled clock, and the time on tokio's that it has been advanced to.
struct Follower {
    control: ClockControl,
    reached: Mutex<Instant>,
}

impl Follower {
    fn new() -> Self {
        Self { control: ClockControl::new(), reached: Mutex::new(Instant::now()) }
    }

    fn catch_up(&self) {
        let now = Instant::now();
        let reached = std::mem::replace(&mut *self.reached.lock().unwrap(), now);
        self.control.advance(now - reached);
    }
}
