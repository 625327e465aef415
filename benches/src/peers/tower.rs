//! tower's own layers, with failsafe's circuit breaker.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use failsafe::backoff::EqualJittered;
use failsafe::failure_policy::{ConsecutiveFailures, consecutive_failures};
use failsafe::{Config, StateMachine};
use futures_util::FutureExt;
use pin_project::pin_project;
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::{LIMIT, Peer, TIMEOUT};
use crate::work::{Failed, Work};

/// Fallback, timeout, retry with a budget, breaker and concurrency limit.
pub fn stack<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response> {
    fallback(timeout(retry(breaker(limit(inner)))))
}

pub fn fallback<W: Work, S: Peer<W, W::Response>>(inner: S) -> impl Peer<W, W::Response> {
    inner.map_future(|call| {
        FutureExt::map(call, |result: Result<_, _>| {
            Ok::<_, S::Error>(result.unwrap_or_else(|_| W::answer()))
        })
    })
}

pub fn timeout<W, R>(inner: impl Peer<W, R, Error = Failed>) -> impl Peer<W, R, Error = BoxError> {
    ServiceBuilder::new().timeout(TIMEOUT).service(inner)
}

pub fn limit<W, R>(inner: impl Peer<W, R, Error = Failed>) -> impl Peer<W, R, Error = Failed> {
    ServiceBuilder::new().concurrency_limit(LIMIT).service(inner)
}

pub fn retry<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    Retry::new(Budgeted { budget: Arc::default(), left: 2 }, inner)
}

#[derive(Clone)]
struct Budgeted {
    budget: Arc<TpsBudget>,
    left: u32,
}

impl<W: Work> Policy<W, W::Response, Failed> for Budgeted {
    type Future = Pin<Box<tokio::time::Sleep>>;

    fn retry(
        &mut self,
        _: &mut W,
        result: &mut Result<W::Response, Failed>,
    ) -> Option<Self::Future> {
        if result.as_ref().is_ok_and(|response| !W::is_failure(response)) {
            self.budget.deposit();
            return None;
        }
        self.left = self.left.checked_sub(1).filter(|_| self.budget.withdraw())?;
        Some(Box::pin(tokio::time::sleep(Duration::from_millis(100 >> self.left))))
    }

    fn clone_request(&mut self, request: &W) -> Option<W> {
        Some(request.clone())
    }
}

/// Counting consecutive failures is failsafe's cheapest rule, and the nearest to Seawall's.
type Machine = StateMachine<ConsecutiveFailures<EqualJittered>, ()>;

pub fn breaker<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    Breaker { machine: machine(), inner }
}

pub fn open_breaker<W: Work>(
    inner: impl Peer<W, W::Response, Error = Failed>,
) -> impl Peer<W, W::Response, Error = Failed> {
    let machine = machine();
    (0..10).for_each(|_| machine.on_error());
    Breaker { machine, inner }
}

fn machine() -> Machine {
    let waits =
        failsafe::backoff::equal_jittered(Duration::from_secs(3600), Duration::from_secs(7200));
    Config::new().failure_policy(consecutive_failures(5, waits)).build()
}

#[derive(Clone)]
struct Breaker<S> {
    machine: Machine,
    inner: S,
}

#[pin_project]
struct Guarded<F, R> {
    #[pin]
    call: Option<F>,
    machine: Option<Machine>,
    is_failure: fn(&R) -> bool,
}

impl<W: Work, S: Service<W, Response = W::Response, Error = Failed>> Service<W> for Breaker<S> {
    type Response = W::Response;
    type Error = Failed;
    type Future = Guarded<S::Future, W::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: W) -> Self::Future {
        let machine = self.machine.is_call_permitted().then(|| self.machine.clone());
        Guarded {
            call: machine.is_some().then(|| self.inner.call(request)),
            machine,
            is_failure: W::is_failure,
        }
    }
}

impl<R, F: Future<Output = Result<R, Failed>>> Future for Guarded<F, R> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let (Some(call), Some(machine)) = (this.call.as_pin_mut(), this.machine) else {
            return Poll::Ready(Err(Failed));
        };
        let result = ready!(call.poll(cx));
        if result.as_ref().map_or(true, *this.is_failure) {
            machine.on_error()
        } else {
            machine.on_success()
        }
        Poll::Ready(result)
    }
}
