//! The circuit breaker layer.

use std::sync::Arc;
use std::time::Duration;

use crate::attempt::{Attempt, CircuitGate};
use crate::call::Step;
use crate::http::{Http, Inbound};
use tower_layer::Layer;

use super::alone::{Alone, lone_layer};
use super::service::{Binding, future, service};
use crate::protocol::Sealed;

/// A circuit breaker: it stops calling an operation that keeps failing, and probes until it is back.
///
/// Each origin, operation and partition has its own circuit. By default one opens on a run of
/// failures too long to be chance, and closes within about a second of recovery.
///
/// ```
/// use std::io;
/// use std::time::Duration;
/// use seawall::{Body, CircuitLayer, ErrorKind};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let client = ServiceBuilder::new()
///     .layer(CircuitLayer::http().consecutive_failures(2).open_for(Duration::from_secs(10)))
///     .service_fn(|_| async { Err::<http::Response<Body>, _>(io::Error::other("down")) });
///
/// for expected in [ErrorKind::Failed, ErrorKind::Failed, ErrorKind::CircuitOpen] {
///     let error = client.clone().oneshot(http::Request::new(Body::empty())).await.unwrap_err();
///     assert_eq!(error.kind(), expected);
/// }
/// # }
/// ```
#[doc(alias("CircuitBreaker", "breaker"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitLayer<P> {
    alone: Alone<P>,
}

impl CircuitLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

impl CircuitLayer<Inbound> {
    /// For a server, with a circuit for each matched path or gRPC method.
    pub fn server() -> Self {
        Self::new(Inbound::new())
    }
}

impl<P: Sealed> CircuitLayer<P> {
    /// Circuits under the default settings.
    pub fn new(protocol: P) -> Self {
        Self { alone: Alone::new(protocol, |_| {}) }
    }

    /// Opens after this many failures in a row, in place of the default rule.
    pub fn consecutive_failures(self, failures: u32) -> Self {
        self.with(|settings| settings.circuit.consecutive_failures = Some(failures))
    }

    /// Opens when this share of recent calls has failed, in place of the default rule.
    pub fn failure_rate(self, share: f64) -> Self {
        self.with(|settings| settings.circuit.failure_rate = Some(share))
    }

    /// Opens when this share of recent calls took `slow` or longer, in place of the default rule.
    pub fn slow_call_rate(self, share: f64, slow: Duration) -> Self {
        self.with(|settings| {
            (settings.circuit.slow_call_rate, settings.circuit.slow_call) =
                (Some(share), Some(slow));
        })
    }

    /// Waits this long before each probe. By default probes start after 50 ms and thin out.
    pub fn open_for(self, wait: Duration) -> Self {
        self.with(|settings| settings.circuit.open_for = Some(wait))
    }

    lone_layer!(reads ["circuit.", "streaming", "observe_only", "max_keys"]);
}

impl<P: Clone + Sealed, S> Layer<S> for CircuitLayer<P> {
    type Service = Circuit<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Circuit { binding: Binding::new(&self.alone.protocol, &self.alone.dependency), inner }
    }
}

/// The service that [`CircuitLayer`] makes.
#[derive(Clone, Debug)]
pub struct Circuit<P, S> {
    binding: Arc<Binding<P>>,
    inner: S,
}

service! {
    impl[P, S, Req] Circuit<P, S> where P;
    accessors[P, S];
    returns CircuitFuture, in a Box;
    starts => Step::start
}

future! {
    /// The future of [`Circuit`].
    CircuitFuture runs Attempt<CircuitGate, Req, F, P::Response>, in BoxedDriver
}
