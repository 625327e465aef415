//! The deadline layer.

use std::sync::Arc;
use std::time::Duration;

use crate::attempt::Attempt;
use crate::call::Step;
use crate::http::{Http, Inbound};
use crate::total;
use seawall_core::Nanos;
use seawall_core::settings::Limit;
use tower_layer::Layer;

use super::alone::{Alone, lone_layer};
use super::service::{Binding, future, service};
use crate::protocol::Sealed;

/// A timeout that also covers the response body, and that follows the call to the next service.
///
/// Outside a [`RetryLayer`](crate::RetryLayer) it covers all attempts, and inside one it covers
/// each. A deadline that the call inherits can only shorten it.
///
/// ```
/// use std::time::Duration;
/// use seawall::{Body, DeadlineLayer, ErrorKind, TimeLimit};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let client = ServiceBuilder::new()
///     .layer(DeadlineLayer::http(Duration::from_secs(2)).propagate(false))
///     .service_fn(|_| std::future::pending::<std::io::Result<http::Response<Body>>>());
///
/// let error = client.oneshot(http::Request::new(Body::empty())).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Timeout(TimeLimit::Total));
/// # }
/// ```
#[doc(alias = "TimeoutLayer")]
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadlineLayer<P> {
    alone: Alone<P>,
}

impl DeadlineLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http(timeout: Duration) -> Self {
        Self::new(Http::new(), timeout)
    }
}

impl DeadlineLayer<Inbound> {
    /// For a server. A caller's deadline can shorten `timeout`, and the handler's calls inherit it.
    pub fn server(timeout: Duration) -> Self {
        Self::new(Inbound::new(), timeout)
    }
}

impl<P: Sealed> DeadlineLayer<P> {
    /// Allows each call `timeout`. With zero, every call fails as misconfigured.
    pub fn new(protocol: P, timeout: Duration) -> Self {
        Self { alone: Alone::new(protocol, |settings| settings.deadline.total = timeout.into()) }
    }

    /// Whether requests tell the dependency how much time is left. They do by default.
    pub fn propagate(self, propagate: bool) -> Self {
        self.with(|settings| settings.deadline.propagate = propagate)
    }

    /// Declares every call long-lived, so that the timeout covers only the wait for its head.
    pub fn streaming(self) -> Self {
        self.with(|settings| settings.streaming = true)
    }

    /// The longest silence in a stream.
    pub fn idle(self, longest: impl Into<Limit<Duration>>) -> Self {
        self.with(|settings| settings.deadline.idle = longest.into())
    }

    lone_layer!(reads ["deadline.", "streaming"]);
}

impl<P: Clone + Sealed, S> Layer<S> for DeadlineLayer<P> {
    type Service = Timed<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Timed {
            binding: Binding::new(&self.alone.protocol, &self.alone.dependency),
            inner,
            timeout: self.alone.settings.deadline.total.or_max().into(),
        }
    }
}

/// The service that [`DeadlineLayer`] makes.
#[derive(Clone, Debug)]
pub struct Timed<P, S> {
    binding: Arc<Binding<P>>,
    inner: S,
    timeout: Nanos,
}

service! {
    impl[P, S, Req] Timed<P, S> where P;
    accessors[P, S];
    returns TimedFuture, in a Box;
    starts with timeout => |request, call, service| {
        total::limit_alone(&request, call, timeout);
        Step::start(request, call, service)
    }
}

future! {
    /// The future of [`Timed`].
    TimedFuture runs Attempt<(), Req, F, P::Response>, in BoxedDriver
}
