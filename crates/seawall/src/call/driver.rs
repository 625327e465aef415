//! Runs a call's steps from start to finish. Every public future is a thin wrapper around this.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use seawall_core::Time;
use typeid::ConstTypeId;

use super::{Call, Delivery, Outcome, Step};
use crate::deadline::Feedback;
use crate::event::EventKind;
use crate::protocol::{BodyTerms, Protocol};
use crate::{Error, SettingsError};

#[pin_project]
pub(crate) struct Driver<P: Protocol<Req>, Req, S, Steps> {
    // This comes first so that the inner future is dropped before the call's slots are given back.
    #[pin]
    state: State<Steps>,
    call: Call<P, Req>,
    /// Kept only while the request may still have to be sent.
    service: Option<S>,
    /// The type of the public service that started the call, if one did.
    started_by: Option<ConstTypeId>,
}

/// The driver of a layer that stands alone. Such layers are stacked, and each would otherwise copy
/// the futures of all those beneath it several times, which costs more than an allocation.
pub(crate) type BoxedDriver<P, Req, S, Steps> = Pin<Box<Driver<P, Req, S, Steps>>>;

#[pin_project(project = StateRef)]
enum State<Steps> {
    Running(#[pin] Steps),
    Misconfigured(Box<SettingsError>),
    /// It has not started, or has finished.
    Idle,
}

impl<P: Protocol<Req>, Req, S, Steps: Step<P, Req, S>> Driver<P, Req, S, Steps> {
    /// A driver is large, so it is put where it will stay before it is started.
    #[inline(always)]
    pub(crate) fn new(call: Call<P, Req>, started_by: Option<ConstTypeId>) -> Self {
        Self { state: State::Idle, call, service: None, started_by }
    }

    /// Starts the call. One of the next two methods must then keep `service` for it.
    #[inline(always)]
    pub(crate) fn start(
        &mut self,
        mut request: Req,
        service: &mut S,
        start: impl FnOnce(Req, &mut Call<P, Req>, Option<&mut S>) -> Steps,
    ) {
        self.state = match self.call.prepare(&mut request) {
            Ok(()) => State::Running(start(request, &mut self.call, Some(service))),
            Err(problem) => State::Misconfigured(Box::new(problem)),
        };
    }

    /// Keeps a service that the call has to itself.
    pub(crate) fn keep(&mut self, service: S) {
        self.service = Some(service);
    }

    /// Clones a service that others use too, but only if the call will need it later.
    #[inline(always)]
    pub(crate) fn keep_clone(&mut self, service: &mut S)
    where
        S: Clone,
    {
        if self.call.delivery != Delivery::InFlight {
            // The instance that was asked for readiness goes with the call, because it may hold a
            // place in a queue, or may have failed.
            let fresh = service.clone();
            self.keep(mem::replace(service, fresh));
        } else if self.call.saved.is_some() {
            self.keep(service.clone());
        }
    }
}

impl<P: Protocol<Req>, Req, S, Steps: Step<P, Req, S>> Future for Driver<P, Req, S, Steps> {
    type Output = Result<P::Output, P::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        this.call.time.resume();
        let polled = match this.state.as_mut().project() {
            StateRef::Running(steps) => steps.poll(this.call, this.service.as_mut(), cx),
            StateRef::Misconfigured(problem) => {
                Poll::Ready(Outcome::failed(Error::from((**problem).clone())))
            }
            StateRef::Idle => unreachable!("a call was polled after it had finished"),
        };
        let Poll::Ready(outcome) = &polled else { return Poll::Pending };
        // A caller may keep a finished future, which must then hold nothing.
        this.state.set(State::Idle);
        *this.service = None;
        this.call.finish(outcome);
        polled.map(|outcome| this.call.deliver(outcome, *this.started_by))
    }
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// Tells whoever is interested how the call ended, and lets go of what only attempts need.
    #[inline(always)]
    fn finish(&mut self, outcome: &Outcome<P::Response>) {
        if !self.state().is_known_to_exist() {
            self.learn_existence(outcome);
        }
        if let Some(started) = self.observed_since {
            self.announce(started, outcome);
        }
        self.saved = None;
        self.time.timer.stop();
        if outcome.verdict.spent {
            Feedback::report_spent();
        }
    }

    /// Turns the outcome into what the caller gets.
    #[inline(always)]
    fn deliver(
        &mut self,
        Outcome { result, verdict, .. }: Outcome<P::Response>,
        started_by: Option<ConstTypeId>,
    ) -> Result<P::Output, P::Error> {
        match result {
            Ok(mut response) => {
                let terms = BodyTerms {
                    due: self.time.body,
                    // A server is never the one to end its own response for being quiet.
                    silence: self.time.silence.filter(|_| !self.intent.inbound),
                    streaming: self.intent.streaming,
                    now: self.time.now,
                };
                self.protocol.watch(&mut response, &mut self.permits, terms);
                self.permits.end();
                self.report.retry_after = verdict.hint.or(self.report.retry_after);
                Ok(self.protocol.deliver(response, &self.report, &verdict))
            }
            Err(error) => {
                self.permits.end();
                let mut error = self.complete(error, verdict);
                error.0.returned_by = started_by;
                self.protocol.deliver_error(error)
            }
        }
    }

    #[cold]
    fn learn_existence(&self, outcome: &Outcome<P::Response>) {
        let answer = outcome.result.as_ref().ok().filter(|_| self.report.degraded.is_none());
        let exists = answer.and_then(|response| self.protocol.shows_existence(response));
        self.state().learn_existence(exists, outcome.verdict.health);
    }

    #[cold]
    fn announce(&mut self, started: Time, outcome: &Outcome<P::Response>) {
        let latency = self.time.now().since(started);
        let failure = (!outcome.verdict.is_final_answer()).then(|| self.kind_of(outcome));
        let (attempts, is_degraded) = (self.report.attempts, self.report.degraded.is_some());
        self.emit(EventKind::Finished { attempts, latency, failure, is_degraded });
    }
}
