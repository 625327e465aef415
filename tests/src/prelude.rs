//! What nearly every test uses.

use std::fmt::Debug;
pub use std::sync::Arc;
pub use std::time::Duration;

pub use futures_util::FutureExt;
pub use futures_util::future::join_all;
pub use http::{Request, Response};
pub use http_body_util::BodyExt;
pub use parking_lot::Mutex;
pub use seawall::settings::{Backoff, Limit};
pub use seawall::{
    Body, BoxError, BulkheadLayer, CircuitLayer, CircuitState, Custom, DeadlineLayer, Effect,
    Error, ErrorKind, Event, EventKind, FallbackLayer, Ladder, Options, Policy, Report, RetryLayer,
    Rung, Seawall, Settings, Stop, TimeLimit, Verdict,
};
pub use tower::{Layer, Service, ServiceExt, service_fn};

pub use crate::mock::*;

pub const URL: &str = "http://a.test/x";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn wait(millis: u64) {
    tokio::time::sleep(ms(millis)).await;
}

/// The defaults with a fixed backoff of 100 ms, and then `change`.
pub fn wall(change: impl Fn(&mut Settings) + Send + Sync + 'static) -> Seawall {
    Seawall::new(
        Policy::new().defaults(|all| all.retry.backoff = Backoff::fixed(ms(100))).defaults(change),
    )
    .unwrap()
}

/// The same with `retry.window` at zero, so that no call waits out an outage.
pub fn fail_fast(change: impl Fn(&mut Settings) + Send + Sync + 'static) -> Seawall {
    wall(move |all| {
        all.retry.window = Duration::ZERO;
        change(all);
    })
}

/// The standard stack of the dependency `a`.
pub fn client(wall: &Seawall, upstream: &Upstream) -> seawall::Client<Upstream> {
    wall.dependency("a").http().layer(upstream.clone())
}

pub fn request(method: &str, url: &str) -> Request<Body> {
    Request::builder().method(method).uri(url).body(Body::empty()).unwrap()
}

pub fn get() -> Request<Body> {
    request("GET", URL)
}

pub fn post() -> Request<Body> {
    request("POST", URL)
}

pub trait With {
    fn with(self, options: Options) -> Self;
    fn and(self, name: &'static str, value: &str) -> Self;
    fn carrying(self, body: impl Into<Body>) -> Self;
}

impl With for Request<Body> {
    fn with(mut self, options: Options) -> Self {
        self.extensions_mut().insert(options);
        self
    }

    fn and(mut self, name: &'static str, value: &str) -> Self {
        self.headers_mut().append(name, http::HeaderValue::from_bytes(value.as_bytes()).unwrap());
        self
    }

    fn carrying(self, body: impl Into<Body>) -> Self {
        self.map(|_| body.into())
    }
}

pub trait Sending: Service<Request<Body>> + Clone {
    /// Sends through a clone.
    fn send(&self, request: Request<Body>) -> tower::util::Oneshot<Self, Request<Body>> {
        self.clone().oneshot(request)
    }
}

impl<S: Service<Request<Body>> + Clone> Sending for S {}

pub async fn text(response: Response<impl http_body::Body<Error: Debug>>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

pub fn report<B>(response: &Response<B>) -> &Report {
    Report::of(response.extensions())
}

pub fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Records each event's kind, as `Debug` shows it.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<String>>>);

impl Events {
    pub fn of(wall: &Seawall) -> Self {
        let events = Self::default();
        let recorded = events.clone();
        wall.observe(move |event: &Event<'_>| recorded.0.lock().push(format!("{:?}", event.kind)));
        events
    }

    pub fn named(&self, prefix: &str) -> Vec<String> {
        self.0.lock().iter().filter(|event| event.starts_with(prefix)).cloned().collect()
    }
}

/// The calls that hold a slot and that wait for one, over all keys of `dependency`.
pub fn load(dependency: &seawall::Dependency) -> (u32, u32) {
    dependency
        .status()
        .iter()
        .fold((0, 0), |(held, queued), key| (held + key.in_flight, queued + key.queued))
}

/// The same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        cases: 128,
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn in_paused_time<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}
