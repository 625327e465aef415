//! The future that runs a closure under the standard stack.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower_service::Service;

use super::Runner;
use crate::BoxError;
use crate::dependency::Target;
use crate::engine::{Call, ResponseFuture, Stage, StageLayer};
use crate::protocol::{Protocol, Receive};

/// The future of [`Operation::run`](crate::Operation::run). Its time starts at the first poll.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct Run<K: Stage<P, ()>, P: Protocol<()>, F, Fut> {
    unstarted: Option<(Runner<K, P>, F)>,
    #[pin]
    running: Option<ResponseFuture<K, P, Closure<F>, (), Fut>>,
}

impl<K: Stage<P, ()>, P: Protocol<()>, F, Fut> Run<K, P, F, Fut> {
    pub(super) fn new(runner: Runner<K, P>, attempt: F) -> Self {
        Self { unstarted: Some((runner, attempt)), running: None }
    }
}

impl<K, P, F, Fut, T, E> Future for Run<K, P, F, Fut>
where
    K: Stage<P, ()>,
    P: Receive<(), T>,
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Output = Result<P::Output, P::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((Runner { layer, options }, attempt)) = this.unstarted.take() {
            let StageLayer { stages, mut protocol, dependency, .. } = layer;
            let (named, mut intent) = protocol.inspect(&());
            intent.safety = intent.safety.max(options.intent.safety);
            (intent.streaming, intent.has_key) = (options.intent.streaming, options.intent.has_key);
            let mut key = options.key();
            key.partition = key.partition.or(named.key.partition);
            let lane = dependency.lane(Target { key, ..Target::default() });
            intent.overrides = options.intent.overrides;
            let call = Call::new(protocol, lane, intent);
            this.running.set(Some(ResponseFuture::owning(stages, call, (), Closure(attempt))));
        }
        this.running.as_pin_mut().map_or(Poll::Pending, |running| running.poll(cx))
    }
}

impl<K: Stage<P, ()>, P: Protocol<()>, F, Fut> fmt::Debug for Run<K, P, F, Fut> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}

/// A closure as a service that is always ready.
struct Closure<F>(F);

impl<F, Fut, T, E> Service<()> for Closure<F>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, (): ()) -> Fut {
        (self.0)()
    }
}
