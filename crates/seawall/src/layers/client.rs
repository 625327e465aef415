//! The standard client stack: every layer, in the right order, from one policy.

use std::sync::Arc;

use derive_where::derive_where;
use tower_layer::Layer;

use super::service::{Binding, future, service};
use crate::attempt::{Attempt, Both, BulkheadGate, CircuitGate, PaceGate, RepaceGate, TimeoutGate};
use crate::call::Step;
use crate::fallback::Fallback;
use crate::hedge::Hedge;
use crate::http::Http;
use crate::protocol::{Markable, Protocol, Replay, Sealed};
use crate::retry::Retry;
use crate::total::Total;
use crate::{Dependency, Ladder};

/// The steps of the standard client stack, from the outside in.
pub(super) type Steps<P, Req, F, Res> =
    Fallback<P, Req, Total<Retry<Hedge<P, Req, Attempt<Gates, Req, F, Res>>, Res>>>;

/// The gates that each attempt passes, in order.
type Gates = Both<CircuitGate, Both<PaceGate, Both<BulkheadGate, Both<RepaceGate, TimeoutGate>>>>;

impl Dependency {
    /// The standard stack for an HTTP or gRPC client of this dependency.
    ///
    /// ```
    /// use hyper_util::client::legacy::Client;
    /// use hyper_util::rt::TokioExecutor;
    /// use tower::Layer;
    ///
    /// let wall = seawall::Seawall::default();
    /// let hyper = Client::builder(TokioExecutor::new()).build_http::<seawall::Body>();
    /// let payments = wall.dependency("payments").http().layer(hyper);
    /// ```
    pub fn http(&self) -> ClientLayer {
        self.stack(Http::new())
    }

    /// The standard stack for a client of this dependency that speaks `protocol`.
    pub fn stack<P>(&self, protocol: P) -> ClientLayer<P> {
        ClientLayer { protocol, dependency: self.clone() }
    }
}

/// The standard client stack: stale copies, total deadline, retry, hedge, circuit breaker, rate
/// limit, bulkhead and attempt deadline.
///
/// Get one from [`Dependency::http`] or [`Dependency::stack`]. It takes its settings from the
/// [`Policy`](crate::Policy). Layers that must run on every attempt, such as signing, go inside it.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientLayer<P = Http> {
    protocol: P,
    dependency: Dependency,
}

impl<P> ClientLayer<P> {
    /// Puts `ladder` outside the stack, within `fallback.total`.
    pub fn fallback<Req>(
        self,
        ladder: Ladder<P::Marked, Req>,
    ) -> ClientFallbackLayer<P::Marked, Req>
    where
        P: Markable<Marked: Protocol<Req>>,
    {
        ClientFallbackLayer { stack: self.dependency.stack(self.protocol.marked()), ladder }
    }

    /// The owner of its state, which its clones and all the services that they wrap share.
    pub fn dependency(&self) -> &Dependency {
        &self.dependency
    }
}

impl<P: Clone + Sealed, S> Layer<S> for ClientLayer<P> {
    type Service = Client<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Client { binding: Binding::new(&self.protocol, &self.dependency), inner }
    }
}

/// The service that [`ClientLayer`] makes.
#[derive(Clone, Debug)]
pub struct Client<S, P = Http> {
    binding: Arc<Binding<P>>,
    inner: S,
}

service! {
    impl[P, S, Req] Client<S, P> where P: Replay<Req>;
    accessors[S, P];
    returns ClientFuture;
    starts => Step::start
}

/// The standard client stack with a [`Ladder`] outside it. [`ClientLayer::fallback`] makes one.
#[derive_where(Clone, Debug; P)]
#[must_use]
pub struct ClientFallbackLayer<P: Protocol<Req>, Req> {
    stack: ClientLayer<P>,
    ladder: Ladder<P, Req>,
}

impl<P: Protocol<Req>, Req> ClientFallbackLayer<P, Req> {
    /// The owner of its state.
    pub fn dependency(&self) -> &Dependency {
        self.stack.dependency()
    }
}

impl<P: Protocol<Req>, Req, S> Layer<S> for ClientFallbackLayer<P, Req> {
    type Service = ClientFallback<S, P, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        let Client { binding, inner } = self.stack.layer(inner);
        ClientFallback { binding, ladder: self.ladder.clone(), inner }
    }
}

/// The service that [`ClientFallbackLayer`] makes.
#[derive_where(Clone, Debug; P, S)]
pub struct ClientFallback<S, P: Protocol<Req>, Req> {
    binding: Arc<Binding<P>>,
    ladder: Ladder<P, Req>,
    inner: S,
}

service! {
    impl[P, S, Req] ClientFallback<S, P, Req> where P: Replay<Req>;
    accessors[S, P: Protocol<Req>, Req];
    returns ClientFuture;
    starts with ladder => |request, call, service| {
        Fallback::start_with(Some(ladder), request, call, service)
    }
}

future! {
    /// The future of [`Client`] and of [`ClientFallback`].
    ClientFuture runs Steps<P, Req, F, P::Response>, in Driver where P: Replay<Req>
}
