//! The standard stacks: the same stages as the layers, in the right order, from one policy.

mod operation;
mod run;

use std::sync::atomic::Ordering::Relaxed;

pub use self::operation::{Operation, Runner};
pub use self::run::Run;
use crate::bulkhead::BulkheadStage;
use crate::circuit::CircuitStage;
use crate::deadline::{ATTEMPT, DeadlineStage, TOTAL};
use crate::engine::{Nest, StageLayer, StageService};
use crate::fallback::StaleStage;
use crate::hedge::HedgeStage;
use crate::http::{Http, Inbound};
use crate::pace::PaceStage;
use crate::protocol::{Markable, Protocol};
use crate::retry::RetryStage;
use crate::{Dependency, Ladder, Seawall};

/// The stages of the standard client stack.
pub type ClientStages =
    Nest<StaleStage, Nest<DeadlineStage<TOTAL>, Nest<RetryStage, AttemptStages>>>;

type AttemptStages = Nest<
    HedgeStage,
    Nest<CircuitStage, Nest<PaceStage, Nest<BulkheadStage, DeadlineStage<ATTEMPT>>>>,
>;

const CLIENT: ClientStages =
    Nest(StaleStage, Nest(DeadlineStage(seawall_core::Nanos::MAX), Nest(RetryStage, EACH_ATTEMPT)));

const EACH_ATTEMPT: AttemptStages = Nest(
    HedgeStage,
    Nest(
        CircuitStage,
        Nest(PaceStage, Nest(BulkheadStage, DeadlineStage(seawall_core::Nanos::MAX))),
    ),
);

/// The stages of the standard server stack.
pub type ServerStages = Nest<DeadlineStage<TOTAL>, BulkheadStage>;

const SERVER: ServerStages = Nest(DeadlineStage(seawall_core::Nanos::MAX), BulkheadStage);

/// The standard client stack: stale copies, total deadline, retry, hedge, circuit, pace,
/// bulkhead, attempt deadline.
///
/// Layers that must run on every attempt, such as signing, go inside it.
pub type ClientLayer<P = Http> = StageLayer<ClientStages, P>;

/// The service that [`ClientLayer`] makes.
pub type Client<S, P = Http> = StageService<ClientStages, P, S>;

/// The standard server stack: deadline, then bulkhead. Refusals become responses, in HTTP or in
/// gRPC as the caller speaks.
pub type ServerLayer = StageLayer<ServerStages, Inbound>;

/// The service that [`ServerLayer`] makes.
pub type Server<S> = StageService<ServerStages, Inbound, S>;

/// A standard stack with a [`Ladder`] outside its stages `K`.
pub type WithFallback<K, P, Req> = StageLayer<Nest<Ladder<P, Req>, K>, P>;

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
        StageLayer {
            stages: CLIENT,
            protocol,
            dependency: self.clone(),
            reads: &[],
            is_configured: false,
        }
    }
}

impl Seawall {
    /// The standard stack for this service's HTTP and gRPC servers. All of them share its limits.
    pub fn server(&self) -> ServerLayer {
        self.server_with(Inbound::new())
    }

    /// The same, with a protocol that has been adjusted, as by [`Inbound::render`].
    pub fn server_with(&self, protocol: Inbound) -> ServerLayer {
        self.lifecycle().has_server_stack.store(true, Relaxed);
        StageLayer {
            stages: SERVER,
            protocol,
            dependency: self.server_state().clone(),
            reads: &[],
            is_configured: false,
        }
    }
}

impl<Outer, Inner, P: Markable> StageLayer<Nest<Outer, Inner>, P> {
    /// Puts `ladder` outside a standard stack, within `fallback.total`.
    pub fn fallback<Req>(
        self,
        ladder: Ladder<P::Marked, Req>,
    ) -> WithFallback<Nest<Outer, Inner>, P::Marked, Req>
    where
        P::Marked: Protocol<Req>,
    {
        let Self { stages, protocol, dependency, .. } = self;
        StageLayer {
            stages: Nest(ladder, stages),
            protocol: protocol.marked(),
            dependency,
            reads: &[],
            is_configured: false,
        }
    }
}
