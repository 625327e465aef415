//! One fallback, and the conditions for trying it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tower::ServiceExt;
use tower_service::Service;

use crate::protocol::{CacheSlot, Handover, Protocol, Receive};
use crate::{BoxError, Error};

pub(super) type Answering<Res> = Pin<Box<dyn Future<Output = Result<Res, BoxError>> + Send>>;

type Answer<Req, Res> = Arc<dyn Fn(Req, &Error) -> Answering<Res> + Send + Sync>;
type FindSlot<Req, Res> = Arc<dyn Fn(&Req) -> Box<dyn CacheSlot<Res>> + Send + Sync>;
type Rewrite<Req> = Arc<dyn Fn(&mut Req) + Send + Sync>;
type Condition = Arc<dyn Fn(&Error) -> bool + Send + Sync>;

/// One fallback in a [`Ladder`](super::Ladder): a value, a function, another service or a stale
/// copy. A response that it gives is marked as degraded, with the rung's name.
#[doc(alias = "fallback")]
#[must_use]
pub struct Rung<P: Protocol<Req>, Req> {
    pub(super) name: Arc<str>,
    pub(super) source: Source<Req, P::Response>,
    pub(super) conditions: Vec<Condition>,
    pub(super) rewrites: Vec<Rewrite<Req>>,
    pub(crate) handover: Handover,
    pub(super) needs: Duration,
    pub(super) reserve: Duration,
}

pub(super) enum Source<Req, Res> {
    Value(Arc<dyn Fn() -> Res + Send + Sync>),
    Function(Answer<Req, Res>),
    Service(Answer<Req, Res>),
    Reconcile(Answer<Req, Res>),
    /// A stale copy from the user's own cache or, with `None`, from the dependency's.
    Stale(Option<FindSlot<Req, Res>>),
}

impl<P: Protocol<Req>, Req> Rung<P, Req> {
    /// Answers with a clone of `value`. On HTTP and gRPC it stands in for reads only, as it would
    /// pass a write off as done.
    pub fn value<V>(name: &str, value: V) -> Self
    where
        P: Receive<Req, V>,
        V: Clone + Send + Sync + 'static,
    {
        Self::of(name, Source::Value(Arc::new(move || P::receive(value.clone()))))
    }

    /// Answers with what `answer` makes of the request and the primary's failure.
    ///
    /// It runs for writes too, so consult [`Error::effect`] before repeating one. Reading a
    /// request body that was too long to record gives an error.
    pub fn function<F, Fut, V>(name: &str, answer: F) -> Self
    where
        P: Receive<Req, V>,
        F: Fn(Req, Error) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<V, BoxError>> + Send + 'static,
    {
        let answer = move |request, failure: &Error| -> Answering<P::Response> {
            let answering = answer(request, failure.clone());
            Box::pin(async move { answering.await.map(P::receive) })
        };
        Self::of(name, Source::Function(Arc::new(answer)))
    }

    /// Sends the request to `service`, which is usually another dependency's client.
    ///
    /// An HTTP request first loses every header that could be a credential; add the service's own
    /// with [`rewrite`](Self::rewrite). A write goes there only if it is idempotent or was provably
    /// not applied. A response that is itself a failure moves on to the next rung.
    pub fn service<S>(name: &str, service: S) -> Self
    where
        P: Receive<Req, S::Response>,
        Req: Send + 'static,
        S: Service<Req, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    {
        let answer = move |request, _: &Error| -> Answering<P::Response> {
            let answering = service.clone().oneshot(request);
            Box::pin(async move { answering.await.map(P::receive).map_err(Into::into) })
        };
        Self::of(name, Source::Service(Arc::new(answer)))
    }

    /// Answers with a copy that `fallback.stale_for` has kept. Without this rung, the standard
    /// stack tries such a copy before any other.
    pub fn stale() -> Self {
        Self::of("stale", Source::Stale(None))
    }

    /// Changes the request before this rung gets it: its URL, its model or its credentials.
    pub fn rewrite(mut self, change: impl Fn(&mut Req) + Send + Sync + 'static) -> Self {
        self.rewrites.push(Arc::new(change));
        self
    }

    /// Declares that this rung's service shares the primary's record of idempotency keys, so a
    /// keyed write may go there even if its effect is unknown.
    pub fn shares_keys(mut self) -> Self {
        self.handover.shares_keys = true;
        self
    }

    /// Tries it only when `test` passes, which is given the primary's failure. Every test that is
    /// added must pass.
    pub fn when(mut self, test: impl Fn(&Error) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(test));
        self
    }

    /// Skips it when less than `time` is left.
    pub fn needs(self, time: Duration) -> Self {
        Self { needs: time, ..self }
    }

    /// Stops the primary and the rungs above early enough to leave it `time`. Each of them still
    /// gets half of what is left when it starts.
    pub fn reserve(self, time: Duration) -> Self {
        Self { reserve: time, ..self }
    }

    pub(super) fn of(name: &str, source: Source<Req, P::Response>) -> Self {
        Self {
            name: name.into(),
            source,
            conditions: Vec::new(),
            rewrites: Vec::new(),
            handover: Handover::default(),
            needs: Duration::ZERO,
            reserve: Duration::ZERO,
        }
    }
}

impl<P: Protocol<Req>, Req> Clone for Rung<P, Req> {
    fn clone(&self) -> Self {
        let source = match &self.source {
            Source::Value(value) => Source::Value(value.clone()),
            Source::Function(answer) => Source::Function(answer.clone()),
            Source::Service(answer) => Source::Service(answer.clone()),
            Source::Reconcile(answer) => Source::Reconcile(answer.clone()),
            Source::Stale(find_slot) => Source::Stale(find_slot.clone()),
        };
        Self {
            name: self.name.clone(),
            source,
            conditions: self.conditions.clone(),
            rewrites: self.rewrites.clone(),
            handover: self.handover.clone(),
            ..*self
        }
    }
}

impl<P: Protocol<Req>, Req> fmt::Debug for Rung<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rung").field(&self.name).finish()
    }
}
