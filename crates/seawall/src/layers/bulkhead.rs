//! The bulkhead layer.

use std::sync::Arc;

use crate::attempt::{Attempt, BulkheadGate};
use crate::call::Step;
use crate::http::{Http, Inbound};
use seawall_core::settings::Limit;
use tower_layer::Layer;

use super::alone::{Alone, lone_layer};
use super::service::{Binding, future, service};
use crate::protocol::Sealed;

/// A concurrency limit for each origin, so that a slow one cannot take every resource.
///
/// A call holds its slot until its response body ends or is dropped. Others wait their turn in a
/// bounded queue, for as long as their deadline allows.
///
/// ```
/// use seawall::{Body, BulkheadLayer, ErrorKind};
/// use tower::{Service, ServiceBuilder};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let mut client = ServiceBuilder::new()
///     .layer(BulkheadLayer::http(1).queue(0))
///     .service_fn(|_| std::future::pending::<std::io::Result<http::Response<Body>>>());
///
/// let _first = client.call(http::Request::new(Body::empty()));
/// let second = client.call(http::Request::new(Body::empty())).await;
/// assert_eq!(second.unwrap_err().kind(), ErrorKind::BulkheadFull);
/// # }
/// ```
#[doc(alias = "ConcurrencyLimitLayer")]
#[derive(Clone, Debug)]
#[must_use]
pub struct BulkheadLayer<P> {
    alone: Alone<P>,
}

impl BulkheadLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http(limit: u32) -> Self {
        Self::new(Http::new(), limit)
    }
}

impl BulkheadLayer<Inbound> {
    /// For a server, with one limit for every route that it is mounted on.
    pub fn server(limit: u32) -> Self {
        Self::new(Inbound::new(), limit)
    }
}

/// The layer shares the dependency's slots, so its own limit has to become theirs.
fn keep_limit<P>(alone: &Alone<P>) {
    if let Some(Limit::Of(limit @ 1..)) = alone.settings.bulkhead.limit {
        alone.dependency.cap_limit(limit);
    }
}

impl<P: Sealed> BulkheadLayer<P> {
    /// Allows `limit` calls in flight. With zero, every call fails as misconfigured.
    pub fn new(protocol: P, limit: u32) -> Self {
        Self {
            alone: Alone::new(protocol, |settings| settings.bulkhead.limit = Some(limit.into())),
        }
    }

    /// The most calls that wait for a slot. With 0, a call that finds none is refused at once.
    pub fn queue(self, calls: u32) -> Self {
        self.with(|settings| settings.bulkhead.queue = calls)
    }

    /// Tightens the limit whenever queueing in the dependency makes calls miss their deadlines.
    pub fn adaptive(self) -> Self {
        self.with(|settings| settings.bulkhead.adaptive = true)
    }

    lone_layer!(reads ["bulkhead.", "observe_only", "max_keys"], keep_limit);
}

impl<P: Clone + Sealed, S> Layer<S> for BulkheadLayer<P> {
    type Service = Bulkhead<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Bulkhead { binding: Binding::new(&self.alone.protocol, &self.alone.dependency), inner }
    }
}

/// The service that [`BulkheadLayer`] makes.
#[derive(Clone, Debug)]
pub struct Bulkhead<P, S> {
    binding: Arc<Binding<P>>,
    inner: S,
}

service! {
    impl[P, S, Req] Bulkhead<P, S> where P;
    accessors[P, S];
    returns BulkheadFuture, in a Box;
    starts => Step::start
}

future! {
    /// The future of [`Bulkhead`].
    BulkheadFuture runs Attempt<BulkheadGate, Req, F, P::Response>, in BoxedDriver
}
