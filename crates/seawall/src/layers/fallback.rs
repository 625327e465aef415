//! The fallback layer.

use std::sync::Arc;
use std::time::Duration;

use derive_where::derive_where;
use http::Request;
use seawall_core::settings::Limit;
use tower_layer::Layer;

use super::alone::{Alone, lone_layer};
use super::service::{Binding, future, service};
use crate::attempt::Attempt;
use crate::http::{Http, Inbound};
use crate::protocol::{Markable, Protocol, Replay};
use crate::{Ladder, fallback};

/// Answers from a [`Ladder`] of fallbacks when the call beneath it fails, and marks that answer.
///
/// It steps in when the dependency is down, slow, throttling or refused. It never hides a real
/// answer, such as a 404.
///
/// ```
/// use std::io;
/// use std::time::Duration;
/// use seawall::{Body, FallbackLayer, Report, Rung};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), seawall::Error> {
/// let empty = Rung::value("no-suggestions", http::Response::new("[]".to_owned()));
/// let client = ServiceBuilder::new()
///     .layer(FallbackLayer::http(empty.into()).total(Duration::from_secs(5)))
///     .service_fn(|_| async { Err::<http::Response<Body>, _>(io::Error::other("down")) });
///
/// let response = client.oneshot(http::Request::new(Body::empty())).await?;
/// assert!(Report::of(response.extensions()).degraded.is_some());
/// # Ok(()) }
/// ```
#[derive_where(Clone, Debug; P)]
#[must_use]
pub struct FallbackLayer<P: Protocol<Req>, Req> {
    alone: Alone<P>,
    ladder: Ladder<P, Req>,
}

impl<B: 'static> FallbackLayer<Http, Request<B>> {
    /// For an HTTP or gRPC client.
    pub fn http(ladder: Ladder<Http, Request<B>>) -> Self {
        Self::new(Http::new(), ladder)
    }
}

impl<B: 'static> FallbackLayer<Inbound, Request<B>> {
    /// For a server, to answer when its handler fails.
    pub fn server(ladder: Ladder<Inbound, Request<B>>) -> Self {
        Self::new(Inbound::new(), ladder)
    }
}

impl<P: Protocol<Req>, Req> FallbackLayer<P, Req> {
    /// Falls back on `ladder`, with no time limit of its own.
    ///
    /// With a [`Custom`](crate::Custom) protocol, responses become
    /// [`Reported`](crate::Reported), so that a degraded one can say so.
    pub fn new(protocol: impl Markable<Marked = P>, ladder: Ladder<P, Req>) -> Self {
        let alone = Alone::new(protocol.marked(), |settings| {
            settings.fallback.total = Some(Limit::Unlimited)
        });
        Self { alone, ladder }
    }

    /// The time for the primary call and all the rungs together.
    pub fn total(self, total: Duration) -> Self {
        self.with(|settings| settings.fallback.total = Some(total.into()))
    }

    /// Keeps copies of HTTP responses, to serve for this long past their freshness.
    pub fn stale_for(self, longest: Duration) -> Self {
        self.with(|settings| settings.fallback.stale_for = Some(longest))
    }

    // A reconciling rung sends the write again, within `retry.attempts` and `retry.max_hint`.
    lone_layer!(reads ["fallback.", "retry.attempts", "retry.max_"]);
}

impl<P: Protocol<Req>, Req, S> Layer<S> for FallbackLayer<P, Req> {
    type Service = Fallback<P, Req, S>;

    fn layer(&self, inner: S) -> Self::Service {
        let binding = Binding::new(&self.alone.protocol, &self.alone.dependency);
        Fallback { binding, ladder: self.ladder.clone(), inner }
    }
}

/// The service that [`FallbackLayer`] makes.
#[derive_where(Clone, Debug; P, S)]
pub struct Fallback<P: Protocol<Req>, Req, S> {
    binding: Arc<Binding<P>>,
    ladder: Ladder<P, Req>,
    inner: S,
}

service! {
    impl[P, S, Req] Fallback<P, Req, S> where P: Replay<Req>;
    accessors[P: Protocol<Req>, Req, S];
    returns FallbackFuture, in a Box;
    starts with ladder => |request, call, service| {
        fallback::Fallback::start_with(Some(ladder), request, call, service)
    }
}

future! {
    /// The future of [`Fallback`].
    FallbackFuture runs fallback::Fallback<P, Req, Attempt<(), Req, F, P::Response>>, in BoxedDriver where P: Replay<Req>
}
