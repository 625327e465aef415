//! The way of a request through the stages to the inner service, one attempt at a time.

use std::mem;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use seawall_core::{Effect, Time, Verdict};
use tower_service::Service;

use super::{Call, Flow, Nest, Outcome, Stage, Vetting};
use crate::clock::Timer;
use crate::protocol::{Protocol, Receive};
use crate::scope::{Enclosing, Scope};
use crate::{BoxError, Error, ErrorKind};

/// A call has one, and a second while it is hedged.
#[pin_project]
pub(super) struct Track<K: Stage<P, Req>, P: Protocol<Req>, Req, F> {
    #[pin]
    pub(super) phase: Phase<Req, F, P::Response>,
    pub(super) progress: Progress<K, P, Req>,
    timer: Timer,
}

#[pin_project(project = PhaseRef)]
pub(super) enum Phase<Req, F, Res> {
    /// On the way in. The request is missing while a stage is about to restore it.
    Entering(Option<Req>),
    Awaiting(#[pin] F),
    Vetting(Box<Vetting<Res>>),
    /// It was answered before the first poll. `None` once the attempt is over.
    Answered(Option<Box<Outcome<Res>>>),
}

/// The inner service's future, or the outcome that the request met on its way there.
type Sent<F, Res> = Result<F, Box<Outcome<Res>>>;

/// The stages, and where the call stands in them.
pub(super) struct Progress<K: Stage<P, Req>, P: Protocol<Req>, Req> {
    stages: Nest<K, ()>,
    state: <Nest<K, ()> as Stage<P, Req>>::State,
    pub(super) call: Call<P, Req>,
}

impl<K: Stage<P, Req>, P: Protocol<Req>, Req, F> Track<K, P, Req, F> {
    #[inline(always)]
    pub(super) fn new(phase: Phase<Req, F, P::Response>, progress: Progress<K, P, Req>) -> Self {
        Self { phase, progress, timer: Timer::default() }
    }

    #[inline(always)]
    pub(super) fn progress(self: Pin<&mut Self>) -> &mut Progress<K, P, Req> {
        self.project().progress
    }

    /// Whether the inner service has the request, and has not finished with it.
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.phase, Phase::Awaiting(_) | Phase::Vetting(_))
    }

    /// Takes the call in and waits for the outcome of one attempt, which it writes in place.
    #[inline(always)]
    pub(super) fn poll<S>(
        self: Pin<&mut Self>,
        mut service: Option<&mut S>,
        outcome: &mut Poll<Outcome<P::Response>>,
        cx: &mut Context<'_>,
    ) where
        P: Receive<Req, S::Response>,
        S: Service<Req, Future = F, Error: Into<BoxError>>,
        F: Future<Output = Result<S::Response, S::Error>>,
    {
        let mut this = self.project();
        let progress = this.progress;
        loop {
            let call = &mut progress.call;
            let (was_sent, held_back) = match this.phase.as_mut().project() {
                PhaseRef::Awaiting(future) => {
                    let (polled, feedback) = call.poll_beneath(|| future.poll(cx));
                    call.take_feedback(feedback);
                    if let Poll::Ready(result) = polled {
                        match Vetting::unless_needless(result.map(P::receive), call) {
                            ControlFlow::Break(result) => return call.receive(result, outcome),
                            ControlFlow::Continue(vetting) => {
                                this.phase.set(Phase::Vetting(vetting));
                                continue;
                            }
                        }
                    }
                    if !feedback.held_back {
                        call.start_stopwatch();
                    }
                    (true, feedback.held_back)
                }
                PhaseRef::Vetting(vetting) => match vetting.poll(call, cx) {
                    Poll::Ready(result) => return call.receive(result, outcome),
                    Poll::Pending => (true, false),
                },
                PhaseRef::Entering(request) => {
                    match progress.enter_later(request, service.as_deref_mut(), cx) {
                        Poll::Ready(Ok(future)) => {
                            this.phase.set(Phase::Awaiting(future));
                            continue;
                        }
                        Poll::Ready(Err(early)) => return *outcome = Poll::Ready(*early),
                        Poll::Pending => (false, true),
                    }
                }
                PhaseRef::Answered(early) => {
                    return *outcome =
                        early.take().map_or(Poll::Pending, |early| Poll::Ready(*early));
                }
            };
            progress.call.has_waited = true;
            if progress.call.is_expired() {
                return *outcome = Poll::Ready(progress.call.expire(was_sent));
            }
            // When a timer fires, all that is beneath gets one more poll, so that inner layers
            // can end the call with what they know of it.
            if progress.poll_timer(this.timer, held_back, cx).is_pending() {
                return;
            }
        }
    }

    /// Ends the attempt, and takes its outcome out through the stages.
    #[inline(always)]
    pub(super) fn leave(self: Pin<&mut Self>, outcome: &mut Outcome<P::Response>) -> Flow {
        let mut this = self.project();
        this.phase.set(Phase::Answered(None));
        let Progress { stages, state, call } = this.progress;
        stages.leave(state, call, outcome)
    }

    #[cold]
    pub(super) fn go_again(self: Pin<&mut Self>, outcome: Outcome<P::Response>) {
        let mut this = self.project();
        this.progress.call.go_again(outcome);
        this.phase.set(Phase::Entering(None));
    }

    #[inline(always)]
    pub(super) fn finish(
        self: Pin<&mut Self>,
        result: Result<P::Response, Error>,
        verdict: &Verdict,
    ) -> Result<P::Output, P::Error> {
        let this = self.project();
        this.timer.stop();
        this.progress.call.finish(result, verdict)
    }
}

impl<K: Stage<P, Req>, P: Protocol<Req>, Req> Progress<K, P, Req> {
    #[inline(always)]
    pub(super) fn new(stages: K, call: Call<P, Req>) -> Self {
        Self { stages: Nest(stages, ()), state: Default::default(), call }
    }

    /// A second copy of the request and a way for it through the same stages, if one may go now.
    pub(super) fn fork(&mut self) -> Option<(Req, Self)> {
        let (request, call) = self.stages.hedge(&mut self.call)?;
        Some((request, Self::new(self.stages.0.clone(), call)))
    }

    /// Passes the request through the stages, waits for the service to be ready, and calls it.
    #[inline(always)]
    pub(super) fn enter<S: Service<Req, Error: Into<BoxError>>>(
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
        if K::RETRIES {
            call.open_span(&request);
        }
        Poll::Ready(Ok(call.send(|| service.call(request))))
    }

    /// The same, out of line, so that the usual poll does not pay for the registers that it needs.
    #[inline(never)]
    fn enter_later<S: Service<Req, Error: Into<BoxError>>>(
        &mut self,
        request: &mut Option<Req>,
        service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Sent<S::Future, P::Response>> {
        self.enter(request, service, cx)
    }

    /// Ready when the cutoff, or a time that a stage asked for, has come.
    #[inline(always)]
    fn poll_timer(&mut self, timer: &mut Timer, held_back: bool, cx: &mut Context<'_>) -> Poll<()> {
        let call = &mut self.call;
        let mut cutoff = call.deadline().at;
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
    #[inline(always)]
    pub(super) fn resume(&mut self) {
        self.call.forget_time();
        if self
            .call
            .held
            .upload
            .as_ref()
            .is_some_and(|upload| upload.progress().phase == crate::protocol::Phase::Unobservable)
            && self.call.now() < self.call.deadline().at
        {
            self.call.moved_at = Some(self.call.now());
        }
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
