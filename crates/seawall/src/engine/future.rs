//! Drives one call through its stages and the inner service.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use pin_project::pin_project;
use seawall_core::{Effect, Time, Verdict};
use tower_service::Service;

use super::{Call, Flow, Nest, Outcome, Stage};
use crate::clock::Timer;
use crate::protocol::{Protocol, Receive};
use crate::scope::{Enclosing, Scope};
use crate::{BoxError, Error, ErrorKind};

/// The future of every Seawall service.
///
/// Dropping it cancels the call and gives back whatever it held.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<K: Stage<P, Req>, P: Protocol<Req>, S, Req, F> {
    #[pin]
    phase: Phase<Req, F, P::Response>,
    /// Kept only while the request may still have to be sent.
    service: Option<S>,
    progress: Progress<K, P, Req>,
    timer: Timer,
}

#[pin_project(project = PhaseRef)]
enum Phase<Req, F, Res> {
    /// On the way in. The request is missing while a stage is about to restore it.
    Entering(Option<Req>),
    Awaiting(#[pin] F),
    /// It was answered before the first poll. `None` once the call is over.
    Answered(Option<Box<Outcome<Res>>>),
}

/// The inner service's future, or the outcome that the request met on its way there.
type Sent<F, Res> = Result<F, Box<Outcome<Res>>>;

/// The stages, and where the call stands in them.
struct Progress<K: Stage<P, Req>, P: Protocol<Req>, Req> {
    stages: Nest<K, ()>,
    state: <Nest<K, ()> as Stage<P, Req>>::State,
    call: Call<P, Req>,
}

impl<K, P, S, Req> ResponseFuture<K, P, S, Req, S::Future>
where
    K: Stage<P, Req>,
    P: Receive<Req, S::Response>,
    S: Service<Req>,
    S::Error: Into<BoxError>,
{
    /// Goes as far as it can at once, so that `service` is cloned only if it is needed later.
    #[inline]
    pub(super) fn start(
        stages: K,
        mut call: Call<P, Req>,
        mut request: Req,
        service: &mut S,
    ) -> Self
    where
        S: Clone,
    {
        let prepared = call.prepare(&mut request);
        let mut progress = Progress::new(stages, call);
        let mut request = Some(request);
        let entered = match prepared {
            // Whatever waits is polled again, with a real waker, by the first `poll`.
            Ok(()) => {
                progress.enter(&mut request, Some(service), &mut Context::from_waker(Waker::noop()))
            }
            Err(error) => Poll::Ready(Err(Box::new(Outcome::failed(error.into())))),
        };
        // The instance that was asked for readiness goes with the call: it may hold a place in a
        // queue, or have failed.
        let take = |service: &mut S| {
            let fresh = service.clone();
            Some(mem::replace(service, fresh))
        };
        let (phase, service) = match entered {
            Poll::Ready(Ok(future)) => {
                (Phase::Awaiting(future), progress.call.saved.is_some().then(|| service.clone()))
            }
            Poll::Ready(Err(outcome)) => (Phase::Answered(Some(outcome)), take(service)),
            Poll::Pending => {
                progress.call.has_waited = true;
                (Phase::Entering(request), take(service))
            }
        };
        Self { phase, service, progress, timer: Timer::default() }
    }

    /// Does nothing until it is polled.
    #[inline]
    pub(crate) fn owning(stages: K, mut call: Call<P, Req>, mut request: Req, service: S) -> Self {
        let phase = match call.prepare(&mut request) {
            Ok(()) => Phase::Entering(Some(request)),
            Err(error) => Phase::Answered(Some(Box::new(Outcome::failed(error.into())))),
        };
        Self {
            phase,
            service: Some(service),
            progress: Progress::new(stages, call),
            timer: Timer::default(),
        }
    }

    /// Takes the call in and waits for the outcome of one attempt.
    #[inline]
    fn poll_attempt(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<P::Response>> {
        let mut this = self.project();
        let progress = this.progress;
        loop {
            let (was_sent, held_back) = match this.phase.as_mut().project() {
                PhaseRef::Awaiting(future) => {
                    let (polled, feedback) = progress.call.poll_beneath(|| future.poll(cx));
                    progress.call.take_feedback(feedback);
                    if let Poll::Ready(result) = polled {
                        return Poll::Ready(
                            progress.call.receive(result.map(P::receive).map_err(Into::into)),
                        );
                    }
                    if !feedback.held_back {
                        progress.call.start_stopwatch();
                    }
                    (true, feedback.held_back)
                }
                PhaseRef::Entering(request) => {
                    match progress.enter(request, this.service.as_mut(), cx) {
                        Poll::Ready(Ok(future)) => {
                            this.phase.set(Phase::Awaiting(future));
                            continue;
                        }
                        Poll::Ready(Err(outcome)) => return Poll::Ready(*outcome),
                        Poll::Pending => (false, true),
                    }
                }
                PhaseRef::Answered(outcome) => {
                    return outcome.take().map_or(Poll::Pending, |outcome| Poll::Ready(*outcome));
                }
            };
            progress.call.has_waited = true;
            if progress.call.is_expired() {
                return Poll::Ready(progress.call.expire(was_sent));
            }
            // When a timer fires, all that is beneath gets one more poll, so that inner layers
            // can end the call with what they know of it.
            ready!(progress.poll_timer(this.timer, held_back, cx));
        }
    }
}

impl<K: Stage<P, Req>, P: Protocol<Req>, Req> Progress<K, P, Req> {
    #[inline]
    fn new(stages: K, call: Call<P, Req>) -> Self {
        Self { stages: Nest(stages, ()), state: Default::default(), call }
    }

    /// Passes the request through the stages, waits for the service to be ready, and calls it.
    #[inline]
    fn enter<S: Service<Req, Error: Into<BoxError>>>(
        &mut self,
        request: &mut Option<Req>,
        service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Sent<S::Future, P::Response>> {
        let call = &mut self.call;
        if let ControlFlow::Break(outcome) =
            ready!(self.stages.enter(&mut self.state, call, request, cx))
        {
            return Poll::Ready(Err(outcome));
        }
        let Some(service) = service else { return Poll::Ready(Err(unsendable(None))) };
        if let Err(error) = ready!(service.poll_ready(cx)) {
            return Poll::Ready(Err(unsendable(Some(error.into()))));
        }
        let Some(mut request) = request.take() else { return Poll::Ready(Err(unsendable(None))) };
        if !call.stamp(&mut request) {
            return Poll::Ready(Err(Box::new(call.expire(false))));
        }
        Poll::Ready(Ok(call.send(|| service.call(request))))
    }

    /// Ready when the cutoff, or a time that a stage asked for, has come.
    fn poll_timer(&mut self, timer: &mut Timer, held_back: bool, cx: &mut Context<'_>) -> Poll<()> {
        let call = &mut self.call;
        let mut cutoff = call.cutoff.at;
        if call.is_next_layer {
            let outer = Scope::current();
            // The layer above has a timer for it, and polls once more when that fires.
            if outer.enclosing == Enclosing::Polling && outer.cutoff.at <= cutoff {
                cutoff = Time::NEVER;
            }
            Scope::report(|feedback| feedback.held_back = held_back);
        }
        let due = mem::replace(&mut call.wake_at, Time::NEVER).min(cutoff);
        ready!(timer.poll_until(due, cx));
        call.fired = call.fired.max(Some(due));
        call.forget_time();
        Poll::Ready(())
    }

    /// Catches up with what happened while the call was not being polled.
    #[inline]
    fn resume(&mut self) {
        self.call.forget_time();
        if self.call.is_next_layer
            && let Scope { enclosing: Enclosing::Expiring, cutoff, .. } = Scope::current()
        {
            self.call.fired = self.call.fired.max(Some(cutoff.at));
        }
    }
}

/// The outcome when the inner service cannot take the request. It must not be asked again.
#[cold]
fn unsendable<Res>(cause: Option<BoxError>) -> Box<Outcome<Res>> {
    let verdict = Verdict::PERMANENT.with_effect(Effect::NotApplied);
    let error = cause
        .map_or_else(|| Error::of(ErrorKind::Failed, verdict), |cause| Error::new(cause, verdict));
    Box::new(Outcome { attempts: 0, ..Outcome::failed(error) })
}

impl<K, P, S, Req, F> Future for ResponseFuture<K, P, S, Req, F>
where
    K: Stage<P, Req>,
    P: Receive<Req, S::Response>,
    S: Service<Req, Future = F>,
    S::Error: Into<BoxError>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<P::Output, P::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.as_mut().project().progress.resume();
        loop {
            let mut outcome = ready!(self.as_mut().poll_attempt(cx));
            let mut this = self.as_mut().project();
            this.phase.set(Phase::Answered(None));
            let Progress { stages, state, call } = this.progress;
            if stages.leave(state, call, &mut outcome) == Flow::Out {
                *this.service = None;
                *this.timer = Timer::default();
                return Poll::Ready(call.finish(outcome));
            }
            call.go_again(outcome);
            this.phase.set(Phase::Entering(None));
        }
    }
}

impl<K: Stage<P, Req>, P: Protocol<Req>, S, Req, F> fmt::Debug for ResponseFuture<K, P, S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("call", &self.progress.call).finish_non_exhaustive()
    }
}
