//! seatbelt, which has no bulkhead and no retry budget.

use std::time::Duration;

use seatbelt::breaker::Breaker;
use seatbelt::fallback::Fallback;
use seatbelt::retry::Retry;
use seatbelt::timeout::Timeout;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::Layer;

use super::{Peer, TIMEOUT};
use crate::work::{Failed, Work};

type Outcome<W> = Result<<W as Work>::Response, Failed>;

/// Call these inside a runtime, which seatbelt's clock needs.
fn context<W: Work>() -> ResilienceContext<W, Outcome<W>> {
    ResilienceContext::new(tick::Clock::new_tokio())
}

fn recovery<W: Work>(outcome: &Outcome<W>) -> RecoveryInfo {
    if outcome.as_ref().map_or(true, W::is_failure) {
        RecoveryInfo::retry()
    } else {
        RecoveryInfo::never()
    }
}

pub fn stack<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    fallback(timeout(retry(breaker(inner)), TIMEOUT))
}

pub fn fallback<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    Fallback::layer("fallback", &context::<W>())
        .should_fallback(Result::is_err)
        .fallback(|_, _| Ok(W::answer()))
        .layer(inner)
}

pub fn timeout<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
    limit: Duration,
) -> impl Peer<W, W::Response, Error = Failed> {
    Timeout::layer("timeout", &context::<W>()).timeout(limit).timeout_error(|_| Failed).layer(inner)
}

pub fn retry<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    Retry::layer("retry", &context::<W>())
        .clone_input()
        .recovery_with(|outcome, _| recovery::<W>(outcome))
        .layer(inner)
}

pub fn breaker<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    let breaker = Breaker::layer("breaker", &context::<W>())
        .recovery_with(|outcome, _| recovery::<W>(outcome));
    breaker.rejected_input_error(|_, _| Failed).layer(inner)
}
