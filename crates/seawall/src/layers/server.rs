//! The standard server stack.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use derive_where::derive_where;
use tower_layer::Layer;

use super::service::{Binding, future, service};
use crate::attempt::{Attempt, BulkheadGate};
use crate::call::Step;
use crate::fallback::Fallback;
use crate::http::Inbound;
use crate::protocol::{Protocol, Replay};
use crate::total::Total;
use crate::{Dependency, Ladder, Seawall};

type Steps<Req, F, Res> = Total<Attempt<BulkheadGate, Req, F, Res>>;

impl Seawall {
    /// The standard stack for this service's HTTP and gRPC servers. All of them share its limits.
    pub fn server(&self) -> ServerLayer {
        self.server_with(Inbound::new())
    }

    /// The same, with a protocol that has been adjusted, as by [`Inbound::render`].
    pub fn server_with(&self, protocol: Inbound) -> ServerLayer {
        self.lifecycle().has_server_stack.store(true, Relaxed);
        ServerLayer { protocol, dependency: self.server_state().clone() }
    }
}

/// The standard server stack: a deadline, and then a bulkhead that sheds load.
///
/// Get one from [`Seawall::server`]. Its refusals become responses, in HTTP or in gRPC as the caller
/// speaks, so it needs no error handler.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerLayer {
    protocol: Inbound,
    dependency: Dependency,
}

impl ServerLayer {
    /// Answers from `ladder` when the handler fails or the request is shed.
    pub fn fallback<Req>(self, ladder: Ladder<Inbound, Req>) -> ServerFallbackLayer<Req>
    where
        Inbound: Protocol<Req>,
    {
        ServerFallbackLayer { stack: self, ladder }
    }

    /// The owner of its state, which its clones and all the services that they wrap share.
    pub fn dependency(&self) -> &Dependency {
        &self.dependency
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Server { binding: Binding::new(&self.protocol, &self.dependency), inner }
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Server<S> {
    binding: Arc<Binding<Inbound>>,
    inner: S,
}

service! {
    impl[S, Req] Server<S> where Inbound;
    accessors[S];
    returns ServerFuture;
    starts => Step::start
}

future! {
    /// The future of [`Server`].
    ServerFuture runs Steps<Req, F, P::Response>, in Driver
}

/// The standard server stack with a [`Ladder`] outside it. [`ServerLayer::fallback`] makes one.
#[derive_where(Clone, Debug)]
#[must_use]
pub struct ServerFallbackLayer<Req>
where
    Inbound: Protocol<Req>,
{
    stack: ServerLayer,
    ladder: Ladder<Inbound, Req>,
}

impl<Req> ServerFallbackLayer<Req>
where
    Inbound: Protocol<Req>,
{
    /// The owner of its state.
    pub fn dependency(&self) -> &Dependency {
        self.stack.dependency()
    }
}

impl<Req, S> Layer<S> for ServerFallbackLayer<Req>
where
    Inbound: Protocol<Req>,
{
    type Service = ServerFallback<S, Inbound, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        let Server { binding, inner } = self.stack.layer(inner);
        ServerFallback { binding, ladder: self.ladder.clone(), inner }
    }
}

/// The service that [`ServerFallbackLayer`] makes. `P` is always [`Inbound`].
#[derive_where(Clone, Debug; P, S)]
pub struct ServerFallback<S, P: Protocol<Req>, Req> {
    binding: Arc<Binding<P>>,
    ladder: Ladder<P, Req>,
    inner: S,
}

service! {
    impl[P, S, Req] ServerFallback<S, P, Req> where P: Replay<Req>;
    accessors[S, P: Protocol<Req>, Req];
    returns ServerFallbackFuture;
    starts with ladder => |request, call, service| {
        Fallback::start_with(Some(ladder), request, call, service)
    }
}

future! {
    /// The future of [`ServerFallback`].
    ServerFallbackFuture runs Fallback<P, Req, Steps<Req, F, P::Response>>, in Driver where P: Replay<Req>
}
